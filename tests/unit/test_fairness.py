import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from app.errors import Busy
from app.fairness import FairQueue, paced_map
from db.connection.batching import Batcher
from db.connection.deadline import Deadline, restart
from db.connection.errors import DatabaseError
from db.connection.semaphore import FairSemaphore
from tests.support.processes import eventually


def test_a_busy_caller_does_not_overtake_the_waiters():
    semaphore, order = FairSemaphore(1), []

    def take(name):
        with semaphore:
            order.append(name)

    semaphore.acquire()
    with ThreadPoolExecutor(3) as pool:
        for count in (1, 2, 3):
            pool.submit(take, count)
            eventually(lambda count=count: len(semaphore._waiters) == count)
        semaphore.release()
        take("busy")
    assert order == [1, 2, 3, "busy"]


def test_a_full_queue_refuses_only_the_client_who_filled_it():
    queue = FairQueue("jobs", per_client=1, total=2, wait=0)
    with queue.turn("a"):
        with pytest.raises(Busy, match="Too many jobs"), queue.turn("a"):
            pass
        with queue.turn("b"):
            pass
    with queue.turn("a"), queue.turn("b"):
        pass


@pytest.mark.parametrize("holder", ["finishes", "gets on and then fails", "fails"])
def test_time_in_a_line_counts_against_the_deadline_unless_the_line_moves(clock, holder):
    queue = FairQueue("jobs", per_client=1, total=2, wait=600)

    def wait():
        with Deadline(100), queue.turn("c"):
            pass

    with ThreadPoolExecutor(1) as pool, Deadline(100), queue.turn("a"):
        with suppress(TimeoutError), queue.turn("b"):
            waiting = pool.submit(wait)
            eventually(lambda: queue._total._waiters)
            clock(200)
            if "gets on" in holder:
                restart()
            if "fails" in holder:
                raise TimeoutError
        assert isinstance(waiting.exception(), DatabaseError if holder == "fails" else type(None))


def test_paced_map_keeps_the_order_and_reads_little_ahead():
    items = iter(range(1000))
    doubled = paced_map(lambda n: 2 * n, items, lambda _: 100_000)
    assert [next(doubled) for _ in range(3)] == [0, 2, 4]
    assert next(items) == 3


def test_no_item_joins_a_statement_that_was_already_sent(monkeypatch):
    monkeypatch.setattr("db.connection.batching._MAX_WAIT_SECONDS", 60)
    batcher, sent, finish = Batcher(), threading.Event(), threading.Event()

    def load(items):
        sent.set()
        finish.wait()
        return sorted(items)

    with ThreadPoolExecutor(4) as pool:
        first = pool.submit(batcher.run, "key", 0, load)
        sent.wait()
        later = [pool.submit(batcher.run, "key", item, load) for item in (1, 2, 3)]
        eventually(lambda: "key" in batcher._open and len(batcher._open["key"].items) == 3)
        finish.set()
    assert [each.result() for each in (first, *later)] == [[0], *[[1, 2, 3]] * 3]
