"""A stream or long poll renews its confirmation by itself, and ends when Drupal refuses."""

import pytest

from tests.support.drupal import headers, messages_path
from tests.support.processes import eventually
from tests.support.replay import Replay


@pytest.fixture
def drupal(make_client):
    with Replay(client=make_client()) as drupal:
        yield drupal


@pytest.fixture
def sidecar(serve_with_constants, drupal):
    return serve_with_constants(
        "from app.auth.confirm import confirmation, confirmer",
        "confirmation._RENEW_AFTER_SECONDS, confirmer._RECHECK_SECONDS = (0.3, 0.3), 0.1",
        drupal_url=drupal.url,
    )


def test_a_quiet_stream_outlasts_a_failure_but_not_a_refusal(site, sidecar, drupal, listen):
    stream = listen(sidecar, 2)
    stream.event()
    eventually(lambda: len(drupal.paths) >= 3)
    drupal.alter = lambda *_: 500
    eventually(lambda: "no_verdict" in sidecar.log)
    site.add_message(2, 1)
    assert stream.event()[0] == "1"
    drupal.alter = lambda *_: 403
    assert stream.event() is None
    assert listen(sidecar, 2).status == 403


def test_a_long_poll_ends_with_a_refusal(sidecar, drupal):
    drupal.alter = lambda *_: 403 if drupal.paths[1:] else None
    assert sidecar.fetch(f"{messages_path(2)}?since=0&wait=25", headers("alice")).status == 403
