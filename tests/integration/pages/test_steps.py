"""Steps in transcripts and lists, and the table that adds them up."""

import html
import re

import pytest

from tests.integration.pages.test_turns import TRANSCRIPT, text_of
from tests.support.drupal import BOB, session_uuid
from tests.support.rows import NOON, notice, prompt, question, reply, step, write

STEPS = "/steps?from=2026-03-02&to=2026-03-02"


def table(page):
    rows = re.findall(r'<tr>\s*<th scope="row".*?</tr>', page, re.S)
    return [" ".join(html.unescape(re.sub("<[^>]*>", " ", row)).split()) for row in rows]


def test_a_turns_steps_fold_into_one_line_that_shows_a_failure(site, get):
    steps = [step("completed in 2s")] * 22
    write(site, 2, question(), notice(), *steps, step("failed: <timed> out", label="Tool"), reply())
    page = get(TRANSCRIPT)
    (fold,) = re.findall(r'<div class="steps">\s*<details>.*</table>\s*</details>', page, re.S)
    assert "23 steps, 44 s, 1 failed" in text_of("<main" + fold)
    assert fold.count("<tr id=") == 24
    visible = text_of(page.replace(fold, ""))
    assert "Tool failed: <timed> out" in visible
    assert ("started" in visible, "llm.1" in text_of(page)) == (False, False)


def test_each_different_failure_shows_once_while_folded(site, get):
    errors = ["no key", "a", "b", "c", *["busy"] * 20]
    write(site, 2, question(), *(step(f"failed: {error}") for error in errors), reply())
    assert re.findall('error">Model failed: ([^<]*)', get(TRANSCRIPT)) == errors[:5]


def test_an_errors_escapes_are_read_on_every_page_but_a_persons_are_not(site, get):
    write(site, 2, question(r"Is \u00e4 a letter?"), step(r'failed: {"error": "f\u00fcr"}'))
    for path in (TRANSCRIPT, STEPS, "/turns"):
        assert ("für" in get(path), "u00fc" in get(path)) == (True, False)
    assert r"Is \u00e4 a letter?" in get("/turns")


def test_a_failure_shows_after_the_answer_that_led_to_it(site, get):
    write(site, 2, question(), step(), prompt(response_value="Go"), step("failed: busy"), reply())
    assert re.search("answered Go 2 steps.*failed: busy.*Because", text_of(get(TRANSCRIPT)))


def test_counts_and_pages_go_by_questions_and_replies(site, get):
    write(site, 2, *[question(), notice(), *[step()] * 23, reply()] * 6)
    for path in (TRANSCRIPT, f"/?session={session_uuid(2)}"):
        assert "6 turns, 12 messages" in get(path)
    assert "Page 1 of" not in get(TRANSCRIPT)


def test_an_answer_to_a_prompt_is_shown_as_a_message(site, get):
    write(site, 2, question(), prompt(response_value="Yes, <b>", resolvedByUserName="bob"))
    assert "bob answered Yes, <b>" in text_of(get(TRANSCRIPT))
    assert "alice : Yes , <b>" in text_of(get("/turns?q=yes"))


def test_a_turn_without_a_reply_says_why(site, get):
    write(site, 2, question("", metadata={"inputs": {"a": 1}}), step("cancelled"))
    for path in (TRANSCRIPT, f"/turns?session={session_uuid(2)}"):
        assert re.search("Started without a message.*The run was stopped", text_of(get(path)))


def test_ratings_take_room_only_where_there_are_some(site, get):
    paths = "/?from=2026-03-02", "/turns?from=2026-03-02", "/usage?to=2026-03-02&from=2026-03-02"
    write(site, 2, question(), reply())
    assert ["helpful" in get(path) for path in paths] == [False] * 3
    site.add_message(2, 3, metadata={"feedback": {"rating": "THUMBS_UP"}}, timestamp=NOON + 5)
    assert ["helpful" in get(path) for path in paths] == [True] * 3


@pytest.mark.sql
def test_a_search_of_turns_starts_with_a_conversation_that_was_resumed(site, get, monkeypatch):
    monkeypatch.setattr("app.history.lists.SEARCH_SECONDS", -1)
    site.add_session(7, BOB, changed=NOON - 9000)
    site.add_session(8, BOB, changed=NOON - 5000)
    write(site, 7, question("old", at=-9000), question("needle today", at=0))
    write(site, 8, question("needle earlier", at=-5000))
    assert "needle today" in text_of(get("/turns?q=needle&user=bob"))


@pytest.mark.sql
def test_the_table_of_steps(site, get):
    slow = [step(f"completed in {n}s", "slow.1", "Slow") for n in range(1, 21)]
    write(site, 2, question(), *slow, step("failed: busy"), step("failed: busy"), reply())
    write(site, 4, question(), step("failed: no key"), question(), step())
    page = get(STEPS)
    assert table(page) == ["Model 4 3 in 2 turns 42 ms 42 ms busy", "Slow 20 0 10.5 s 19 s"]
    (link,) = re.findall(r'href="/flowdrop-history(/turns\?[^"]*failed-step[^"]*)"', page)
    assert "<strong>2 turns</strong>" in get(html.unescape(link))
    assert table(get(STEPS, "bob")) == ["Model 2 1 42 ms 42 ms no key"]


def test_steps_with_one_label_are_told_apart(site, get):
    write(site, 2, question(), step(node="llm.1"), step(node="llm.2"))
    assert [row[:11] for row in table(get(STEPS))] == ["Model llm.1", "Model llm.2"]


def test_the_table_of_steps_says_why_it_is_empty_or_refused(site, get, monkeypatch):
    assert "There is no turn that has steps in this period." in get(STEPS)
    write(site, 2, question(), step(node="a"), step(node="b"))
    monkeypatch.setattr("app.history.steps.MAX_STEPS", 1)
    assert "Choose one workflow" in get(STEPS, status=400)
