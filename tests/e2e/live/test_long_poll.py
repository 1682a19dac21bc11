import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.client import numbers
from tests.support.drupal import ALICE, headers, messages_path
from tests.support.events import listeners
from tests.support.processes import eventually


def poll(sidecar, query, caller="alice", **extra):
    return sidecar.fetch(f"{messages_path(3, '')}?{query}", headers(caller) | extra)


@pytest.fixture
def held(sidecar):
    with ThreadPoolExecutor() as pool:
        reply = pool.submit(poll, sidecar, "since=120&wait=30")
        eventually(lambda: listeners(sidecar) == 1)
        yield lambda: reply.result(15)


def test_a_row_ends_the_wait(site, held):
    site.add_message(3, 121)
    assert numbers(held().json) == [121]


def test_a_new_status_ends_the_wait(site, held):
    site.set_status(3, "running")
    assert (held().json["data"], held().json["sessionStatus"]) == ([], "running")


def test_a_logout_during_the_wait_is_seen(site, held):
    site.log_out(ALICE)
    site.add_message(3, 121)
    assert held().status == 403


def test_shutdown_answers_at_once(sidecar, held):
    sidecar.popen.terminate()
    assert held().json["data"] == []


def test_when_the_time_is_up_the_answer_is_the_plain_one(sidecar):
    plain = poll(sidecar, "since=120")
    started = time.monotonic()
    assert poll(sidecar, "since=120&wait=5").body == plain.body  # Longer than a poll's deadline.
    known = {"If-None-Match": plain.headers["ETag"]}
    assert poll(sidecar, "since=120&wait=0.5", **known).status == 304
    assert time.monotonic() - started >= 5.5
    assert listeners(sidecar) == 0


def test_only_an_empty_and_current_tail_is_held(site, serve, listen):
    sidecar = serve(max_user_listeners=1)
    listen(sidecar, 2)
    # With alice's one place taken, a poll that would be held gets 429.
    assert poll(sidecar, "since=120&wait=30").json["code"] == "TOO_MANY_LISTENERS"
    for query in ("since=119", "before=1", "since=120&before=130", "since=120&latest=1", ""):
        assert poll(sidecar, f"{query}&wait=30").status == 200
    known = {"If-None-Match": poll(sidecar, "since=120").headers["ETag"]}
    site.set_status(3, "failed")
    assert poll(sidecar, "since=120&wait=30", **known).json["sessionStatus"] == "failed"


def test_a_full_worker_says_when_to_come_back(serve, listen):
    sidecar = serve(max_listeners=1)
    listen(sidecar, 2)
    reply = poll(sidecar, "since=120&wait=30", "rita")
    assert (reply.status, reply.json["code"], reply.headers["Retry-After"]) == (503, "BUSY", "3")
