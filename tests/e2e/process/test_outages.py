"""A database that is dead, frozen or exhausted gives 503 in time, and the service heals."""

import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.drupal import headers, messages_path
from tests.support.processes import COMMAND, ForkedSidecar, Sidecar, eventually

PROXY_TIMEOUT_SECONDS = 6


@pytest.fixture
def sidecar(own_site, tmp_path):
    with ForkedSidecar(tmp_path, database_url=own_site.url, pool_size=4) as sidecar:
        yield sidecar


def poll(sidecar):
    return sidecar.fetch(messages_path(1), headers("alice"))


def poll_at_once(sidecar, count=30):
    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(poll, [sidecar] * count))


def assert_unavailable(sidecar):
    started = time.monotonic()
    replies = poll_at_once(sidecar)
    assert time.monotonic() - started < PROXY_TIMEOUT_SECONDS
    seen = {(r.status, r.json.get("code"), r.headers["Retry-After"]) for r in replies}
    assert seen == {(503, "UNAVAILABLE", "3")}
    assert sidecar.fetch("/healthz").status == 200


def assert_healed(sidecar):
    eventually(lambda: sidecar.fetch("/readyz").status == 200)
    assert {reply.status for reply in poll_at_once(sidecar)} == {200}


def connection_ids(site):
    others = "db = DATABASE() AND id <> CONNECTION_ID()"
    return [
        row[0] for row in site.sql(f"SELECT id FROM information_schema.processlist WHERE {others}")
    ]


def test_dead(own_server, sidecar):
    assert_healed(sidecar)
    own_server.kill()
    assert_unavailable(sidecar)
    assert sidecar.fetch("/readyz").status == 503
    own_server.start()
    assert_healed(sidecar)


def test_started_before_the_database(own_server, own_site, tmp_path):
    own_server.stop()
    with Sidecar(tmp_path, (COMMAND, "serve"), database_url=own_site.url) as sidecar:
        assert_unavailable(sidecar)
        own_server.start()
        assert_healed(sidecar)


def test_frozen(own_server, sidecar):
    assert_healed(sidecar)
    own_server.popen.send_signal(signal.SIGSTOP)
    try:
        for _ in range(3):  # On open connections, on new ones, and once the config has expired.
            assert_unavailable(sidecar)
    finally:
        own_server.popen.send_signal(signal.SIGCONT)
    assert_healed(sidecar)


@pytest.mark.sql
def test_locked_tables_exhaust_the_pool_but_do_not_grow_it(own_site, sidecar):
    assert_healed(sidecar)
    own_site.sql("LOCK TABLES flowdrop_session WRITE")
    try:
        assert_unavailable(sidecar)
        assert len(connection_ids(own_site)) <= 4
    finally:
        own_site.sql("UNLOCK TABLES")
    assert_healed(sidecar)


def test_requests_in_line_for_a_locked_table_share_one_deadline(own_site, sidecar):
    assert_healed(sidecar)
    own_site.sql("LOCK TABLES flowdrop_session_message WRITE")
    try:
        replies = poll_at_once(sidecar, 240)
    finally:
        own_site.sql("UNLOCK TABLES")
    assert {(reply.status, reply.json["code"]) for reply in replies} == {(503, "UNAVAILABLE")}
    slowest = max(event["ms"] for event in sidecar.events if event["event"] == "request")
    assert slowest < PROXY_TIMEOUT_SECONDS * 1000
    assert_healed(sidecar)


@pytest.mark.sql
def test_no_connections_left_on_the_server(own_site, tmp_path, cleanup):
    url = own_site.account("SELECT ON *")
    before = own_site.value("SELECT @@max_connections")
    with ForkedSidecar(tmp_path, database_url=url) as sidecar:
        for _ in range(10):
            cleanup.enter_context(own_site.engine.connect())
        own_site.sql("SET GLOBAL max_connections = 10")
        try:
            assert_unavailable(sidecar)
        finally:
            own_site.sql(f"SET GLOBAL max_connections = {before}")
            cleanup.close()
        assert_healed(sidecar)


@pytest.mark.sql
def test_connections_closed_while_idle_cost_no_request(own_site, sidecar):
    own_site.sql("SET GLOBAL wait_timeout = 1")
    try:
        assert_healed(sidecar)
        eventually(lambda: not connection_ids(own_site))
    finally:
        own_site.sql("SET GLOBAL wait_timeout = DEFAULT")
    assert {reply.status for reply in poll_at_once(sidecar)} == {200}
    for connection in connection_ids(own_site):
        own_site.sql(f"KILL {connection}")
    assert {reply.status for reply in poll_at_once(sidecar)} == {200}
