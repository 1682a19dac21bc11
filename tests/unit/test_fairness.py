import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from app.errors import Busy, ClientGone
from app.fairness import FairQueue, paced_map
from db.connection.batching import Batcher
from db.connection.semaphore import FairSemaphore
from tests.support.processes import eventually


def waiters(queue):
    with queue._lock:
        semaphores = (*queue._by_client.values(), *queue._by_subject.values())
    return sum(len(each._waiters) for each in semaphores)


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
    queue = FairQueue("jobs", per_client=1, total=2)
    with queue.slot("a", wait=0):
        with pytest.raises(Busy, match="Too many jobs"), queue.slot("a", wait=0):
            pass
        with queue.slot("b", wait=0):
            pass
    with queue.slot("a", wait=0), queue.slot("b", wait=0):
        pass


def test_requests_with_one_subject_go_one_at_a_time_and_leave_room_for_other_subjects():
    queue = FairQueue("jobs", per_client=2, total=2)

    def take(client, wait, subject):
        with queue.slot(client, wait, subject=subject):
            return "admitted"

    with ThreadPoolExecutor(3) as pool, queue.slot("a", 0, subject="huge"):
        later = [pool.submit(take, "b", 60, "huge") for _ in range(3)]
        eventually(lambda: waiters(queue) == 3)
        assert take("b", 0, "small") == "admitted"
    assert all(each.result() for each in later)


def test_one_clients_backlog_on_a_subject_does_not_come_before_another_client():
    queue, order = FairQueue("jobs", per_client=2, total=6), []

    def take(client):
        with queue.slot(client, 60, subject="chat"):
            order.append(client)

    with ThreadPoolExecutor(6) as pool, queue.slot("a", 0, subject="chat"):
        for _ in range(5):
            pool.submit(take, "a")
        eventually(lambda: waiters(queue) == 5)
        pool.submit(take, "b")
        eventually(lambda: waiters(queue) == 6)
    assert order.index("b") == 0


def test_a_client_who_waits_behind_their_own_requests_leaves_the_subject_free():
    queue = FairQueue("jobs", per_client=1, total=2)

    def take(client, wait):
        with queue.slot(client, wait, subject="chat"):
            return "admitted"

    with ThreadPoolExecutor(1) as pool, queue.slot("a", 0):
        pool.submit(take, "a", 60)
        eventually(lambda: waiters(queue))
        assert take("b", 0) == "admitted"


def test_waiters_count_against_the_bound_on_all_requests():
    queue = FairQueue("jobs", per_client=1, total=2, max_requests=2)

    def take(client, wait):
        with queue.slot(client, wait):
            return "admitted"

    with ThreadPoolExecutor(1) as pool, queue.slot("a", 0):
        second = pool.submit(take, "a", 60)
        eventually(lambda: queue._requests["a"] == 2)
        with pytest.raises(Busy):
            take("b", 0)
    assert second.result() == take("b", 0) == "admitted"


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


def test_a_waiter_whose_client_has_gone_leaves():
    queue, checks = FairQueue("jobs", per_client=1, total=1), iter([False, True, True])
    with queue.slot("a", 0), pytest.raises(ClientGone), queue.slot("a", 600, lambda: next(checks)):
        pass
    assert queue.is_empty
    with queue.slot("a", wait=0):
        assert not queue.is_empty


def test_the_limits_hold_under_real_threads(cleanup):
    queue, inside, most = FairQueue("jobs", per_client=1, total=2), [], []

    def work(number):
        for _ in range(300):
            with queue.slot(number % 3, wait=60):
                inside.append(number % 3)
                most.append((len(inside), inside.count(number % 3)))
                inside.remove(number % 3)

    cleanup.callback(sys.setswitchinterval, sys.getswitchinterval())
    sys.setswitchinterval(1e-6)
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(work, range(6)))
    assert (len(most), set(most) <= {(1, 1), (2, 1)}) == (1800, True)
