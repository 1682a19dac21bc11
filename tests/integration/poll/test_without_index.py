"""Polls of short and long sessions, where the advised index is missing."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from app.messages import reader as message_reader
from db.flowdrop.sessions import SHORT_SESSION_ROWS
from tests.support.client import numbers
from tests.support.drupal import message
from tests.support.processes import eventually

pytestmark = pytest.mark.sql

TABLE = "flowdrop_session_message"


@pytest.fixture(params=[5, SHORT_SESSION_ROWS + 5], ids=["short", "long"])
def newest(request, site, client):
    site.add_messages([message(2, number) for number in range(1, request.param + 1)])
    page = client.page(2, f"since={request.param}")
    assert (page["data"], page["hasOlder"]) == ([], True)
    return request.param


def test_a_renumbered_row_shows_on_the_next_poll(site, client, newest):
    row = "session_id = 2 AND sequence_number = 3"
    site.sql(f"UPDATE {TABLE} SET sequence_number = {newest + 1} WHERE {row}")
    assert numbers(client.page(2, f"since={newest}")) == [newest + 1]


def test_a_reply_with_a_low_row_id_comes_with_the_finished_status(site, client, newest):
    site.sql(f"DELETE FROM {TABLE} WHERE id = 1")
    site.add_message(2, newest + 1, id=1)
    site.set_status(2, "completed")
    page = client.page(2, f"since={newest}")
    assert (numbers(page), page["sessionStatus"]) == ([newest + 1], "completed")


def test_a_session_that_was_emptied_has_nothing_older(site, client, newest):
    site.sql(f"DELETE FROM {TABLE} WHERE session_id = 2")
    assert not client.page(2, f"since={newest}")["hasOlder"]
    site.add_message(2, 1)
    assert numbers(client.page(2, "since=0")) == [1]


@pytest.mark.parametrize("slow_step", ["read_page", "paced_map"], ids=["a scan", "a large page"])
def test_one_slow_session_leaves_others_room(site, make_client, monkeypatch, slow_step):
    site.add_message(2, 1, content="x" * 60_000, metadata={"a": "y" * 300_000})
    client, thaw, stuck = make_client(pool_size=3), threading.Event(), []
    real = getattr(message_reader, slow_step)

    def slowly(*arguments):
        if threading.current_thread() is not threading.main_thread():
            stuck.append(slow_step)
            thaw.wait(10)
        return real(*arguments)

    monkeypatch.setattr(message_reader, slow_step, slowly)
    with ThreadPoolExecutor() as pool:
        slow = [pool.submit(client.status, 2, caller) for caller in ("alice", "rita", "admin")]
        eventually(lambda: stuck)
        statuses = [client.status(4, "bob") for _ in range(10)]
        thaw.set()
    assert statuses + [each.result() for each in slow] == [200] * 13
