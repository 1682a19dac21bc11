"""Where Drupal's answer differs from the sidecar's."""

import itertools
import json

import pytest

from app.auth.confirm import verdict
from tests.support.drupal import message
from tests.support.replay import Replay

EMPTY = "?since=9999"


def each_row(**values):
    def alter(path, status, body):
        for row in body["data"]:
            row.update(values)

    return alter


def mismatches(capsys):
    events = map(json.loads, capsys.readouterr().err.splitlines())
    return [event for event in events if event["event"] == "mismatch"]


def test_a_known_difference_costs_no_second_try(poll, drupal, clock):
    drupal.alter = each_row(nodeId="other")
    poll()
    clock(291)
    poll()
    assert (len(drupal.paths), poll(), poll(query=EMPTY)) == (2 + 1, 424, 200)


def test_where_rows_differ_only_empty_polls_stay_ours(client, poll, drupal, clock, counted, capsys):
    drupal.alter = each_row(nodeId="SECRET", content="SECRET")
    row = "/" + client.page(1)["data"][0]["id"]
    assert (len(drupal.paths), counted()) == (2, {"mismatch": 1})
    assert [poll(query=query) for query in ("", "?since=2", row, f"{row}/status")] == [424] * 4
    assert poll(query=EMPTY) == 200
    assert [client.status(1, "rita"), client.status(3)] == [200, 200]
    (logged,) = mismatches(capsys)
    assert (logged["keys"], "SECRET" in str(logged)) == (["data.content", "data.nodeId"], False)

    drupal.alter = lambda *_: None
    clock(291)
    poll(query=EMPTY)
    assert poll() == 200


@pytest.mark.parametrize(
    ("alter", "key"),
    [
        (lambda _, __, body: body.update(sessionStatus="other"), "sessionStatus"),
        (lambda _, __, body: body.update(cursor=1), "cursor"),
        (lambda _, __, body: body.update(data=body["data"][1:]), "data"),
        (lambda _, __, body: body.update(data=[*body["data"], 7]), "data"),
        (lambda _, __, body: body["data"].reverse(), "data"),
    ],
)
def test_where_the_envelope_differs_no_poll_is_ours(client, poll, drupal, capsys, alter, key):
    drupal.alter = alter
    assert [poll(), poll(), poll(query=EMPTY), client.status(1)] == [424, 424, 424, 200]
    assert [event["keys"] for event in mismatches(capsys)] == [[key]]


def test_a_mismatch_covers_the_sessions_other_callers_but_no_other_session(poll, drupal):
    poll(caller="rita"), poll(3)
    drupal.alter = each_row(nodeId="other")
    poll()
    assert [poll(caller="rita"), poll(3)] == [424, 200]
    drupal.alter = lambda *_: None
    poll(caller="boss")
    assert [poll(caller="rita"), poll()] == [200, 424]


def test_harmless_differences_do_not_count(poll, drupal, counted):
    drupal.alter = each_row(origin="engine")
    assert ([poll(3), poll(3)], counted()) == ([424, 200], {"agreed": 1})


def test_a_difference_that_shows_once_does_not_count(poll, drupal, counted):
    drupal.alter = lambda *answer: len(drupal.paths) == 1 and each_row(content="old")(*answer)
    assert ([poll(), poll()], counted()) == ([424, 200], {"agreed": 1})


@pytest.mark.parametrize(("node", "result"), [(None, "agreed"), ("other", "mismatch")])
def test_a_session_that_changes_around_every_read(site, poll, drupal, counted, node, result):
    site.add_session(9)
    site.add_messages([message(9, number) for number in range(1, 31)])
    numbers = itertools.count(31)

    def alter(*answer):
        each_row(nodeId=node)(*answer)
        site.add_message(9, number := next(numbers))
        site.set_status(9, f"step {number}")
        site.sql(
            f"UPDATE flowdrop_session_message SET content = {number} WHERE sequence_number = 29"
        )

    drupal.alter = alter
    assert ([poll(9), poll(9, EMPTY)], counted()) == ([424, 200], {result: 1})


def test_a_refusal_on_the_second_try_counts(client, drupal):
    drupal.alter = lambda *answer: 403 if drupal.paths[1:] else each_row(content="old")(*answer)
    assert client.status(1) == 403


@pytest.mark.parametrize(("values", "status"), [({}, 200), ({"nodeId": "other"}, 424)])
def test_a_session_confirmed_while_empty_is_trusted_as_others_are(
    site, poll, drupal, values, status
):
    drupal.alter = each_row(**values)
    poll(1), poll(2)
    assert poll(2) == 200
    site.add_message(2, 1)
    assert poll(2) == status


@pytest.mark.parametrize(("seconds", "status"), [(0, 424), (3601, 200)])
def test_a_session_that_agrees_does_not_clear_anothers_difference(
    site, poll, drupal, clock, seconds, status
):
    drupal.alter = each_row(nodeId="other")
    poll(1)
    drupal.alter = each_row()
    clock(seconds)
    poll(3), poll(2)
    site.add_message(2, 1)
    assert (poll(3), poll(2)) == (200, status)


def test_an_answer_too_large_to_compare_still_confirms(site, poll, drupal, clock):
    site.add_message(2, 1, content="x" * (verdict._MAX_BYTES + 1))
    assert [poll(2), poll(2)] == [424, 200]

    drupal.alter = lambda _, __, body: body.update(sessionStatus="other")
    poll(1)
    site.add_message(1, 100, content="x" * (verdict._MAX_BYTES + 1))
    clock(291)
    assert [poll(1, EMPTY), poll(1, EMPTY)] == [424, 424]


def test_a_renamed_column_gets_drupals_rows(site, make_client, counted, capsys):
    site.sql("ALTER TABLE flowdrop_session_message RENAME COLUMN node_id TO node")
    with Replay() as recorded:
        make_client(drupal_url=recorded.url).page(1)
    assert counted() == {"mismatch": 1}
    assert mismatches(capsys)[0]["keys"] == ["data.nodeId"]
