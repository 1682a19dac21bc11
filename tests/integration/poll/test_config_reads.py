"""How long requests wait while the site's layout and config are read."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from db.connection.deadline import Deadline
from db.connection.errors import DatabaseError
from db.layout.resolve import read_layout
from db.lookups import Lookups
from db.site import Site
from tests.support.drupal import messages_path
from tests.support.processes import eventually


@pytest.fixture
def read_together(client, monkeypatch):
    """Has three callers wait for a first one, which runs `interrupt` before it reads.

    Returns each caller's error or None, and the number of reads.
    """
    cache = Site(client.app.extensions["databases"][0], "", {}, {})
    reads, arrivals, go = [], [], threading.Event()

    def current(seconds):
        with Deadline(seconds):
            cache.current()

    def read_together(interrupt):
        def held_read(*arguments):
            reads.append(arguments)
            if len(reads) == 1:
                go.wait(30)
                interrupt()
            return read_layout(*arguments)

        def time_left(limit):
            arrivals.append(limit)
            return limit

        monkeypatch.setattr("db.site.read_layout", held_read)
        monkeypatch.setattr("db.site.time_left", time_left)
        with ThreadPoolExecutor(4) as pool:
            callers = [pool.submit(current, 100)]
            eventually(lambda: reads)
            callers += [pool.submit(current, 1000) for _ in range(3)]
            eventually(lambda: len(arrivals) == 4)
            go.set()
        return [each.exception() and str(each.exception()) for each in callers], len(reads)

    monkeypatch.setattr("db.site.MAX_AGE_SECONDS", 3600)
    return read_together


def test_callers_wait_for_a_slow_read(read_together):
    """A burst of requests slows the read, however healthy the database is."""
    assert read_together(lambda: time.sleep(1.5)) == ([None] * 4, 1)


def test_callers_share_its_failure_and_do_not_each_try_in_turn(read_together):
    def fail():
        raise DatabaseError("no answer")

    assert read_together(fail) == (["no answer"] * 4, 1)


def test_callers_read_again_if_only_the_first_ones_time_was_up(read_together, clock):
    errors, reads = read_together(lambda: clock(200))
    assert (errors, reads) == (["the request's deadline has passed", None, None, None], 2)


@pytest.mark.parametrize(
    ("path", "caller", "status"),
    [
        (messages_path(1), "alice", 503),
        (messages_path(1), "token alice chat:own", 503),
        (f"/de{messages_path(1)}", "alice", 503),
        ("/flowdrop-history/", "alice", 200),
    ],
    ids=["cookie", "token", "language prefix", "history has longer"],
)
def test_the_read_counts_against_the_requests_deadline(
    site, make_client, clock, monkeypatch, path, caller, status
):
    def slow(work):
        return lambda *arguments, **options: clock(2.5) or work(*arguments, **options)

    site.set_languages("de")
    client = make_client(history_pages=True)
    monkeypatch.setattr("db.site.MAX_AGE_SECONDS", 3600)
    monkeypatch.setattr("db.site.read_layout", slow(read_layout))
    monkeypatch.setattr(Lookups, "_find", slow(Lookups._find))
    assert client.request(path, caller).status_code == status


@pytest.mark.parametrize("caller", ["alice", "token alice chat:own"], ids=["cookie", "token"])
@pytest.mark.parametrize("path", ["/flowdrop-history/", "/de/flowdrop-history/"])
def test_history_outlasts_a_read_that_is_too_slow_for_a_poll(
    site, make_client, clock, monkeypatch, path, caller
):
    site.set_languages("de")
    client = make_client(history_pages=True)
    monkeypatch.setattr("db.site.MAX_AGE_SECONDS", 3600)
    monkeypatch.setattr("db.site.read_layout", lambda *given: clock(5) or read_layout(*given))
    assert client.request(path, caller).status_code == 200
