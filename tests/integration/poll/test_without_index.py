"""Polls of a long session that a worker has marked as settled."""

import pytest

from db.flowdrop.watermarks import Watermarks
from tests.support.client import numbers
from tests.support.drupal import message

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


def test_the_marks_are_bounded(site, client, monkeypatch):
    monkeypatch.setattr("db.flowdrop.watermarks.MAX_MARKS", 2)
    marks = Watermarks()
    for number in (1, 2, 3):
        marks.renew(client.store, number, f"uuid-{number}")
    assert [marks.get(f"uuid-{number}") is not None for number in (1, 2, 3)] == [False, True, True]
