"""One caller's load beside another's."""

import socket
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.drupal import CALLERS, headers, message, messages_path
from tests.support.events import listeners
from tests.support.flowise import KEYS
from tests.support.processes import eventually, memory_mb


def send(sidecar, path, header, cleanup):
    """Sends a request, and returns its socket without reading."""
    connection = cleanup.enter_context(socket.create_connection(("127.0.0.1", sidecar.port), 60))
    connection.sendall(f"GET {path} HTTP/1.0\r\nHost: 127.0.0.1\r\n{header}\r\n\r\n".encode())
    return connection


def cookie(caller):
    return f"Cookie: {CALLERS[caller]['Cookie']}"


def test_look_ups_that_share_a_statement_keep_their_own_answers(site, sidecar):
    site.add_index()
    expected = {
        (caller, session): 404 if session == 9 else 200 if session in allowed else 403
        for caller, allowed in {"alice": (1, 3), "bob": (4,), "rita": (1, 3, 4)}.items()
        for session in (1, 3, 4, 9)
    }
    expected |= {("blocked", 1): 403, ("token revoked", 1): 401, ("token alice chat:own", 1): 200}

    def poll(case):
        return case, sidecar.fetch(f"{messages_path(case[1])}?since=999", headers(case[0])).status

    with ThreadPoolExecutor(30) as pool:
        assert set(pool.map(poll, list(expected) * 15)) == set(expected.items())


def test_one_update_under_many_long_polls(site, serve, cleanup):
    sidecar = serve(max_user_listeners=300, pool_size=2)
    path = f"{messages_path(3)}?since=120&wait=30"
    held = [send(sidecar, path, cookie("alice"), cleanup) for _ in range(300)]
    eventually(lambda: listeners(sidecar) == 300)
    site.set_status(3, "running")
    assert sidecar.fetch(messages_path(4), headers("bob")).status == 200
    assert {connection.recv(12)[9:] for connection in held} == {b"200"}


def test_polls_pass_streams_that_catch_up(site, serve, listen):
    site.add_messages([message(2, number) for number in range(1, 1001)])
    sidecar = serve(pool_size=1)
    streams = [listen(sidecar, 2) for _ in range(8)]
    assert {sidecar.fetch(messages_path(4), headers("bob")).status for _ in range(10)} == {200}
    for stream in streams:
        while stream.event()[0] != "1000":
            pass
    assert "watcher_failed" not in sidecar.log


def test_anonymous_listeners_count_by_address_and_leave_room_for_users(site, serve, listen):
    site.set_role("anonymous", "view any flowdrop_session")
    sidecar = serve(max_listeners=4, max_user_listeners=1)

    def anonymous(address):
        return listen(sidecar, 2, caller={"X-Forwarded-For": address})

    assert anonymous("192.0.2.1").event()
    assert anonymous("192.0.2.1").status == 429
    assert anonymous("192.0.2.2").event()
    assert anonymous("192.0.2.3").only_retries()
    assert listen(sidecar, 2).event()


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_readers_that_stall_on_a_large_page_hold_no_memory(site, serve, cleanup):
    site.add_messages([message(2, number, content="x" * 3_000_000) for number in (1, 2, 3)])
    sidecar = serve()
    sidecar.fetch(messages_path(2), headers("alice"))
    before = memory_mb(*sidecar.workers)
    for _ in range(20):
        send(sidecar, messages_path(2), cookie("alice"), cleanup)
    eventually(lambda: sidecar.log.count("playground.page") == 21)
    assert memory_mb(*sidecar.workers) - before < 60  # The pages are 180 MB.


def test_a_stalled_reader_is_dropped_and_a_slow_one_is_not(site, serve_with_constants, cleanup):
    site.add_messages([message(2, number, content="x" * 3_000_000) for number in (1, 2, 3)])
    sidecar = serve_with_constants("app.http.streaming.STALL_SECONDS = 2", api_keys=KEYS)
    stalled = send(sidecar, messages_path(2), cookie("alice"), cleanup)
    slow = send(sidecar, "/api/v1/chatmessage/support_bot", "Authorization: Bearer alice", cleanup)
    # At 300 KB/s, which is to these 2 s what 20 KB/s is to 30 s.
    for _ in range(50):
        slow.recv(30_000)
        time.sleep(0.1)
    with slow.makefile("rb") as rest, stalled.makefile("rb") as cut:
        assert rest.read().endswith(b"}]")
        assert len(cut.read()) < 9_000_000
