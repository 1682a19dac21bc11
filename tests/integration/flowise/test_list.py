import json
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from app.history.access import READS_PER_USER
from db.connection.errors import DatabaseError
from tests.support.client import bearer
from tests.support.drupal import BOB, RITA, message, session_uuid
from tests.support.flowise import PATH

BOBS = f"sessionId={session_uuid(4)}"
UP = {"feedback": {"rating": "THUMBS_UP", "content": "Spot on"}}


def bobs(*numbers):
    return [f"Private to bob {number}" for number in numbers]


def test_a_row_has_all_21_keys(site, api):
    facts = {"chatType": "MCP", "memoryType": "Buffer Memory", "leadEmail": "lead@example.com"}
    site.add_session(7, metadata=json.dumps(facts))
    metadata = {"usedTools": [{"tool": "a"}], "artifacts": [1], "execution": 1, "content": "no"}
    uuid = site.add_message(7, 1, metadata=metadata | UP, timestamp=1736767716, execution_id="2")
    nulls = ("sourceDocuments", "fileAnnotations", "agentReasoning", "reasonContent", "fileUploads")
    nulls += ("action", "followUpPrompts", "execution", "artifacts")
    shared = {"id": uuid, "chatflowid": "support_bot", "chatId": session_uuid(7)}
    shared["createdDate"] = "2025-01-13T11:28:36.000Z"
    expected = shared | facts | dict.fromkeys(nulls)
    expected |= {"role": "apiMessage", "content": "Row 1", "executionId": "2"}
    expected |= {"sessionId": session_uuid(7), "usedTools": [{"tool": "a"}]}
    assert len(expected) == 21
    assert api.list("chatType=MCP") == [expected]
    feedback = shared | UP["feedback"] | {"messageId": uuid}
    assert api.list("chatType=MCP&feedback=true") == [expected | {"feedback": feedback}]


def test_only_questions_and_replies_are_listed(api):
    rows = api.list(f"chatId={session_uuid(1).upper()}&feedback=true")
    assert [row["role"] for row in rows] == ["userMessage", "apiMessage", "apiMessage"]
    assert {(r["chatType"], r["memoryType"], r["feedback"]) for r in rows} == {
        ("INTERNAL", None, None)
    }


def test_callers_see_only_the_sessions_that_they_may_view(api):
    def sessions(caller):
        return {int(row["sessionId"][-1]) for row in api.list(caller=caller)}

    assert (sessions("alice"), sessions("bob"), sessions("rita")) == ({1, 3}, {4}, {1, 3, 4})
    assert api.list(BOBS, "alice") == []
    assert api.request("GET", BOBS, "token rita chat:own").status_code == 404
    assert api.request("GET", caller="token alice content").status_code == 403


@pytest.mark.parametrize("method", ["GET", "DELETE"])
@pytest.mark.parametrize("caller", ["nobody", "admin", "token revoked"])
def test_a_cookie_is_not_enough(client, method, caller):
    response = client.request(PATH, caller, method)
    assert (response.status_code, response.json) == (401, {"error": "Unauthorized Access"})


def test_maintenance_mode_counts_here_too(site, api):
    site.set_maintenance()
    assert api.request("GET", caller="alice").json["statusCode"] == 503


@pytest.mark.sql
def test_which_workflows_exist(site, api):
    site.add_session(7, workflow_id="without_config")
    names = {"never_run": 200, "without_config": 200, "SUPPORT_BOT": 404, "köln": 404, "%25": 404}
    for name, status in names.items():
        response = api.request("GET", path=f"/api/v1/chatmessage/{name}")
        assert response.status_code == status
        assert response.json == [] or list(response.json) == ["statusCode", "success", "message"]


def test_the_alias(api):
    alias = "/api/v1/chatmessage"
    assert api.request("GET", "chatflowid=support_bot", path=alias).json == api.list()
    assert api.request("GET", path=alias).status_code == 400
    assert api.request("DELETE", "chatflowid=support_bot", path=alias).json["statusCode"] == 405


