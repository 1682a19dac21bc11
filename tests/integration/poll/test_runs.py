"""Revalidating a finished run."""

from types import SimpleNamespace

import pytest

from tests.support.client import answerer
from tests.support.drupal import ALICE
from tests.support.replay import Replay

pytestmark = pytest.mark.sql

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
    now = [1_800_000_000.0]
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


def test_no_validator_without_a_login_and_a_finished_run(site, client, make_client):
    site.sql("UPDATE flowdrop_pipeline SET status = 'paused' WHERE id = 2")
    assert validator(client, "nobody") is None
    for run in ("2", "99", "01", "1x", "9" * 30):
        assert validator(client, path=f"/api/flowdrop/pipeline/{run}") is None
    assert validator(make_client(columns="pipeline.status=none")) is None
    assert validator(make_client(drupal_url="none")) is None
