"""Requests that share one statement."""

import gc
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

import pytest
from sqlalchemy.exc import OperationalError

from app.factory import open_site
from app.fairness import paced_map
from db.connection import batching
from db.drupal.config import SiteConfig
from tests.support.client import PROXIED
from tests.support.drupal import ALICE, BOB, messages_path
from tests.support.processes import eventually
from tests.support.replay import Replay

RUN = "/api/flowdrop/pipeline/1"
CAN_FALL_BACK = {"X-FlowDrop-Can-Fall-Back": "1"}
POLL = f"{messages_path(3)}?since=120"


@pytest.fixture
def site_settings(site_settings, monkeypatch):
    """Runs are looked up only where Drupal has an address. Polls need no confirmation here."""
    monkeypatch.setattr("app.factory.Confirmations", lambda *_: None)
    with Replay(lambda *_: 200) as drupal:
        yield site_settings | {"history_pages": True, "drupal_url": drupal.url}


@pytest.fixture
def batches(monkeypatch):
    """The batches of look-ups. One that gathers does so until it is told to go."""
    made = []

    class Recorded(batching._Batch):
        def __init__(self):
            super().__init__()
            made.append(self.items)

    monkeypatch.setattr(batching, "GATHER_SECONDS", 60)
    monkeypatch.setattr(batching, "_Batch", Recorded)
    monkeypatch.setattr("app.messages.decorators.POLL_DEADLINE_SECONDS", 60)
    return made


@pytest.fixture
def idle(client, batches, cleanup):
    """Sends an idle tab's request in the background, and returns once it waits."""
    pool = cleanup.enter_context(ThreadPoolExecutor(8))

    def idle(path, caller="alice"):
        joined = sum(map(len, batches))
        headers = CAN_FALL_BACK | {"If-None-Match": '"old"'}
        sent = pool.submit(client.request, path, caller, extra=headers, multithread=True)
        eventually(lambda: sum(map(len, batches)) > joined)
        return sent

    return idle


@pytest.mark.parametrize("has_index", [True, False])
@pytest.mark.sql
def test_idle_tabs_wait_for_each_other_and_are_checked_afresh(
    site, client, batches, idle, has_index
):
    if has_index:
        site.add_index()
    bobs = f"{messages_path(4)}?since=4"
    assert [client.request(POLL).status_code, client.request(bobs, "bob").status_code] == [200, 200]
    waiting = [idle(POLL), idle(bobs, "bob"), idle(bobs)]
    site.log_out(BOB)
    site.add_message(3, 121)
    assert client.request(bobs, "rita").status_code == 200  # It takes the others along.
    assert len(batches[-1]) == 4
    poll, logged_out, foreign = (each.result() for each in waiting)
    assert [row["sequenceNumber"] for row in poll.json["data"]] == [121]
    assert (logged_out.status_code, foreign.status_code) == (403, 403)


@pytest.mark.sql
def test_idle_tabs_share_a_statement_for_their_runs(site, client, batches, idle):
    alices, bobs = idle(RUN), idle(RUN, "bob")
    site.log_out(BOB)
    assert client.request(RUN, "rita", extra=CAN_FALL_BACK).status_code == 200
    assert len(batches[-1]) == 3
    assert ("ETag" in alices.result().headers, bobs.result().status_code) == (True, 424)


@pytest.mark.parametrize(
    ("query", "multithread"), [("latest=true", True), ("before=9", True), ("since=120", False)]
)
def test_other_conditional_requests_go_at_once(client, batches, query, multithread):
    path, known = f"{messages_path(3)}?{query}", {"If-None-Match": '"old"'}
    with ThreadPoolExecutor(1) as pool:
        sent = pool.submit(client.request, path, extra=known, multithread=multithread)
        assert sent.result(30).status_code == 200