@pytest.mark.parametrize(
    "spelling",
    [
        "2026-01-21T09:03:32Z",
        "2026-01-21T09:03:32.000Z",
        "2026-01-21t09:03:32z",
        "2026-01-21T09:03:32",
        "2026-01-21%2009:03:32",
        "2026-01-21%2009:03:32+00:00",
        "2026-01-21+10:03:32+01:00",
        "2026-01-21T10:03:32%2B01:00",
        "2026-01-21T14:33:32+0530",
        "2026-01-21 10:03:32 +0100",
        "2026-01-21T04:03:32-05:00",
        "20260121T090332Z",
    ],
)
def test_each_spelling_of_a_moment_is_inclusive(api, spelling):
    assert api.contents(f"{BOBS}&startDate={spelling}") == bobs(2, 3, 4)
    assert api.contents(f"{BOBS}&endDate={spelling}") == bobs(1, 2)
    assert api.delete(f"{BOBS}&startDate={spelling}&endDate={spelling}") == 1


def test_bare_dates_and_fractions(api):
    assert api.contents(f"{BOBS}&startDate=2026-01-21&endDate=2026-01-23") == bobs(2, 3)
    between = "startDate=2026-01-21T09:03:32.001Z&endDate=2026-01-23T09:03:31.999Z"
    assert api.contents(f"{BOBS}&{between}") == bobs(3)


@pytest.mark.parametrize(
    "query",
    [
        "chatType=EXTERNAL&chatType=webhook",
        "chatType[]=EXTERNAL&chatType[]=WEBHOOK",
        'chatType=["EXTERNAL","WEBHOOK"]',
    ],
)
@pytest.mark.sql
def test_each_spelling_of_chat_types(site, api, query):
    for number, kind in enumerate(("EXTERNAL", "WEBHOOK", "MCP"), 7):
        # The padding makes the session's metadata too large to be read with the others.
        site.add_session(number, metadata=json.dumps({"chatType": kind, "pad": "x" * 20_000}))
        site.add_message(number, 1, content=kind)
    assert api.contents(query) == ["EXTERNAL", "WEBHOOK"]


@pytest.mark.sql
def test_equality_filters(site, api):
    site.add_session(7, BOB, metadata='{"memoryType": "Buffer Memory"}')
    uuid = site.add_message(7, 1)
    assert (
        api.contents("memoryType=Buffer+Memory") == api.contents(f"messageId={uuid}") == ["Row 1"]
    )
    for nothing in ("chatId=é", "messageId=1", f"{BOBS}&chatId={session_uuid(7)}", "memoryType=x"):
        assert api.list(nothing) == []


@pytest.mark.parametrize("name", ["chatId", "sessionId", "messageId", "memoryType"])
@pytest.mark.parametrize("rest", ["", "%20", "&feedback=true&page=1&limit=5"])
def test_an_empty_identifier_matches_nothing(site, api, name, rest):
    site.add_session(7, metadata='{"memoryType": ""}')
    site.add_message(7, 1)
    assert api.list(f"{name}={rest}") == []


@pytest.mark.sql
def test_a_rated_reply_is_paired_with_its_question_and_never_with_another_reply(site, api):
    script = [("user", {}), ("assistant", {}), ("assistant", UP), ("assistant", UP), ("user", {})]
    for number, (role, metadata) in enumerate(script, 1):
        site.add_message(2, number, role=role, metadata=metadata)
    assert api.contents("feedback=true&feedbackType=THUMBS_UP") == ["Row 1", "Row 3", "Row 4"]
    assert api.delete("feedbackType=THUMBS_UP") == 3
    assert api.contents(f"chatId={session_uuid(2)}") == ["Row 2", "Row 5"]


@pytest.mark.sql
def test_the_dialogs_pages_reach_every_conversation_whole(site, api):
    site.sql("DELETE FROM flowdrop_session_message")
    for session in range(100, 125):
        site.add_session(session)
        # They start in one order, and end in the other.
        times = (session, 500, 1000 - session)
        site.add_messages([message(session, n, timestamp=time) for n, time in enumerate(times)])
    pages = [api.list(f"feedback=true&order=DESC&limit=10&page={n}") for n in (1, 2, 3, 4)]
    assert [Counter(int(row["chatId"][-3:]) for row in page) for page in pages] == [
        dict.fromkeys(range(start, min(start + 10, 125)), 3) for start in (100, 110, 120, 130)
    ]


