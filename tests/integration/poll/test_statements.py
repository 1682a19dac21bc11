"""What a poll costs the database, by the server's own counters."""

import pytest

from db.flowdrop.sessions import SessionPrefetch
from db.lookups import Lookups
from tests.support.drupal import message, messages_path, session_uuid

pytestmark = pytest.mark.server

ROWS = 3000


@pytest.fixture
def cost(client, monkeypatch):
    monkeypatch.setattr("db.site.MAX_AGE_SECONDS", 3600)
    monkeypatch.setattr("db.connection.pool.READ_ONLY_CHECK_SECONDS", 3600)

    def cost(counter, session, query, caller="alice"):
        client.page(session, query, caller)
        first, second = client.server_counter(counter), client.server_counter(counter)
        client.page(session, query, caller)
        return client.server_counter(counter) - second - (second - first)

    return cost


@pytest.fixture
def long_session(site):
    site.add_messages([message(2, number) for number in range(1, ROWS + 1)])
    site.sql("ANALYZE TABLE flowdrop_session_message")
    return 2


@pytest.mark.parametrize("caller", ["alice", "token alice chat:own"])
def test_an_empty_poll_is_one_statement(cost, caller):
    assert cost("Questions", 3, "since=120", caller) == 1


@pytest.mark.parametrize("query", ["", "latest=true", "before=119", "since=1"])
def test_statements_do_not_grow_with_the_page(cost, query):
    counts = {cost("Questions", 3, f"{query}&limit={limit}") for limit in (1, 10, 100)}
    assert len(counts) == 1
    assert counts == {2}


@pytest.mark.parametrize(
    "query", ["", f"since={ROWS}", "since=1500", "latest=true", "before=1500", "since=9&before=12"]
)
def test_with_the_index_no_page_scans_the_session(site, long_session, cost, query):
    site.add_index()
    assert cost("Handler_read%", long_session, f"{query}&limit=5") < 100


def test_without_the_index_a_long_session_is_scanned_in_a_statement_of_its_own(
    client, long_session, cost
):
    assert cost("Questions", long_session, f"since={ROWS}") == 2
    store, before = client.store, client.server_counter("Handler_read_next")
    uuid, prefetch = session_uuid(long_session), SessionPrefetch.NEWEST
    _, session = Lookups().user_and_session(store, None, uuid, prefetch, can_wait=False)
    assert not session.knows_newest
    assert client.server_counter("Handler_read_next") - before < ROWS / 2


def test_a_status_reads_no_long_column(site, client):
    uuid = site.add_message(2, 1, content="x" * 100_000, metadata={"a": "x" * 100_000})
    client.page(1)
    before = client.server_counter("Bytes_sent")
    assert client.request(f"{messages_path(2)}/{uuid}/status").json["data"]["id"] == uuid
    assert client.server_counter("Bytes_sent") - before < 10_000
