"""A transcript shows what was really said."""

import html
import random
import re
from collections import Counter

import pytest

from tests.support.drupal import message, session_uuid

PATH = f"/sessions/{session_uuid(2)}"


def articles(page):
    return re.findall(r'<article.*?</article>|<tr id="m-.*?</tr>', page, re.S)


def text_of(markup):
    return html.unescape(re.sub("<[^>]*>", "", markup))


def words_in(markup):
    return text_of(markup.replace("</p>", " ")).split()


@pytest.fixture
def show(site, get):
    """Stores one message, and returns its HTML."""

    def show(content, query="", **columns):
        site.add_message(2, 1, content=content, **columns)
        return articles(get(PATH + query))[-1]

    return show


@pytest.mark.parametrize("role", ["user", "tool", "system", "log"])
def test_only_replies_are_markdown(show, role):
    typed = '2*3*4 \\\\server\\share **a** <b> &amp;\n{\n    "a": [1]\n}\n'
    shown = show(typed, role=role)
    assert (typed in text_of(shown), "Source" in shown) == (True, False)


@pytest.mark.parametrize(
    "typed", ["2*3*4 &copy; <b>x</b>", "+ 50 EUR refund\n- 20 EUR fee", "| a |\n|---|\n| b | ✓ |"]
)
def test_a_reply_keeps_what_markdown_would_drop(site, get, show, typed):
    site.add_message(2, 0, role="user")
    assert typed.split() == words_in(show(typed).split("</p>", 1)[1])[: len(typed.split())]
    listed = " ".join(text_of(get(f"/turns?session={session_uuid(2)}")).split())
    assert " ".join(typed.split()) in listed


def test_indentation_without_a_fence_is_kept(show):
    typed = '{\n  "a": {\n    "b": 1\n  }\n}'
    assert typed in text_of(show(typed))


def test_a_reply_is_formatted_and_has_its_source_a_click_away(show, get):
    stored = "**Note:** see [the policy](/policy)"
    shown = show(stored)
    assert '<strong>Note:</strong> see <a href="/policy"' in shown
    assert get(re.search(r'href="/flowdrop-history([^"]*)">Source', shown)[1]) == stored


@pytest.mark.parametrize(
    ("role", "start", "is_read"),
    [
        ("tool", "", True),
        ("log", "", True),
        ("assistant", "", True),
        ("assistant", "Type ", False),
        ("user", "", False),
    ],
)
def test_jsons_escapes_are_read_in_what_programs_write(show, role, start, is_read):
    shown = show(start + r'{"note": "f\u00fcr"}', role=role)
    assert ("für" in shown, r"f\u00fcr" in shown) == (is_read, not is_read)
    assert role == "user" or ">Source<" in shown


def test_jsons_escapes_are_read_in_tool_results_and_indented_lists(show):
    shown = show('[\n  "f\\u00fcr"\n]', metadata={"toolArtifacts": [r'{"a": "f\u00fcr"}']})
    assert shown.count("für") == 2


def test_control_characters_become_visible(show):
    assert "a␀b␛⇄" in show("a\0b\x1b\u202e")


@pytest.mark.parametrize("opening", ["<think>", ""])
def test_reasoning_is_folded_and_leaves_room_for_the_answer(show, opening):
    shown = show(f"{opening}{'Hmm. ' * 1680}\n</think>\n\nIt is **42**.")
    assert re.search(r"<details>\s*<summary>Reasoning.*</details>.*<strong>42<", shown, re.S)


@pytest.mark.parametrize(
    ("stored", "start"),
    [
        ("<thinking>Hmm.</thinking>It is 42.", "It is 42."),
        ("Hmm.\n</think>\nIt is 42.", "It is 42."),
        ("Models write `</think>` there.", "Models write </think> there."),
    ],
)
def test_a_list_shows_a_reply_after_its_reasoning(site, get, stored, start):
    site.add_message(2, 1, role="user")
    site.add_message(2, 2, content=stored)
    assert f"Assistant: {start}" in text_of(get(f"/turns?session={session_uuid(2)}"))


def test_each_line_counts_as_work(show):
    assert "too much to format" in show("a\n" * 3000)


