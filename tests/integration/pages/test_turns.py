"""What the list of turns and a transcript say of each turn."""

import html
import json
import re

import pytest

from tests.support.drupal import RITA, message, session_uuid

TRANSCRIPT = f"/sessions/{session_uuid(2)}"
NOON = 1772452800


def text_of(page):
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", page.split("<main")[1])).split())


def test_a_row_has_the_question_answer_outcome_and_reply_time(site, get):
    site.add_message(2, 1, role="user", content="Why?", timestamp=NOON)
    site.add_message(2, 2, role="log", content="A needle", timestamp=NOON + 1)
    disliked = {"feedback": {"rating": "THUMBS_DOWN"}}
    site.add_message(2, 3, metadata=disliked, content="Because.", timestamp=NOON + 25)
    assert (
        "1 turn , newest first Why? 2 Mar 2026, 13:00 Assistant : Because. Log : A needle"
        " support_bot Answered in 25 s ▼ Rated unhelpful"
    ) in text_of(get("/turns?q=needle", "alice"))
    assert "13:00 Answered in 25 s Why?" in text_of(get(TRANSCRIPT, "alice"))


@pytest.mark.parametrize(
    ("typed", "found"),
    [
        ("0", 1),
        ("89", 1),
        ("90", 0),
        (" 89 s", 1),
        ("89,5", 1),
        ("\uff18\uff19sec", 1),
        ("1.5 Min", 0),
    ],
)
def test_seconds_as_people_type_them(site, get, typed, found):
    site.add_message(2, 1, role="user", timestamp=NOON)
    site.add_message(2, 2, timestamp=NOON + 90)
    assert get(f"/download?by=turn&from=2026-03-01&slower-than={typed}").count("\n") == found


@pytest.mark.sql
def test_a_transcript_leads_to_its_failures_on_any_page(site, get, monkeypatch):
    failed = {0: "log", 152: "log", 231: "assistant", 233: "assistant"}
    roles = [failed.get(n) or ("user" if n % 10 == 0 else "assistant") for n in range(240)]
    uuids = site.add_messages(
        [
            message(2, n, role=r, status="failed" if n in failed else None)
            for n, r in enumerate(roles)
        ]
    )
    nav = re.search('aria-label="Failures".*?</nav>', get(TRANSCRIPT), re.S)[0]
    links = re.findall(r'href="/flowdrop-history([^"#]*)#m-([^"]*)">([^<]*)', nav)
    assert [link[1:] for link in links] == [
        (uuids[0], "A step before the first question"),
        (uuids[152], "A step in turn 15"),
        (uuids[231], "Turn 23"),
    ]
    for path, uuid, _ in links:
        assert re.search(f'id="m-{uuid}" class="[^"]*failed target', get(path))
    monkeypatch.setattr("app.history.transcript.MAX_FAILURES", 1)
    assert "and 2 more. List all failed turns" in text_of(get(TRANSCRIPT))


@pytest.mark.sql
def test_only_an_administrator_sees_a_runs_error(site, make_client):
    site.sql("ALTER TABLE flowdrop_pipeline ADD error_message TEXT")
    site.sql(
        "UPDATE flowdrop_pipeline SET status = 'failed', error_message = '<Boom>' WHERE id = 1"
    )
    site.add_message(2, 1, role="user")
    site.add_message(2, 2, role="log", execution_id="2")
    client = make_client()
    for path in ("/turns?outcome=failed", TRANSCRIPT):
        pages = [client.request(f"/flowdrop-history{path}", c).text for c in ("rita", "boss")]
        assert ['class="label red">Failed' in page for page in pages] == [True, True]
        assert ["The run failed: &lt;Boom&gt;" in page for page in pages] == [False, True]