def test_a_rating_keeps_the_reply_and_its_question_in_its_session(site, api):
    site.add_session(7)
    site.add_session(8)
    down = {"feedback": {"rating": "THUMBS_DOWN"}}
    script = [(7, "user", {}), (8, "user", UP), (7, "log", {}), (7, "assistant", UP)]
    script += [(8, "assistant", down), (7, "user", {})]
    for number, (session, role, metadata) in enumerate(script, 1):
        site.add_message(session, number, role=role, metadata=metadata, timestamp=number)
    assert api.contents("feedback=true&feedbackType=THUMBS_UP") == ["Row 1", "Row 4"]
    assert api.contents("feedback=true&feedbackType=THUMBS_DOWN&order=DESC") == ["Row 5", "Row 2"]
    assert api.list("feedbackType=THUMBS_UP") == api.list()


@pytest.mark.sql
def test_order_and_pages_hold_across_batches(site, api, monkeypatch):
    monkeypatch.setattr("db.flowdrop.keys.ROWS_AT_ONCE", 7)
    monkeypatch.setattr("db.flowdrop.history.SESSIONS_AT_ONCE", 2)
    site.sql("DELETE FROM flowdrop_session_message")
    rows = [message(1 + n % 4, (n * 7) % 11 or None, timestamp=n % 3 or None) for n in range(450)]
    rows[5]["content"] = "x" * 100_000
    site.add_messages(rows)
    rows.sort(key=lambda r: (r["timestamp"] or 0, r["session_id"], r["sequence_number"] or 0))
    expected = [(row["uuid"], row["content"]) for row in rows]

    def listed(query):
        return [(row["id"], row["content"]) for row in api.list(query)]

    assert listed("unknown=1&startDate=") == expected
    assert listed("order=desc") == expected[::-1]
    assert listed("limit=30") == expected[:30]
    assert listed("limit=200&page=3") == expected[400:]


@pytest.mark.parametrize(
    "query", ["order=up", "page=0&limit=5", "page=2", "limit=x", "chatflowid=x"]
)
def test_a_bad_query_is_named(api, query):
    response = api.request("GET", query)
    assert (response.status_code, response.json["message"][:4]) == (400, query[:4])


def test_a_failure_mid_stream_leaves_no_well_formed_array(site, client, capsys):
    site.add_messages([message(2, number) for number in range(1000)])
    with client.request(PATH, bearer("boss"), buffered=False) as response:
        chunks = response.iter_encoded()
        received = [next(chunks)]
        site.sql("DROP TABLE flowdrop_pipeline")
        with pytest.raises(DatabaseError):
            received.extend(chunks)
    with pytest.raises(json.JSONDecodeError):
        json.loads(b"".join(received))
    assert '"event":"response_aborted"' in capsys.readouterr().err
    assert len(client.request(PATH, bearer("boss")).json) == 1087


def test_a_users_exports_wait_their_turn_and_no_one_elses(site, client, api, cleanup):
    site.add_messages([message(2, number) for number in range(500)])

    def stall(caller):
        response = cleanup.enter_context(client.request(PATH, bearer(caller), buffered=False))
        assert next(response.iter_encoded()).startswith(b"[{")
        return response

    # More than there are connections.
    stalled = [stall(caller) for caller in ("boss", "alice", "rita") for _ in range(READS_PER_USER)]
    with ThreadPoolExecutor(16) as pool:
        waiting = [pool.submit(api.request, "GET", "limit=1") for _ in range(14)]
        refused = pool.submit(api.request, "GET", caller="rita")
        assert (len(api.list(caller="bob")), client.status(1)) == (4, 200)
        assert not any(each.done() for each in waiting)
        stalled[0].close()
        assert {each.result().status_code for each in waiting} == {200}
        site.block(RITA)
        stalled[-1].close()
        assert refused.result().status_code == 401
    assert api.request("HEAD").status_code == api.request("GET").status_code == 200


@pytest.mark.server
@pytest.mark.parametrize("query", ["", "&chatType=INTERNAL", "&order=DESC&page=7"])
def test_only_about_a_page_leaves_the_database(site, client, api, query):
    site.add_messages([message(2, number) for number in range(3000)])
    api.list("limit=1")
    before = client.server_counter("Bytes_sent", pool=1)
    assert len(api.list(f"limit=10{query}")) == 10
    assert client.server_counter("Bytes_sent", pool=1) - before < 6000


@pytest.fixture
def rated(site):
    site.add_session(7, metadata='{"chatType": "EXTERNAL"}')
    ratings = [None, "THUMBS_UP", None, "THUMBS_DOWN", None, None]
    for number, rating in enumerate(ratings, 1):
        metadata = {"feedback": {"rating": rating}} if rating else {"note": "feedback"}
        site.add_message(7, number, role=("assistant", "user")[number % 2], metadata=metadata)


