import threading

import pytest
from prometheus_client import REGISTRY

from app.auth.confirm.confirmations import RESULTS
from tests.support.client import PROXIED, answerer
from tests.support.drupal import messages_path
from tests.support.flowise import KEYS
from tests.support.replay import Replay


@pytest.fixture
def site_settings(site_settings, site):
    deleting = {"api_keys": KEYS, "write_database_url": site.url}
    return site_settings | deleting | {"history_pages": "true"}


@pytest.fixture
def drupal(shared_client, cleanup):
    """Agrees with the sidecar until its `alter` is set. `thaw` ends any wait at the test's end."""
    drupal = cleanup.enter_context(Replay(client=shared_client))
    drupal.thaw = threading.Event()
    yield drupal
    drupal.thaw.set()


@pytest.fixture
def client(make_client, drupal):
    return make_client(drupal_url=drupal.url)


@pytest.fixture
def poll(client):
    """Polls as through the proxy files. Returns who answers: "ours", "drupal" or "proxy"."""

    def poll(session=1, query="", caller="alice", extra=None):
        path = f"{messages_path(session)}{query}"
        return answerer(client.request(path, caller, extra=PROXIED | (extra or {})))

    return poll


@pytest.fixture
def read(client):
    """Makes a request that cannot fall back, and returns its status."""

    def read(session=1, caller="alice"):
        return client.request(transcript(session), caller).status_code

    return read


def transcript(session):
    return f"/flowdrop-history/sessions/{messages_path(session).split('/')[-2]}"


@pytest.fixture
def counted():
    """Returns the results that the metric has counted during the test."""

    def read():
        name = "flowdrop_confirmations_total"
        return {r: REGISTRY.get_sample_value(name, {"result": r}) or 0 for r in RESULTS}

    before = read()
    return lambda: {r: count - before[r] for r, count in read().items() if count > before[r]}
