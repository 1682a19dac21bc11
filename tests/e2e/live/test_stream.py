import time
from http.client import IncompleteRead

import jwt
import pytest

from tests.support.client import bearer, numbers
from tests.support.drupal import ALICE, headers, message, messages_path
from tests.support.events import listeners
from tests.support.processes import BIN, ForkedSidecar, eventually


@pytest.mark.parametrize("group", ["", "/playground"])
@pytest.mark.sql
def test_the_backlog_comes_first_then_rows_and_statuses(site, sidecar, listen, client, group):
    stream = listen(sidecar, 3, group=group)
    sent = stream.response.headers
    assert (sent["Content-Type"], sent["X-Accel-Buffering"]) == ("text/event-stream", "no")
    backlog = [stream.event() for _ in range(3)]
    assert [event_id for event_id, _ in backlog] == ["50", "100", "120"]
    assert [row for _, page in backlog for row in page["data"]] == client.page(3, "limit=500")[
        "data"
    ]

    site.set_status(3, "running")
    assert stream.event() == ("120", client.page(3, "since=120"))
    text = "one\n\ndata: two\r\nid: 999\rretry: 1\u2028"
    site.add_message(3, 125, content=text)
    event_id, page = stream.event()
    assert (event_id, [row["content"] for row in page["data"]]) == ("125", [text])


@pytest.mark.parametrize(
    ("last_id", "query", "first"),
    [("118", "since=5", 119), ("0", "since=5", 1), ("junk", "since=5", 6), ("", "since=-1", 1)],
)
def test_where_it_starts(sidecar, listen, last_id, query, first):
    stream = listen(sidecar, 3, query, extra={"Last-Event-ID": last_id})
    assert numbers(stream.event()[1])[0] == first


def test_an_empty_session_gets_its_status_and_then_even_an_unnumbered_row(site, sidecar, listen):
    stream = listen(sidecar, 2)
    event_id, page = stream.event()
    assert (event_id, page["data"], page["sessionStatus"]) == (None, [], "idle")
    for number in (None, 1):
        site.add_message(2, number)
        event_id, page = stream.event()
        assert numbers(page) == [int(event_id)] == [number or 0]


def test_large_rows_go_out_in_smaller_events(site, serve, listen):
    sizes = [400_000] * 5 + [3_000_000] + [10] * 20
    for number, size in enumerate(sizes, 1):
        site.add_message(2, number, content="x" * size)
    stream = listen(serve(max_page_mb=1), 2)
    pages = []
    while sum(map(len, pages)) < len(sizes):
        pages.append([len(row["content"]) for row in stream.event()[1]["data"]])
    assert [size for page in pages for size in page] == sizes
    assert all(len(page) == 1 or sum(page) <= 2**20 for page in pages)


@pytest.mark.sql
def test_a_row_with_an_old_id_is_found(site, serve_with_constants, listen):
    sidecar = serve_with_constants("app.live.watcher._SWEEP_SECONDS = (1,)")
    site.add_message(4, 5, id=100_000)
    stream = listen(sidecar, 3, "since=120")
    stream.event()
    time.sleep(0.5)
    site.add_message(3, 121, id=500)
    assert stream.event()[0] == "121"


@pytest.mark.parametrize(
    ("change", "refusal"),
    [
        (f"DELETE FROM sessions WHERE uid = {ALICE}", 403),
        (f"UPDATE users_field_data SET status = 0 WHERE uid = {ALICE}", 403),
        ("UPDATE flowdrop_session SET uid = 3", 403),
    ],
)
def test_nothing_is_delivered_after_access_is_lost(site, sidecar, listen, change, refusal):
    stream = listen(sidecar, 2)
    stream.event()
    site.sql(change)
    site.add_message(2, 1)
    assert stream.event() is None
    assert listen(sidecar, 2).status == refusal


def test_nothing_is_delivered_after_a_token_expires(site, serve, listen, tmp_path):
    (tmp_path / "secret").write_bytes(b"s" * 32)
    sidecar = serve(jwt_key=tmp_path / "secret")
    assert listen(sidecar, 2).event()  # A worker's first request is its slowest.
    end = time.time() + 4
    token = bearer(jwt.encode({"drupal": {"uid": "2"}, "exp": end - 300}, b"s" * 32))
    stream = listen(sidecar, 2, caller=token)
    assert stream.event()
    time.sleep(max(0, end - time.time()))
    site.add_message(2, 1)
    assert stream.event() is None
    assert listen(sidecar, 2, caller=token).status == 401