@pytest.mark.usefixtures("rated")
@pytest.mark.parametrize(
    ("query", "rows"),
    [
        ("feedbackType[]=THUMBS_DOWN", [3, 4]),
        ("feedbackType%5B0%5D=thumbs_down", [3, 4]),
        ('feedbackType=["THUMBS_DOWN"]', [3, 4]),
        ("feedbackType[]=THUMBS_DOWN&feedbackType[]=THUMBS_UP", [1, 2, 3, 4]),
        ("feedbackType=THUMBS_DOWN&feedbackType=THUMBS_UP", [1, 2, 3, 4]),
        ("feedbackType=THUMBS_DOWN,%20THUMBS_UP&chatType[1]=EXTERNAL", [1, 2, 3, 4]),
        (f"sessionId[]={session_uuid(7)}", [1, 2, 3, 4, 5, 6]),
    ],
)
def test_each_spelling_of_a_list(api, query, rows):
    assert api.contents(f"feedback=true&{query}") == [f"Row {number}" for number in rows]
    assert api.delete(query) == len(rows)


@pytest.mark.usefixtures("rated")
@pytest.mark.parametrize(
    ("query", "caller", "expected"),
    [
        ("", "boss", [93, 4, 2, 1]),
        ("", "bob", [4, 1, 0, 0]),
        ("chatType=EXTERNAL", "boss", [6, 1, 2, 1]),
        ("feedbackType[]=THUMBS_DOWN", "alice", [2, 1, 1, 0]),
        (f"userId={BOB}&startDate=2026-01-22", "boss", [2, 1, 0, 0]),
    ],
)
@pytest.mark.sql
def test_stats_count_what_is_listed(api, query, caller, expected):
    stats = api.request("GET", query, caller, "/api/v1/stats/support_bot").json
    assert list(stats) == ["totalMessages", "totalSessions", "totalFeedback", "positiveFeedback"]
    assert list(stats.values()) == expected
    assert len(api.list(f"{query}&feedback=true", caller)) == expected[0]


def test_stats_by_rating_count_no_other_rating(site, api):
    site.add_message(2, 1, role="user", metadata=UP)
    site.add_message(2, 2, metadata={"feedback": {"rating": "THUMBS_DOWN"}})
    stats = api.request("GET", "feedbackType=THUMBS_DOWN", path="/api/v1/stats/support_bot")
    assert list(stats.json.values()) == [2, 1, 1, 0]


@pytest.mark.usefixtures("rated")
@pytest.mark.sql
def test_internal_messages_and_the_audit_line(api, capsys):
    path = "/api/v1/internal-chatmessage/support_bot"
    assert api.request("GET", "chatType=EXTERNAL", "rita", path).json == api.list(
        "chatType=INTERNAL"
    )
    events = map(json.loads, capsys.readouterr().err.splitlines())
    record = next(event for event in events if event["event"] == "exported")
    assert (record["uid"], record["rows"], record["filters"]["chatType"]) == (
        RITA,
        87,
        ["INTERNAL"],
    )


@pytest.mark.parametrize("route", ["chatmessage", "internal-chatmessage", "stats"])
def test_an_owner_learns_of_no_workflow_but_their_own(api, route):
    replies = {
        name: api.request("GET", caller="bob", path=f"/api/v1/{route}/{name}")
        for name in ("support_bot", "summariser", "never_run", "unknown")
    }
    assert replies.pop("support_bot").status_code == 200
    assert {(reply.status_code, reply.text) for reply in replies.values()} == {
        (404, replies["unknown"].text)
    }


@pytest.mark.server
def test_a_statements_limit_includes_its_wait_for_a_connection(site, api, monkeypatch):
    assert api.list("limit=1")
    monkeypatch.setattr("app.history.access._DEADLINE_SECONDS", 0.5)
    with ThreadPoolExecutor() as pool, site.engine.connect() as drupal:
        drupal.exec_driver_sql("LOCK TABLES flowdrop_session_message WRITE")
        lists = [pool.submit(api.request, "GET", "", each) for each in ("alice", "boss", "rita")]
        assert [each.result(20).status_code for each in lists] == [503] * 3