@pytest.mark.server
@pytest.mark.parametrize(
    ("table", "column", "row"),
    [
        ("flowdrop_session", "workflow_id", "id = 3"),
        ("flowdrop_session", "status", "id = 3"),
        ("flowdrop_session", "name", "id = 3"),
        ("flowdrop_pipeline", "status", "id = 1"),
        ("users_field_data", "timezone", f"uid = {ALICE}"),
        ("users_field_data", "name", f"uid = {ALICE}"),
        ("ban_ip", "ip", "TRUE"),
    ],
)
def test_damaged_text_fails_nobody(site, client, idle, table, column, row):
    site.ban("192.0.2.1")
    site.sql(f"ALTER TABLE {table} MODIFY {column} VARCHAR(100) CHARACTER SET utf8mb4")
    with suppress(OperationalError):  # MySQL refuses to store it.
        site.sql(f"UPDATE {table} SET {column} = _utf8mb4 X'eda080' WHERE {row}")
    poll, run = idle(POLL), idle(RUN)
    assert client.page(4, "since=4", "bob")["data"] == []
    client.request(RUN, "bob", extra=CAN_FALL_BACK)
    assert (poll.result().status_code, run.result().status_code in (200, 424)) == (200, True)
    for path in ("/", "/turns", "/usage", "/people", "/download", "/?q=a"):
        assert client.request(f"/flowdrop-history{path}", "rita").status_code == 200, path


@pytest.mark.server
def test_a_locked_table_of_runs_fails_no_poll(site, client, batches, idle):
    client.page(3, "since=120")
    with site.engine.connect() as drupal:
        drupal.exec_driver_sql("LOCK TABLES flowdrop_pipeline WRITE")
        run = idle(RUN)
        assert (client.page(3, "since=120")["data"], len(batches[-1])) == ([], 1)
        assert client.request(RUN, extra=PROXIED).status_code == 424
    assert run.result().status_code == 503


@pytest.mark.server
def test_a_locked_table_of_runs_leaves_a_connection_for_empty_polls(site, make_client, monkeypatch):
    monkeypatch.setattr("app.factory.open_site", partial(open_site, timeout=60))
    monkeypatch.setattr("app.messages.decorators.POLL_DEADLINE_SECONDS", 60)
    site.add_index()
    client, callers = make_client(), ("alice", "rita", "boss", "admin")
    client.page(3, "since=120")
    with ThreadPoolExecutor(12) as pool, site.engine.connect() as drupal:
        drupal.exec_driver_sql("LOCK TABLES flowdrop_pipeline WRITE")
        for count in (1, 2):
            pool.submit(client.request, RUN, extra=PROXIED)
            eventually(lambda count=count: site.waits_for_a_table() == count)
        with_rows = [pool.submit(client.status, 3, caller) for caller in callers * 2]
        eventually(lambda: site.waits_for_a_table() >= 7)
        assert (client.page(3, "since=120")["data"], site.waits_for_a_table()) == ([], 7)
    assert {each.result() for each in with_rows} == {200}


def test_one_users_large_page_does_not_hold_up_anothers(site, client, monkeypatch):
    site.add_message(2, 1, content="x" * 300_000)
    started, may_go_on = threading.Event(), threading.Event()

    def slow_the_first(*arguments):
        if not started.is_set():
            started.set()
            may_go_on.wait(30)
        return paced_map(*arguments)

    monkeypatch.setattr("app.messages.reader.paced_map", slow_the_first)
    with ThreadPoolExecutor() as pool:
        first = pool.submit(client.status, 2, "alice")
        assert started.wait(30)
        outcome = client.status(2, "boss"), first.done()
        may_go_on.set()
    assert outcome == (200, False)


def test_old_config_is_not_kept_alive(site, client, clock):
    def configs():
        gc.collect()
        return sum(isinstance(each, SiteConfig) for each in gc.get_objects())

    client.page(1)
    before = configs()
    for number in range(5):
        site.ban(f"192.0.2.{number}")
        clock(5)
        client.page(1)
    assert configs() <= before
