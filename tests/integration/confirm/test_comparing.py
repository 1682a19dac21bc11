"""Where Drupal's answer differs from the sidecar's."""

import itertools
import json

import pytest

from app.auth.confirm import verdicts
from tests.integration.confirm.conftest import transcript
from tests.support.client import PROXIED, answerer, bearer
from tests.support.drupal import message, messages_path
from tests.support.replay import Replay

OURS, DRUPAL, PROXY = "ours", "drupal", "proxy"
EMPTY = "?since=9999"


def each_row(**values):
    def alter(path, status, body):
        for row in body["data"]:
            row.update(values)

    return alter


def without(number):
    def alter(path, status, body):
        body["data"] = [row for row in body["data"] if row["sequenceNumber"] != number]

    return alter


def mismatches(capsys):
    events = map(json.loads, capsys.readouterr().err.splitlines())
    return [event for event in events if event["event"] == "mismatch"]


def test_rows_are_drupals_until_an_answer_with_rows_has_agreed(poll, drupal):
    assert [poll(3, EMPTY), poll(3, EMPTY), poll(2), poll(2)] == [DRUPAL, OURS] * 2
    assert [poll(1, EMPTY), poll(1), poll(1), poll(3)] == [DRUPAL, DRUPAL, OURS, OURS]


def test_where_rows_differ_they_are_drupals_everywhere_for_an_hour(
    poll, read, drupal, clock, counted, capsys
):
    poll(3)
    drupal.alter = each_row(nodeId="SECRET")
    assert [poll(), poll(3), poll(), poll(3), poll(query=EMPTY)] == [
        *(DRUPAL, OURS, DRUPAL, DRUPAL, OURS)
    ]
    assert counted() == {"agreed": 1, "not_compared": 2, "mismatch": 1}
    assert read() == 200
    (logged,) = mismatches(capsys)
    assert (logged["keys"], "SECRET" in str(logged)) == (["data.nodeId"], False)

    drupal.alter = each_row()
    clock(3500)
    assert [poll(), poll()] == [DRUPAL, DRUPAL]
    clock(101)
    assert poll() == OURS


@pytest.mark.parametrize(
    ("alter", "key"),
    [
        (lambda _, __, body: body.update(sessionStatus="other"), "sessionStatus"),
        (lambda _, __, body: body.update(data=[*body["data"], {"id": "new"}]), "data"),
        (lambda _, __, body: body.update(data=[*body["data"], 7]), "data"),
    ],
)
def test_where_the_envelope_differs_no_poll_is_ours(poll, read, drupal, capsys, alter, key):
    drupal.alter = alter
    assert [poll(), poll(), poll(), poll(query=EMPTY)] == [DRUPAL, DRUPAL, PROXY, PROXY]
    assert [poll(query=EMPTY, caller="rita") for _ in range(2)] == [DRUPAL, PROXY]
    assert (read(), [event["keys"] for event in mismatches(capsys)]) == (200, [[key]])


@pytest.mark.parametrize("first", ["poll", "read"])
@pytest.mark.parametrize("alter", [without(4), each_row(content="[removed]")])
def test_what_drupal_hides_is_shown_only_to_administrators(
    client, poll, read, drupal, alter, first
):
    drupal.alter = lambda path, *answer: "0001/" in path and alter(path, *answer)
    if first == "poll":
        assert poll() == DRUPAL
    assert [read(), read(caller="rita"), poll(query=EMPTY)] == [403, 403, PROXY]
    assert client.request(transcript(1), bearer("alice")).status_code == 403
    assert client.status(1, bearer("alice")) == 403
    for path in ("/flowdrop-history/download", "/flowdrop-history/?q=4711"):
        shown = client.request(path)
        assert (shown.status_code, "0001" in shown.text) == (200, False)
    listed = client.request("/api/v1/chatmessage/support_bot", "token alice chat:own")
    assert {row["sessionId"][-1] for row in listed.json} == {"3"}
    assert [read(caller="boss"), read(3)] == [200, 200]


def test_only_a_new_look_at_a_hidden_message_by_the_same_user_clears_it(
    site, poll, read, drupal, clock
):
    drupal.alter = without(119)
    assert read(3) == 403
    drupal.alter = each_row()
    assert (read(3, "boss"), read(3, "rita")) == (200, 403)
    site.add_messages([message(3, number) for number in range(200, 230)])
    clock(301)
    assert read(3) == 403
    clock(301)
    assert (poll(3, "?since=110"), read(3)) == (DRUPAL, 200)


def test_a_module_with_hooks_on_messages_counts_from_the_start(make_client, drupal, site_file):
    client = make_client(drupal_url=drupal.url, site_file=site_file(message_hooks=["redact"]))
    polls = [client.request(messages_path(1) + EMPTY, extra=PROXIED) for _ in range(2)]
    assert list(map(answerer, polls)) == [DRUPAL, PROXY]
    assert [client.request(transcript(1), who).status_code for who in ("alice", "boss")] == [
        *(403, 200)
    ]


def test_a_poll_without_a_proxy_gets_drupals_own_rows(client, drupal):
    drupal.alter = without(4)
    for _ in range(4):
        assert 4 not in [row["sequenceNumber"] for row in client.page(1)["data"]]