def test_tool_results_metadata_and_every_tag_are_shown(show):
    metadata = {
        "level": "error",
        "duration": 0,
        "outputs": {"errors": ["Timed out\nafter 30 s", {"id": 2**70}], "rows": []},
        "toolArtifacts": [{"tool": "lookup"}],
        "tags": [{"id": n, "label": f"Tag {n} " + "x" * 120} for n in range(40)],
        "_held": "WITHHELD",
    }
    shown = text_of(show("", metadata=metadata))
    assert "level: error\nduration: 0\noutputs: \n  errors: \n    - Timed out\n      after" in shown
    assert all(each in shown for each in ("tool: lookup", str(2**70), "Tag 39 " + "x" * 120))
    assert ("No text" in shown, "WITHHELD" in shown, "There is more" in shown) == (
        True,
        False,
        False,
    )


@pytest.mark.parametrize(
    "metadata",
    [
        {"outputs": "x" * 9000 + "END"},
        {"toolArtifacts": [*range(3000), "END"]},
        {"tags": [{"id": n, "label": "END" if n == 999 else "a"} for n in range(1000)]},
    ],
)
def test_long_details_are_one_link_away(show, get, metadata):
    shown = show("a", metadata=metadata | {"_held": "WITHHELD"})
    whole = get(re.search(r'href="/flowdrop-history([^"]*format=json)"', shown)[1])
    assert ("END" in shown, "END" in whole, "WITHHELD" in whole) == (False, True, False)


@pytest.mark.parametrize(
    ("stored", "query", "marks"),
    [
        ("takes *up to* 3 days", '"takes up to 3"', ["takes ", "up to", " 3"]),
        ("`needle`\n\n```\nneedle\n```", "needle", ["needle", "needle"]),
        ("Re\u0301sume\u0301 <Straße>", "resume+strass", ["Re\u0301sume\u0301", "Straß"]),
        ("hay " * 9000 + "needle", "needle", ["needle"]),
        ("a" * 7997 + "needle", "needle", ["needle"]),
    ],
    ids=["phrase", "code", "accents", "past the cut", "across the cut"],
)
def test_search_words_are_marked(show, stored, query, marks):
    assert re.findall("<mark>(.*?)</mark>", show(stored, f"?q={query}")) == marks


PIECES = [
    *"*_`~|[]()!<>#\\$:&;\"' \n\n\n",
    *("**", "```", "\n\n", "\n- ", "\n7. ", "\n> ", "\n    ", "\n|-|-|\n", "\n---\n", "\n===\n"),
    *("](/x1)", '](http://h/é "t")', "]: /y\n", "![", "&amp;", "&#66;", "<think>", "</think>"),
    *(r"\(", r"\)", "$$", "<https://h/z>", "word", "é", "字", "42", "q"),
]


def test_every_letter_and_digit_is_on_the_page_or_one_link_away(site, get):
    chance = random.Random(3)
    texts = ["".join(chance.choices(PIECES, k=chance.randint(1, 40))) for _ in range(500)]
    texts += ("".join(chance.choices(PIECES, k=4000)) for _ in range(4))
    roles = chance.choices(["assistant", "user", "tool", "log"], [9, 1, 1, 1], k=len(texts))
    uuids = site.add_messages(
        [message(2, n, content=t, role=roles[n]) for n, t in enumerate(texts)]
    )
    pages = int(re.search(r"Page 1 of (\d+)", get(PATH))[1])
    shown = [each for n in range(pages) for each in articles(get(f"{PATH}?page={n + 1}"))]
    shown.sort(key=lambda each: uuids.index(re.search('id="m-([^"]*)', each)[1]))
    assert sum(">Source<" in each for each in shown) > 250
    for stored, article in zip(texts, shown, strict=True):
        if link := re.search(r'href="/flowdrop-history([^"]*)">Read the whole', article):
            assert (len(stored) > 8000, get(link[1])) == (True, stored)
            continue
        body = re.split('</p>|class="text"', article, maxsplit=1)[1]  # Without speaker and time.
        assert not Counter(filter(str.isalnum, stored)) - Counter(text_of(body)), stored