def test_a_deleted_session_ends_its_streams(site, sidecar, listen):
    stream = listen(sidecar, 2)
    stream.event()
    site.sql("DELETE FROM flowdrop_session WHERE id = 2")
    assert stream.event() is None
    assert listen(sidecar, 2).status == 404


def test_temporary_failures_only_ask_for_a_retry(site, serve, listen, tmp_path):
    assert listen(serve(database_url=f"sqlite:///{tmp_path}/missing/db"), 2).only_retries()
    site.set_maintenance()
    assert listen(serve(), 2).only_retries()


def test_listeners_are_capped_and_a_hang_up_frees_its_place(serve, listen):
    sidecar = serve(max_listeners=3, max_user_listeners=2)
    first, _ = listen(sidecar, 1), listen(sidecar, 2)
    assert listen(sidecar, 2).status == 429
    assert listen(sidecar, 4, caller="bob").event()
    assert listen(sidecar, 4, caller="bob").only_retries()
    with first:
        assert listeners(sidecar) == 3
    eventually(lambda: listeners(sidecar) == 2)
    assert listen(sidecar, 2).event()


def test_head_holds_no_place(sidecar):
    assert sidecar.fetch(f"{messages_path(2)}/stream", headers("alice"), "HEAD").status == 200
    eventually(lambda: listeners(sidecar) == 0)


def test_heartbeats_and_the_end_of_a_streams_life(serve_with_constants, listen):
    sidecar = serve_with_constants(
        "app.live.stream.HEARTBEAT_SECONDS = 0.1", "app.live.stream.LIFETIME_SECONDS = (3, 4)"
    )
    blocks = list(iter(listen(sidecar, 2).block, None))
    assert [list(block) for block in blocks[:4]] == [["retry"], ["data"], [""], [""]]


def test_a_reader_that_falls_behind_is_dropped(site, serve_with_constants, listen):
    for number in range(1, 13):
        site.add_message(2, number, content="x" * 1_000_000)
    sidecar = serve_with_constants("app.http.streaming.STALL_SECONDS = 1")
    stream = listen(sidecar, 2)
    eventually(lambda: listeners(sidecar) == 0)
    with pytest.raises(IncompleteRead):
        stream.response.read()


def test_shutdown_ends_streams(sidecar, serve, listen):
    plain_gunicorn = (BIN / "gunicorn", "--no-control-socket", "-kgevent", "wsgi:app")
    for server in (sidecar, serve(command=plain_gunicorn)):
        stream = listen(server, 2)
        stream.event()
        server.popen.terminate()
        assert stream.block() is None  # A kill after the grace period would raise instead.
        assert server.popen.wait(20) == 0


@pytest.mark.parametrize("suffix", ["/stream", "?since=9&wait=5"])
def test_a_worker_that_cannot_hold_connections_refuses(client, suffix):
    response = client.request(messages_path(1) + suffix)
    assert (response.status_code, response.json["code"]) == (501, "LIVE_UNSUPPORTED")


@pytest.mark.sql
def test_the_watchers_work_does_not_grow_with_listeners(own_site, tmp_path, listen, cleanup):
    site = own_site
    site.add_index()
    for number in range(10, 70):
        site.add_session(number)
    site.add_messages([message(session, n) for session in range(10, 70) for n in range(1, 201)])

    def work():
        """Statements and rows read, each per tick at the most ticks that the time allows."""
        counters = (
            "SHOW GLOBAL STATUS WHERE variable_name RLIKE '^(Questions|Handler_read_(next|prev))$'"
        )
        started, before = time.monotonic(), dict(site.sql(counters))
        time.sleep(2)
        spent = {name: int(value) - int(before[name]) for name, value in site.sql(counters)}
        ticks = (time.monotonic() - started) * 10
        return spent.pop("Questions") / ticks, sum(spent.values()) / ticks

    with ForkedSidecar(tmp_path, database_url=site.url, pool_size=1) as sidecar:
        streams = [listen(sidecar, session, "since=200") for session in range(10, 70)]
        assert all(stream.event() for stream in streams)
        statements, rows = work()
        assert 0.2 < statements <= 4
        assert rows < 200
        cleanup.close()
        eventually(lambda: listeners(sidecar) == 0)
        eventually(lambda: work()[0] < 0.1)
