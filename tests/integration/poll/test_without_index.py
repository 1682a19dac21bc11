"""Polls of a long session that a worker has marked as settled."""

import pytest

from db.flowdrop.watermarks import Tails, find_newest
from tests.support.client import numbers
from tests.support.drupal import message, messages_path, session_uuid

ROWS = 300
TABLE = "flowdrop_session_message"


@pytest.fixture
def poll(site, client):
    site.add_messages([message(2, number) for number in range(1, ROWS + 1)])
    assert client.page(2, f"since={ROWS}")["hasOlder"]
    return lambda since=ROWS: numbers(client.page(2, f"since={since}&limit=500"))


def renumber(site, old, new):
    row = f"session_id = 2 AND sequence_number = {old}"
    site.sql(f"UPDATE {TABLE} SET sequence_number = {new} WHERE {row}")


def test_new_rows_show_at_once_as_the_session_grows(site, poll):
    for start in range(ROWS, 2000, 400):
        site.add_messages([message(2, number) for number in range(start + 1, start + 401)])
        assert poll(start) == list(range(start + 1, start + 401))
        assert poll(start + 400) == []
    assert poll(5)[:2] == [6, 7]


@pytest.mark.server
def test_a_row_that_commits_long_after_its_id_shows_on_the_next_poll(site, poll, clock):
    with site.engine.connect() as drupal:
        drupal.exec_driver_sql("BEGIN")
        late = "(uuid, session_id, sequence_number) VALUES ('late', 2, 5000)"
        drupal.exec_driver_sql(f"INSERT INTO {TABLE} {late}")
        site.add_messages([message(2, number) for number in range(ROWS + 1, 1001)])
        for _ in range(2):  # The mark moves past the row, and is then made anew.
            assert poll(1000) == []
            clock(120)
        assert poll(1000) == []
        drupal.exec_driver_sql("COMMIT")
    assert poll(1000) == [5000]


def test_a_renumbered_row_is_late_by_at_most_two_minutes(site, poll, clock):
    renumber(site, 3, ROWS + 1)
    clock(115)
    assert poll() == [ROWS + 1]


def test_the_cursor_never_passes_a_renumbered_row(site, poll):
    renumber(site, 3, ROWS + 1)
    site.add_message(2, ROWS + 2)
    assert poll() == [ROWS + 1, ROWS + 2]


def test_a_session_that_was_emptied_has_nothing_older(site, client, poll):
    site.sql(f"DELETE FROM {TABLE} WHERE session_id = 2")
    assert not client.page(2, f"since={ROWS}")["hasOlder"]
    site.add_message(2, 1)
    assert poll(0) == [1]


def test_a_row_far_below_the_newest_id_is_late_by_at_most_two_minutes(site, poll, clock):
    site.sql(f"DELETE FROM {TABLE} WHERE id = 1")
    site.add_message(2, ROWS + 1, id=1)
    clock(115)
    assert poll() == [ROWS + 1]


def test_the_mark_of_a_growing_session_expires_too(site, poll, clock):
    renumber(site, 3, 9000)
    for start in (ROWS, 900):  # Each moves the mark up.
        clock(50)
        site.add_messages([message(2, number) for number in range(start + 1, start + 601)])
        assert poll(start + 600) == []
    clock(15)
    assert poll(1500) == [9000]


def test_a_scan_that_outlasts_a_poll_goes_on_with_the_next(site, client, clock, monkeypatch):
    monkeypatch.setattr("db.flowdrop.watermarks.SCAN_ROWS", 50)
    monkeypatch.setattr("db.flowdrop.watermarks.SCAN_SECONDS", 1e-9)
    site.add_messages([message(2, number) for number in range(1, ROWS + 1)])

    def poll_five_times():
        replies = [client.request(f"{messages_path(2)}?since={ROWS}") for _ in range(5)]
        return [numbers(r.json) if r.status_code == 200 else r.status_code for r in replies]

    assert poll_five_times() == [503, 503, 503, [], []]
    renumber(site, 3, ROWS + 1)
    clock(115)  # The expired mark serves until the new one is ready.
    assert poll_five_times() == [[], [], [], [ROWS + 1], [ROWS + 1]]


def test_a_session_that_suddenly_grew_leaves_no_tail_half_read(site, client):
    store, uuids = client.store, [session_uuid(2), session_uuid(3)]
    assert [find_newest(store, n, session_uuid(n)) for n in (2, 3)] == [None, 120]
    assert Tails.of(store, uuids).read(store) == {2: None, 3: 120}
    site.add_messages([message(2, number) for number in range(1, 1001)])
    assert Tails.of(store, uuids).read(store) == {}
    assert find_newest(store, 2, uuids[0]) == 1000
    assert Tails.of(store, uuids).read(store) == {2: 1000, 3: 120}


def test_the_marks_are_bounded(site, client, monkeypatch):
    monkeypatch.setattr("db.flowdrop.watermarks.MAX_MARKS", 2)
    store = client.store
    for number in (1, 2, 3):
        find_newest(store, number, f"uuid-{number}")
    assert [Tails.of(store, [f"uuid-{number}"]).size for number in (1, 2, 3)] == [0, 1, 1]
