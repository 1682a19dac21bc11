"""Revalidating a run."""

import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from db.flowdrop.runs import MAX_JOBS
from tests.support.client import PROXIED, answerer
from tests.support.drupal import ALICE, messages_path
from tests.support.processes import eventually
from tests.support.removal import add_run_tables
from tests.support.replay import Replay

pytestmark = pytest.mark.sql

NOW = 1_800_000_000
RUN = "/api/flowdrop/pipeline/1"
CAN_FALL_BACK = {"X-FlowDrop-Can-Fall-Back": "1"}


def validator(client, caller="alice", path=RUN):
    response = client.request(path, caller, extra=CAN_FALL_BACK)
    assert answerer(response) == ("drupal" if "ETag" in response.headers else "proxy")
    return response.headers.get("ETag")


def revalidate(client, tag, caller="alice", path=RUN):
    """Returns 304, or 424 if Drupal answers in either way."""
    response = client.request(path, caller, extra=CAN_FALL_BACK | {"If-None-Match": tag})
    return 424 if answerer(response) == "drupal" else response.status_code


@pytest.fixture
def site_settings(site_settings):
    with Replay(lambda *_: 200) as drupal:
        yield site_settings | {"drupal_url": drupal.url}


@pytest.fixture(autouse=True)
def now(monkeypatch):
    now = [NOW + 0.5]
    monkeypatch.setattr("app.messages.runs.time", SimpleNamespace(time=lambda: now[0]))
    return now


@pytest.mark.parametrize("path", [RUN, f"{RUN}/status", f"{RUN}/"])
def test_any_worker_confirms_the_validator_for_its_own_caller(client, make_client, path):
    tag = validator(client, path=path)
    assert revalidate(make_client(), f"W/{tag}", path=path) == 304
    assert [revalidate(client, tag, caller, path) for caller in ("bob", "nobody")] == [424, 424]
    assert revalidate(client, "*", path=path) == 424
    assert client.request(path, extra={"If-None-Match": tag}).status_code == 404


@pytest.mark.parametrize(
    "change",
    [
        lambda site: site.sql("UPDATE flowdrop_pipeline SET status = 'running'"),
        lambda site: site.sql("UPDATE flowdrop_pipeline SET status = 'failed'"),
        lambda site: site.sql("UPDATE flowdrop_pipeline SET changed = 2"),
        lambda site: site.sql("UPDATE flowdrop_pipeline SET uuid = 'other' WHERE id = 1"),
        lambda site: site.log_out(ALICE),
        lambda site: site.block(ALICE),
        lambda site: site.give_role(ALICE, "reviewer"),
        lambda site: site.set_role("authenticated"),
        lambda site: site.set_maintenance(),
    ],
)
def test_a_change_shows_on_the_next_request(site, client, change):
    site.sql("ALTER TABLE flowdrop_pipeline ADD changed INT")
    tag = validator(client)
    assert revalidate(client, tag) == 304
    change(site)
    assert revalidate(client, tag) == 424


@pytest.mark.parametrize(
    ("status", "control", "vary"),
    [
        ("completed", "private, max-age=10", "Cookie, Authorization"),
        ("failed", "private, no-cache", None),
        ("cancelled", "private, no-cache", None),
    ],
)
def test_the_browser_may_keep_only_a_completed_run(site, client, status, control, vary):
    site.sql("UPDATE flowdrop_pipeline SET status = :status", status=status)
    sent = client.request(RUN, extra=CAN_FALL_BACK | {"If-None-Match": validator(client)}).headers
    assert (sent["Cache-Control"], sent.get("Vary")) == (control, vary)


def test_it_expires_within_a_minute_at_different_moments(client, now):
    tags = {caller: validator(client, caller) for caller in ("alice", "bob", "rita", "boss")}
    expired = {}
    for second in range(1, 61):
        now[0] += 1
        for caller, tag in tags.items():
            if caller not in expired and revalidate(client, tag, caller) == 424:
                expired[caller] = second
    assert expired.keys() == tags.keys()
    assert len(set(expired.values())) > 2


