"""What a poll costs the database, by the server's own counters."""

import pytest

from tests.support.drupal import message, messages_path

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


@pytest.mark.parametrize("since", [ROWS, ROWS - 3])
def test_without_the_index_a_poll_reads_only_the_newest_rows(long_session, cost, since):
    assert cost("Handler_read%", long_session, f"since={since}") < ROWS / 5
    assert cost("Questions", long_session, f"since={since}") == 1 + (since < ROWS)


def test_without_the_index_a_tab_reads_a_twentieth_on_average(site, client, clock):
    rows = 20_000
    site.add_messages([message(2, number) for number in range(1, rows + 1)])
    read = 0
    for _ in range(150):
        before = client.server_counter("Handler_read_next")
        assert client.page(2, f"since={rows}")["data"] == []
        read += client.server_counter("Handler_read_next") - before
        clock(1.5)
    assert rows < read < 150 * rows / 20


def test_a_status_reads_no_long_column(site, client):
    uuid = site.add_message(2, 1, content="x" * 100_000, metadata={"a": "x" * 100_000})
    client.page(1)
    before = client.server_counter("Bytes_sent")
    assert client.request(f"{messages_path(2)}/{uuid}/status").json["data"]["id"] == uuid
    assert client.server_counter("Bytes_sent") - before < 10_000
