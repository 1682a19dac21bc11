"""Failovers, connection limits and proxies in front of the database."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from db.connection.url import parse_url
from tests.support.drupal import ALICE, Drupal, headers, messages_path
from tests.support.flowise import KEYS, Api
from tests.support.mysqld import find_server, private_server
from tests.support.processes import ForkedSidecar, eventually
from tests.support.relay import Relay, replace_query


def through(relay, url):
    return parse_url(url).set(port=relay.port).render_as_string(False)


def test_a_failover_that_leaves_the_old_primary_up(
    own_server, own_site, make_client, cleanup, clock
):
    new = cleanup.enter_context(private_server(find_server()))
    copy = cleanup.enter_context(closing(Drupal(new.url, name=own_site.name)))
    relay = cleanup.enter_context(Relay(own_server.port))
    url = through(relay, own_site.url)
    client = make_client(database_url=url, write_database_url=url, api_keys=KEYS)
    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(client.status, [1] * 40)) == {200}
    assert Api(client).delete("sessionId=none") == 0

    own_site.sql("SET GLOBAL read_only = 1")
    cleanup.callback(own_site.sql, "SET GLOBAL read_only = 0")
    relay.target = new.port
    copy.log_out(ALICE)
    assert Api(client).delete("", "bob") == 4
    assert copy.value("SELECT COUNT(*) FROM flowdrop_session_message WHERE session_id = 4") == 0
    clock(4)
    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(client.status, [1] * 40)) == {403}


@pytest.mark.sql
def test_a_replica_is_not_reconnected_to(own_server, own_site, make_client, cleanup, monkeypatch):
    monkeypatch.setattr("db.connection.pool.READ_ONLY_CHECK_SECONDS", 0)
    own_site.sql("SET GLOBAL read_only = 1")
    cleanup.callback(own_site.sql, "SET GLOBAL read_only = 0")
    relay = cleanup.enter_context(Relay(own_server.port))
    client = make_client(database_url=through(relay, own_site.url))
    assert {client.status(1) for _ in range(10)} == {200}
    assert relay.connections == 1


@pytest.mark.sql
def test_a_proxy_that_answers_select_version_itself(own_server, own_site, make_client, cleanup):
    other = b"SELECT '8.0.36'" if "MariaDB" in own_server.version else b"SELECT '10.11.6-MariaDB'"
    relay = cleanup.enter_context(Relay(own_server.port, replace_query(b"VERSION()", other)))
    url = through(relay, own_site.url)
    client = make_client(database_url=url, write_database_url=url, api_keys=KEYS)
    assert (client.status(1), Api(client).delete("", "bob")) == (200, 4)


@pytest.mark.sql
def test_a_row_that_cannot_be_sent(own_server, own_site, cleanup, tmp_path):
    own_site.add_message(2, 1, content="x" * 2_000_000, timestamp=1)
    refusal = b"SIGNAL SQLSTATE '08S01' SET MYSQL_ERRNO = 1153"
    relay = cleanup.enter_context(Relay(own_server.port, replace_query(b"AS f_content", refusal)))
    url = through(relay, own_site.url)
    sidecar = cleanup.enter_context(ForkedSidecar(tmp_path, database_url=url, api_keys=KEYS))
    for suffix in ("", "/stream"):
        reply = sidecar.fetch(messages_path(2) + suffix, headers("alice"))
        assert (reply.status, reply.json["code"]) == (500, "PAGE_TOO_LARGE")
    reply = sidecar.fetch("/api/v1/chatmessage/support_bot", {"Authorization": "Bearer alice"})
    assert "max_allowed_packet" in reply.json["message"]
    assert sidecar.events[-1]["status"] == 500


@pytest.mark.sql
def test_a_burst_queues_on_the_connections_that_an_account_may_have(own_site, tmp_path, run):
    url = own_site.account("SELECT ON *")
    user = parse_url(url).username
    own_site.sql(f"ALTER USER {user} WITH MAX_USER_CONNECTIONS 2")
    assert (
        "up to 10 connections, and max_user_connections is 2" in run("doctor", database_url=url)[1]
    )

    def request(turn):
        if turn % 20 == 0:
            return sidecar.fetch("/api/v1/chatmessage/support_bot", {"Authorization": "Bearer bob"})
        return sidecar.fetch(messages_path(3), headers(("alice", "rita", "boss")[turn % 3]))

    with (
        ForkedSidecar(tmp_path, database_url=url, api_keys=KEYS) as sidecar,
        ThreadPoolExecutor(30) as pool,
    ):
        assert {reply.status for reply in pool.map(request, range(200))} == {200}
        connected = f"SELECT id FROM information_schema.processlist WHERE user = '{user}'"
        eventually(lambda: not own_site.sql(connected))