def test_no_validator_without_a_login_or_for_an_unfinished_run_on_a_site_without_jobs(
    site, client, make_client
):
    site.sql("UPDATE flowdrop_pipeline SET status = 'paused' WHERE id = 2")
    assert validator(client, "nobody") is None
    for run in ("2", "99", "01", "1x", "9" * 30):
        assert validator(client, path=f"/api/flowdrop/pipeline/{run}") is None
    assert validator(make_client(columns="pipeline.status=none")) is None
    assert validator(make_client(drupal_url="none")) is None


@pytest.mark.parametrize(
    "answer",
    [
        b"403 Forbidden\r\nContent-Type: application/json\r\n\r\n{}",
        b"302 Found\r\nLocation: /user/login\r\nX-Generator: Drupal\r\n\r\n",
        b"200 OK\r\nContent-Type: text/html\r\n\r\n\n<!DOCTYPE html><form>Log in</form>",
        b"200 OK\r\nContent-Type: text/html\r\n\r\nThe website encountered an unexpected error.",
    ],
    ids=["refusal", "redirect", "login form", "fatal error"],
)
def test_only_an_answer_with_the_run_gets_the_validator(make_client, answer):
    with Replay() as drupal:
        drupal.raw = b"HTTP/1.0 " + answer
        response = make_client(drupal_url=drupal.url).request(RUN, extra=CAN_FALL_BACK)
    assert (answerer(response), response.status_code) == ("drupal", int(answer[:3]))
    assert "ETag" not in response.headers


def test_one_users_slow_runs_and_polls_leave_drupal_slots_for_others(make_client):
    extra, thaw = PROXIED | {"X-FlowDrop-Proxy": "apache flowdrop"}, threading.Event()

    def answer(path, *_):
        if path == RUN:
            thaw.wait(30)
        return 200

    with Replay(answer) as drupal, ThreadPoolExecutor(3) as pool:
        client = make_client(drupal_url=drupal.url)
        for _ in range(3):
            pool.submit(client.request, RUN, extra=extra)
        eventually(lambda: len(drupal.paths) == 3)
        answerers = [
            answerer(client.request(path, caller, extra=extra))
            for path, caller in (
                (f"{RUN}/status", "token alice chat:own"),
                (messages_path(1), "alice"),
                (f"{RUN}/status", "bob"),
            )
        ]
        thaw.set()
    assert answerers == ["proxy", "proxy", "drupal"]


def add_jobs(site, run, ids):
    job = {"status": "pending", "changed": NOW - 3}
    site.insert("flowdrop_job", *(job | {"id": n, "uuid": f"job-{n}"} for n in ids))
    link = {"entity_id": run, "revision_id": run}
    site.insert(
        "flowdrop_pipeline__job_id", *(link | {"delta": n, "job_id_target_id": n} for n in ids)
    )


@pytest.fixture
def running(site):
    """Run 1 is running, with the jobs 1 to 3. Run 2 has job 4."""
    add_run_tables(site)
    run = {"status": "running", "changed": NOW - 5}
    site.insert("flowdrop_pipeline", *(run | {"id": n, "uuid": f"run-{n}"} for n in (1, 2)))
    add_jobs(site, 1, [1, 2, 3])
    add_jobs(site, 2, [4])


