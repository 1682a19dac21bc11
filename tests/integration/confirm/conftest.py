import threading
import time
from types import SimpleNamespace

import pytest
from prometheus_client import REGISTRY

from app.auth.confirm import confirmer, scheduler
from tests.support.drupal import messages_path
from tests.support.flowise import KEYS
from tests.support.processes import eventually
from tests.support.replay import Replay


@pytest.fixture
def site_settings(site_settings, site):
    deleting = {"api_keys": KEYS, "write_database_url": site.url}
    return site_settings | deleting | {"history_pages": "true"}


@pytest.fixture
def clock(clock, monkeypatch):
    """Confirmations age only by `clock(seconds)`, however long the test takes."""
    now = [int(time.monotonic())]  # Whole seconds add up exactly.
    monkeypatch.setattr(confirmer, "time", SimpleNamespace(monotonic=lambda: now[0]))

    def advance(seconds):
        now[0] += seconds
        clock(seconds)

    return advance


@pytest.fixture
def settle():
    """Waits until no request to Drupal is under way."""
    return lambda: eventually(lambda: not any("(_run)" in t.name for t in threading.enumerate()))


@pytest.fixture
def drupal(make_client, cleanup, settle, monkeypatch):
    """Agrees with the sidecar until its `alter` is set. `thaw` ends any wait at the test's end."""
    monkeypatch.setattr(scheduler, "PAUSE_AFTER_FAILURE_SECONDS", 0)
    drupal = cleanup.enter_context(Replay(client=make_client()))
    drupal.thaw = threading.Event()
    yield drupal
    drupal.thaw.set()
    settle()


@pytest.fixture
def client(make_client, drupal):
    return make_client(drupal_url=drupal.url)


@pytest.fixture
def poll(client, settle):
    """Polls as a proxy that can fall back does, and lets any confirmation end."""

    def poll(session=1, query="", caller="alice", wait=True):
        path = f"{messages_path(session)}{query}"
        status = client.request(path, caller, extra={"X-FlowDrop-Can-Fall-Back": "1"}).status_code
        if wait:
            settle()
        return status

    return poll


@pytest.fixture
def counted():
    """Returns the results that the metric has counted during the test."""

    def read():
        name, results = (
            "flowdrop_confirmations_total",
            ["agreed", "refused", "mismatch", "no_verdict"],
        )
        return {r: REGISTRY.get_sample_value(name, {"result": r}) or 0 for r in results}

    before = read()
    return lambda: {r: count - before[r] for r, count in read().items() if count > before[r]}
