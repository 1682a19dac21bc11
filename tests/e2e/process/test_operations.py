import os
import re
import signal
import socket
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.client import bearer
from tests.support.drupal import CALLERS, headers, message, messages_path
from tests.support.flowise import KEYS
from tests.support.processes import COMMAND, eventually, memory_mb

PATH = messages_path(1)
reads_proc = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


@reads_proc
def test_metrics_span_workers(serve):
    sidecar = serve(command=(COMMAND, "serve", "--workers=2"))
    for _ in range(2):
        for _ in range(10):
            assert sidecar.fetch(PATH, headers("alice")).status == 200
        old = set(sidecar.workers)
        sidecar.popen.send_signal(signal.SIGHUP)  # New workers take over.
        eventually(lambda old=old: not old & set(sidecar.workers))
    counted = 'flowdrop_request_seconds_count{route="playground.page",status="200"} 20.0'
    assert counted in sidecar.fetch("/metrics").body.decode()


def test_logs_are_json_with_a_request_id_and_no_secrets(serve):
    sidecar = serve()
    cookie = CALLERS["alice"]["Cookie"][-20:]
    token = CALLERS["token revoked"]["Authorization"][-20:]
    given = sidecar.fetch(PATH, headers("alice") | {"X-Request-ID": "from-the-proxy"})
    made = sidecar.fetch(f"/{cookie}?t={token}", headers("token revoked") | {"X-Request-ID": "a b"})
    sidecar.fetch(PATH, headers("token revoked"))
    with socket.create_connection(("127.0.0.1", sidecar.port)) as raw:
        raw.sendall(f"GET / HTTP/1.1\r\nCookie {cookie}\r\n\r\n".encode())
        assert b" 400 " in raw.recv(100)
    assert sidecar.stop() == 0

    statuses = {event.get("request_id"): event.get("status") for event in sidecar.events}
    assert given.headers["X-Request-ID"] == "from-the-proxy"
    assert re.fullmatch("[0-9a-f]{32}", made.headers["X-Request-ID"])
    assert (statuses["from-the-proxy"], statuses[made.headers["X-Request-ID"]]) == (200, 404)
    for secret in (cookie, token, "s3cret", "order 4711"):
        assert secret not in sidecar.log


def test_no_header_steers_a_published_path_to_the_metrics(serve):
    reply = serve().fetch("/api/v1/chatmessage/metrics", {"SCRIPT_NAME": "/api/v1/chatmessage"})
    assert reply.status == 401


def test_oversized_requests_are_refused(serve):
    sidecar = serve()
    assert sidecar.fetch(f"{PATH}?since={'1' * 5000}").status == 414
    assert sidecar.fetch(PATH, {"Cookie": "a" * 17_000}).status == 431


@pytest.mark.server
def test_shutdown_finishes_the_requests_under_way(site, serve):
    """An export, since a poll waits only 2 s for a locked table."""
    sidecar = serve(api_keys=KEYS)
    site.sql("LOCK TABLES flowdrop_session_message WRITE")
    with ThreadPoolExecutor() as pool:
        reply = pool.submit(sidecar.fetch, "/api/v1/chatmessage/support_bot", bearer("alice"))
        eventually(site.waits_for_a_table)
        sidecar.popen.terminate()
        eventually(lambda: "Handling signal" in sidecar.log)
        site.sql("UNLOCK TABLES")
        assert reply.result().status == 200
    assert sidecar.popen.wait(30) == 0


def test_ctrl_c_ends_it_without_a_traceback(serve):
    sidecar = serve()
    os.killpg(sidecar.popen.pid, signal.SIGINT)  # As a terminal does.
    assert sidecar.popen.wait(30) == 0
    assert "Traceback" not in sidecar.log


@reads_proc
def test_a_page_of_huge_artifacts_does_not_fill_the_worker(site, serve):
    for number in range(1, 11):
        site.add_messages([message(2, number, {"toolArtifacts": ["x" * 5_000_000]})])
    sidecar = serve()
    sidecar.fetch(PATH, headers("alice"))
    before = memory_mb(*sidecar.workers, "VmHWM")
    assert sidecar.fetch(messages_path(2), headers("alice")).json["code"] == "PAGE_TOO_LARGE"
    assert memory_mb(*sidecar.workers, "VmHWM") - before < 10
    rows = sidecar.fetch(f"{messages_path(2)}?limit=3", headers("alice")).json["data"]
    assert [len(row["toolArtifacts"][0]) for row in rows] == [5_000_000] * 3
