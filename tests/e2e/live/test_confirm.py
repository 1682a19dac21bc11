"""A stream or long poll ends with its confirmation, and shows nothing that Drupal hides."""

import pytest

from tests.support.client import PROXIED
from tests.support.drupal import headers, messages_path
from tests.support.replay import Replay


@pytest.fixture
def drupal(make_client):
    with Replay(client=make_client()) as drupal:
        yield drupal


@pytest.fixture
def brief(serve_with_constants, drupal):
    """A sidecar whose confirmations last a second."""
    constants = "from app.auth.confirm import verdicts", "verdicts.VALID_SECONDS = 1"
    return serve_with_constants(*constants, drupal_url=drupal.url)


def test_a_stream_ends_with_its_confirmation(brief, drupal, listen):
    stream = listen(brief, 2)
    assert (bool(stream.event()), stream.event(), len(drupal.paths)) == (True, None, 1)
    drupal.alter = lambda *_: 403
    assert listen(brief, 2).status == 403


def test_a_long_poll_ends_with_its_confirmation(site, brief, drupal):
    path = f"{messages_path(2)}?since=0&wait=25"
    assert brief.fetch(path, headers("alice")).json["data"] == []
    assert len(drupal.paths) == 1
    drupal.alter = lambda *_: 403
    assert brief.fetch(path, headers("alice")).status == 403


def test_a_message_that_drupal_hides_reaches_no_listener(site, serve, drupal, listen):
    sidecar = serve(drupal_url=drupal.url)
    open_stream = listen(sidecar, 1, "since=9")
    open_stream.event()
    drupal.alter = lambda _, __, body: body["data"].pop() and None
    for _ in range(2):
        sidecar.fetch(messages_path(1), headers("rita") | PROXIED)
    site.add_message(1, 10)
    assert (open_stream.event(), listen(sidecar, 1).status) == (None, 403)
    assert sidecar.fetch(f"{messages_path(1)}?since=0&wait=1", headers("alice")).status == 403