def test_a_key_that_only_we_withhold_differs_unless_the_operator_hid_it(
    make_client, drupal, counted
):
    drupal.alter = lambda _, __, body: body["data"][0]["metadata"].update(_held=1)
    for hidden, result in (("", "mismatch"), ("_held tags toolArtifacts", "agreed")):
        client = make_client(drupal_url=drupal.url, hidden_metadata_keys=hidden)
        assert client.request(transcript(1)).status_code == 200
        assert counted()[result] == 1


def test_harmless_differences_do_not_count(poll, drupal, counted):
    drupal.alter = each_row(origin="engine")
    assert ([poll(3), poll(3)], counted()) == ([DRUPAL, OURS], {"agreed": 1})


def test_a_difference_that_shows_once_does_not_count(poll, read, drupal):
    drupal.alter = lambda *answer: len(drupal.paths) % 2 and each_row(content="old")(*answer)
    assert [poll(), poll(), poll()] == [DRUPAL, DRUPAL, OURS]
    assert (read(3), poll(3), len(drupal.paths)) == (200, OURS, 4)


@pytest.mark.parametrize("query", ["?since[]=5", "?since=2&before=5", "?limit=x", "?since=%2B5"])
def test_a_query_that_php_may_read_otherwise_causes_no_mismatch(poll, read, drupal, query):
    poll(3)
    drupal.alter = without(4)
    assert [poll(query=query) for _ in range(3)] == [DRUPAL] * 3
    assert (poll(3), read(1, "boss")) == (OURS, 200)


@pytest.mark.parametrize(("node", "result"), [(None, "agreed"), ("other", "mismatch")])
def test_a_session_that_changes_around_every_read(site, read, drupal, counted, node, result):
    site.add_session(9)
    site.add_messages([message(9, number) for number in range(1, 31)])
    numbers = itertools.count(31)

    def write():
        site.add_message(9, number := next(numbers))
        site.set_status(9, f"step {number}")
        site.sql(
            f"UPDATE flowdrop_session_message SET content = {number} WHERE sequence_number = 29"
        )

    def alter(path, status, body):
        write()
        body.update(drupal.client.request(path).json)
        each_row(nodeId=node)(path, status, body)
        write()

    drupal.alter = alter
    assert (read(9), counted()[result]) == (200, 1)


def test_a_refusal_on_the_second_try_counts(read, drupal):
    drupal.alter = lambda *answer: 403 if drupal.paths[1:] else each_row(nodeId="old")(*answer)
    assert read() == 403


def test_a_large_message_is_compared_too(site, read, drupal):
    site.add_message(1, 100, content="x" * 3 * 2**20)
    drupal.alter = without(4)
    assert read() == 403


def test_an_answer_too_large_to_compare_is_no_agreement(site, poll, drupal, counted, monkeypatch):
    poll(6)
    monkeypatch.setattr(verdicts, "_MAX_VALUES", 50)
    assert [poll(), poll(), poll(query=EMPTY)] == [DRUPAL, DRUPAL, OURS]
    assert counted() == {"agreed": 1, "not_compared": 2}


@pytest.mark.server
@pytest.mark.parametrize("first", ["poll", "read"])
def test_a_comparison_that_meets_a_lock_is_no_agreement(site, poll, read, drupal, counted, first):
    def alter(*answer):
        without(4)(*answer)
        if len(drupal.paths) == 1:
            site.sql("LOCK TABLES flowdrop_session_message WRITE")

    drupal.alter = alter
    assert (poll() if first == "poll" else read()) in (DRUPAL, 503)
    site.sql("UNLOCK TABLES")
    assert (read(), "agreed" in counted()) == (403, False)


@pytest.mark.parametrize(("seconds", "result"), [(30, "agreed"), (0, "not_compared")])
def test_a_poll_is_read_again_only_while_the_proxy_still_waits(
    site, poll, drupal, counted, monkeypatch, seconds, result
):
    def start_a_turn(_path, _status, body):
        site.set_status(1, "running")
        body["sessionStatus"] = "running"

    monkeypatch.setattr("app.auth.confirm.confirmations._POLL_SECONDS", seconds)
    drupal.alter = start_a_turn
    assert (poll(), counted()) == (DRUPAL, {result: 1})


def test_a_renamed_column_gets_drupals_rows(site, make_client, capsys):
    site.sql("ALTER TABLE flowdrop_session_message RENAME COLUMN node_id TO node")
    with Replay() as recorded:
        client = make_client(drupal_url=recorded.url)
        assert {client.page(1)["data"][1]["nodeId"] for _ in range(3)} == {"http_request.1"}
    assert mismatches(capsys)[0]["keys"] == ["data.nodeId"]


def test_an_older_message_that_was_hidden_once_stays_hidden(poll, read, drupal):
    poll(1)
    drupal.alter = without(4)
    assert poll(3, "?since=0") == DRUPAL
    assert read(3) == 403
    assert poll(3, "?since=0") != OURS


def test_a_query_that_php_cuts_short_causes_no_mismatch(poll, read, drupal, clock):
    drupal.alter = lambda path, *rest: without(119)(path, *rest) if "&a&" in path else None
    for _ in range(2):
        assert poll(3, f"?{'a&' * 1001}latest=true&limit=5") == DRUPAL
        clock(301)
    assert read(3, "rita") == 200