@pytest.mark.usefixtures("running")
class TestUnfinishedRun:
    def test_the_browser_must_ask_each_time(self, client, make_client):
        extra = CAN_FALL_BACK | {"If-None-Match": validator(client)}
        response = make_client().request(RUN, extra=extra)
        assert response.status_code == 304
        assert response.headers["Cache-Control"] == "private, no-cache"
        assert revalidate(client, extra["If-None-Match"], "bob") == 424

    def test_each_change_shows_on_the_next_read(self, site, client):
        tags = [validator(client)]
        for change in (
            "UPDATE flowdrop_job SET status = 'running' WHERE id = 1",
            # Two jobs swap their statuses.
            "UPDATE flowdrop_job SET status = CASE id WHEN 2 THEN 'running' ELSE 'pending' END",
            "UPDATE flowdrop_job SET status = NULL WHERE id = 2",
            "UPDATE flowdrop_job SET changed = 7 WHERE id = 3",
            "UPDATE flowdrop_pipeline__job_id SET entity_id = 1 WHERE entity_id = 2",
            "DELETE FROM flowdrop_job WHERE id = 1",
            "DELETE FROM flowdrop_pipeline__job_id WHERE delta = 3",
            "UPDATE flowdrop_pipeline SET changed = 7",
            "UPDATE flowdrop_pipeline SET status = 'paused'",
        ):
            assert revalidate(client, tags[-1]) == 304
            site.sql(change)
            assert revalidate(client, tags[-1]) == 424, change
            tags.append(validator(client))
        assert len(set(tags)) == len(tags)

    def test_only_the_runs_list_says_which_jobs_count(self, site, client):
        tag = validator(client)
        site.sql("UPDATE flowdrop_job SET status = 'failed', pipeline_id = '1' WHERE id = 4")
        assert revalidate(client, tag) == 304

    @pytest.mark.parametrize("table", ["flowdrop_pipeline", "flowdrop_job"])
    def test_no_validator_until_the_second_of_a_change_is_over(self, site, client, now, table):
        site.sql(f"UPDATE {table} SET changed = {NOW + 1} WHERE id = 1")
        for _ in ("Drupal's clock is ahead", "the same second"):
            assert validator(client) is None
            now[0] += 1
        assert revalidate(client, validator(client)) == 304

    def test_it_expires_every_ten_seconds_after_the_last_change(self, client, now):
        tag, asked_at = validator(client), []
        for second in range(1, 31):
            now[0] += 1
            if revalidate(client, tag) == 424:
                asked_at.append(second)
                tag = validator(client)
        assert asked_at == [7, 17, 27]

    def test_its_status_route_always_goes_to_drupal(self, client):
        assert validator(client, path=f"{RUN}/status") is None
        assert revalidate(client, validator(client), path=f"{RUN}/status") == 424

    @pytest.mark.parametrize("columns", ["job.status=none", "job.changed=no_such_column"])
    def test_no_validator_if_the_jobs_cannot_be_read(self, make_client, columns):
        client = make_client(columns=columns)
        assert validator(client) is None
        assert client.request(messages_path(1)).status_code == 200

    def test_no_validator_once_the_jobs_are_gone_or_too_many(self, site, client):
        add_jobs(site, 1, range(10, 7 + MAX_JOBS))
        assert validator(client)
        add_jobs(site, 1, [5])
        assert validator(client) is None
        site.sql("DROP TABLE flowdrop_job")
        assert client.request(messages_path(1)).status_code == 200
        # The first read finds the table missing. The proxy falls back on 503 too.
        assert client.request(RUN, extra=CAN_FALL_BACK).status_code == 503
        assert validator(client) is None

    @pytest.mark.server
    @pytest.mark.parametrize(
        "table", ["flowdrop_pipeline", "flowdrop_pipeline__job_id", "flowdrop_job"]
    )
    def test_reads_of_a_locked_table_leave_connections_for_polls(self, site, make_client, table):
        client, waiting = make_client(pool_size=4), []
        tag = validator(client)
        with ThreadPoolExecutor(6) as pool, site.engine.connect() as drupal:
            drupal.exec_driver_sql(f"LOCK TABLES {table} WRITE")
            reads = []
            for _ in range(6):
                reads.append(pool.submit(revalidate, client, tag))
                eventually(site.waits_for_a_table)
            for _ in range(10):
                assert client.page(3, "since=120")["data"] == []
                waiting.append(site.waits_for_a_table())
        assert max(waiting) <= 1
        assert {each.result() for each in reads} <= {304, 503}
        assert revalidate(client, tag) == 304
