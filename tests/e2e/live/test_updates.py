"""Edited rows on a stream with `updates=true`."""

import json
import time

import pytest

from tests.support.drupal import ALICE, message
from tests.support.processes import ForkedSidecar

TABLE = "flowdrop_session_message"


def edit(site, session, number, **columns):
    changes = ", ".join(f"{name} = :{name}" for name in columns)
    row = f"session_id = {session} AND sequence_number = {number}"
    site.sql(f"UPDATE {TABLE} SET {changes} WHERE {row}", **columns)


def next_event(stream):
    """Its name, id and rows, or None at the stream's end."""
    while (fields := stream.block()) is not None:
        if "data" in fields:
            return fields.get("event"), fields.get("id"), json.loads(fields["data"])["data"]
    return None


def brief(event, key="sequenceNumber"):
    return event[0], event[1], [row[key] for row in event[2]]


@pytest.fixture
def follow(sidecar, listen):
    """Opens a stream at a session's end, and reads what it starts with."""

    def follow(session, cursor):
        stream = listen(sidecar, session, f"since={cursor}&updates=true")
        assert [next_event(stream)[0] for _ in range(2)] == [None, "update"]
        return stream

    return follow


@pytest.mark.parametrize("has_index", [True, False])
def test_it_starts_with_the_newest_50_rows_at_its_cursor(site, sidecar, listen, client, has_index):
    if has_index:
        site.add_index()
    stream = listen(sidecar, 3, "since=1&updates=true", extra={"Last-Event-ID": "118"})
    assert brief(next_event(stream)) == (None, "120", [119, 120])
    assert next_event(stream) == ("update", None, client.page(3, "before=119&limit=50")["data"])


@pytest.mark.parametrize("query", ["since=0&updates=true", "updates=true", "since=0", ""])
def test_only_an_edit_sends_a_row_again_and_only_when_asked(site, sidecar, listen, query):
    site.add_message(2, 1, status="processing", metadata={"_held": 1})
    site.add_message(2, 2, content="é" * 300_000)
    stream = listen(sidecar, 2, query)
    assert brief(next_event(stream)) == (None, "2", [1, 2])
    edit(site, 2, 1, metadata='{"_held": 2}')
    site.add_message(2, 3)
    assert brief(next_event(stream)) == (None, "3", [3])
    edit(site, 2, 1, status="completed")
    site.add_message(2, 4)
    if "updates" in query:
        assert brief(next_event(stream), "status") == ("update", None, ["completed"])
    assert brief(next_event(stream)) == (None, "4", [4])


@pytest.mark.parametrize("status", ["pending", "processing"])
def test_each_edit_of_an_unfinished_row_arrives_by_itself(site, follow, client, status):
    site.add_message(2, 1, status=status, content="ab")
    stream = follow(2, 1)
    for change in (
        {"content": "ba"},
        {"metadata": '{"answer": true}'},
        {"node_id": "a"},
        {"timestamp": -5},
        {"status": "completed"},
    ):
        edit(site, 2, 1, **change)
        assert next_event(stream) == ("update", None, client.page(2)["data"])


def test_other_edits_arrive_before_the_next_status_or_row(site, follow):
    stream = follow(3, 120)
    for number in (70, 71):
        edit(site, 3, number, content="Redacted")
    site.set_status(3, "running")
    assert brief(next_event(stream)) == ("update", None, [71])
    assert brief(next_event(stream)) == (None, "120", [])
    edit(site, 3, 120, status="failed")
    site.add_message(3, 121)
    assert brief(next_event(stream)) == ("update", None, [120])
    assert brief(next_event(stream)) == (None, "121", [121])


def test_older_rows_take_the_place_of_deleted_ones(site, follow):
    stream = follow(3, 120)
    site.sql(f"DELETE FROM {TABLE} WHERE session_id = 3 AND sequence_number IN (100, 101)")
    site.set_status(3, "running")
    assert [brief(next_event(stream))[2] for _ in range(2)] == [[69, 70], []]
    edit(site, 3, 69, content="Redacted")
    site.set_status(3, "completed")
    assert brief(next_event(stream), "content") == ("update", None, ["Redacted"])


@pytest.mark.parametrize(
    "change", [f"DELETE FROM sessions WHERE uid = {ALICE}", "UPDATE flowdrop_session SET uid = 3"]
)
def test_no_update_is_sent_after_access_is_lost(site, follow, change):
    stream = follow(1, 9)
    site.sql(change)
    edit(site, 1, 9, status="completed")
    assert next_event(stream) is None


def test_a_row_that_moved_to_another_session_is_not_sent(site, follow):
    stream = follow(1, 9)
    edit(site, 1, 9, session_id=4, content="Private to bob")
    site.set_status(1, "completed")
    assert brief(next_event(stream)) == (None, "9", [])


def test_large_rows_are_updated_in_smaller_events(site, sidecar, listen):
    site.add_messages([message(2, n, content="x" * 400_000) for n in range(1, 6)])
    stream = listen(sidecar, 2, "since=5&updates=true")
    assert [brief(next_event(stream))[2] for _ in range(4)] == [[], [1, 2], [3, 4], [5]]


def test_an_idle_session_costs_a_statement_only_while_a_row_is_unfinished(
    own_site, tmp_path, listen
):
    def version_reads(session, cursor):
        with listen(sidecar, session, f"since={cursor}&updates=true") as stream:
            next_event(stream), next_event(stream)
            own_site.sql("TRUNCATE mysql.general_log")
            time.sleep(3)
        return sum("crc32" in str(row) for row in own_site.sql("SELECT * FROM mysql.general_log"))

    own_site.sql("SET GLOBAL log_output = 'TABLE', GLOBAL general_log = ON")
    try:
        with ForkedSidecar(tmp_path, database_url=own_site.url) as sidecar:
            assert version_reads(3, 120) == 0 < version_reads(1, 9)
    finally:
        own_site.sql("SET GLOBAL general_log = OFF")


@pytest.mark.parametrize("reconnects", ["never", "before the edit", "after the edit"])
@pytest.mark.sql
def test_a_question_is_updated_however_many_steps_follow_it(site, sidecar, listen, reconnects):
    site.add_message(2, 1, role="user", status="processing")
    site.add_messages([message(2, number, role="log") for number in range(2, 81)])
    if reconnects == "after the edit":
        edit(site, 2, 1, status="completed")
    stream = listen(sidecar, 2, f"since={0 if reconnects == 'never' else 80}&updates=true")
    first_events = [next_event(stream) for _ in range(2)]
    if reconnects != "after the edit":
        edit(site, 2, 1, status="completed")
    name, _, rows = first_events[1] if reconnects == "after the edit" else next_event(stream)
    assert (name, rows[0]["role"], rows[0]["status"]) == ("update", "user", "completed")


@pytest.mark.parametrize(("steps", "status"), [(1100, "completed"), (120, "processing")])
def test_a_resumed_stream_sends_a_long_turns_question_and_reply(
    site, sidecar, listen, steps, status
):
    site.add_message(2, 1, role="user")
    site.add_message(2, 2, role="assistant")
    site.add_messages([message(2, n, role="log", status=status) for n in range(3, steps)])
    stream = listen(sidecar, 2, f"since={steps}&updates=true")
    _, (name, _, rows) = next_event(stream), next_event(stream)
    assert (name, [row["role"] for row in rows[:3]]) == ("update", ["user", "assistant", "log"])