@pytest.mark.sql
def test_a_long_error_is_marked_as_cut_and_one_link_away(site, get):
    error = "Line one\n" + "x" * 9000 + "END"
    site.sql("ALTER TABLE flowdrop_pipeline ADD error_message TEXT")
    site.sql("UPDATE flowdrop_pipeline SET status = 'failed', error_message = :e", e=error)
    site.add_message(2, 0, role="user")
    site.add_messages([message(2, 1 + n, execution_id="2") for n in range(150)])
    failure = re.search(r'href="/flowdrop-history([^"#]*)#m-[^"]*">Turn 1', get(TRANSCRIPT, "boss"))
    page = get(html.unescape(failure[1]), "boss")
    assert re.search('typed error">The run failed: Line one\nx+…<', page)
    link = re.search('href="/flowdrop-history([^"]*)">Read the whole error', page)[1]
    assert get(link, "boss") == error
    assert "Line one" not in get(link, "rita", 403) + get(TRANSCRIPT, "rita")


def test_a_result_opens_at_its_match(site, get):
    site.add_message(2, 0, role="user")
    *_, uuid = site.add_messages([message(2, 1 + n, content=f"<{n}>") for n in range(150)])
    link = re.search(r'href="/flowdrop-history(/sessions[^"#]*)#m-([^"]*)', get("/turns?q=<149>"))
    assert link[2] == uuid
    assert f'id="m-{uuid}"' in get(html.unescape(link[1]))


@pytest.mark.parametrize(
    "columns",
    ["pipeline.status=none", "pipeline.root_pipeline_id=none", "message.execution_id=none"],
)
def test_turns_on_a_site_without_an_optional_column(site, make_client, columns):
    site.add_message(2, 1, role="user", status="failed")
    page = make_client(columns=columns).request("/flowdrop-history/turns?outcome=failed", "boss")
    assert session_uuid(2) in page.text


def test_a_list_of_other_peoples_turns_is_audited(get, capsys):
    get("/turns", "bob")
    get("/turns?user=bob")
    lines = map(json.loads, capsys.readouterr().err.splitlines())
    viewed = [(line["uid"], line["listed"]) for line in lines if line["event"] == "viewed"]
    assert viewed == [(RITA, [session_uuid(4)])]


@pytest.mark.server
@pytest.mark.parametrize(
    "change",
    [
        "ALTER TABLE flowdrop_pipeline CONVERT TO CHARACTER SET utf8mb4 COLLATE utf8mb4_unicode_ci",
        "ALTER TABLE flowdrop_session_message"
        " CONVERT TO CHARACTER SET utf8mb4 COLLATE utf8mb4_unicode_ci",
        "UPDATE IGNORE flowdrop_session SET workflow_id = X'61eda080', status = X'eda080'"
        " WHERE id = 4",
    ],
)
def test_mixed_collations_and_damaged_text_break_no_view(site, get, change):
    site.sql("ALTER TABLE flowdrop_session MODIFY status VARCHAR(64) CHARACTER SET utf8mb4")
    site.sql(change)
    for path in ("/?q=order", "/turns", "/usage?to=2026-01-31", "/download?by=turn"):
        assert "support_bot" in get(path)


@pytest.mark.parametrize(
    ("seconds", "shown"), [(119, "119 s"), (149, "2 min 29 s"), (7201, "2 h 1 s")]
)
def test_reply_times_are_not_rounded(site, get, seconds, shown):
    site.add_message(2, 1, role="user", timestamp=NOON)
    site.add_message(2, 2, timestamp=NOON + seconds)
    assert f"Answered in {shown} " in text_of(get(TRANSCRIPT))


def test_the_list_does_not_read_a_long_session_for_its_failures(site, get, monkeypatch):
    monkeypatch.setattr("app.history.lists.MAX_COUNTED_ROWS", 1)
    site.add_message(2, 1, role="user", status="failed")
    assert "1 failed turn" in get(f"/?session={session_uuid(2)}")
    site.add_message(2, 2)
    assert "Open it to see any failures" in get(f"/?session={session_uuid(2)}")
