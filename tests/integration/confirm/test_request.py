"""What is sent to Drupal, and where."""

import gc
import json
import socket
import ssl
import threading
import time
from contextlib import suppress

import pytest
from cachetools import Cache

from app.auth.confirm import client as http
from tests.integration.confirm.conftest import transcript
from tests.support.certificates import certificate
from tests.support.drupal import CALLERS, alice_under, messages_path
from tests.support.replay import Replay

QUERY = "?latest=true&limit=20"
COOKIE = CALLERS["alice"]["Cookie"]


@pytest.mark.parametrize("prefix", ["", "/de", "/index.php", "/index.php/fran%C3%A7ais"])
@pytest.mark.parametrize("stripped", [False, True], ids=["base path kept", "base path stripped"])
def test_it_has_the_callers_host_scheme_and_prefix(
    site, make_client, drupal, site_file, prefix, stripped
):
    site.set_languages("de", "français")
    keys = {"site_file": site_file(urls=["https://www.example.test/intranet"])}
    drupal.client = make_client(**keys)
    client = make_client(drupal_url=f"{drupal.url}/intranet/", **keys)
    sent = {"Host": "www.example.test", "X-Forwarded-Proto": "https"}
    sent |= alice_under("www.example.test/intranet", "https")
    path = f"{prefix}{messages_path(1, '')}"
    assert client.request(f"{'/intranet' * (not stripped)}{path}", sent).status_code == 200
    assert drupal.paths == [f"/intranet{path}"]
    assert dict(drupal.requests[0]).items() >= sent.items()


def test_without_a_site_file_it_has_the_base_path_of_drupals_address(make_client, drupal):
    client = make_client(drupal_url=f"{drupal.url}/intranet")
    drupal.client = None
    assert [client.status(1), client.status(1)] == [200, 200]
    assert drupal.paths == [f"/intranet{messages_path(1)}"]


def test_it_uses_a_route_that_the_site_has(make_client, drupal, site_file):
    client = make_client(drupal_url=drupal.url, site_file=site_file(routes=["sessions.page"]))
    assert client.request(transcript(1)).status_code == 200
    assert drupal.paths == [messages_path(1, "") + QUERY]


def test_no_redirect_proxy_or_host_header_leads_it_elsewhere(make_client, drupal, monkeypatch):
    with Replay() as elsewhere:
        for name in ("http_proxy", "HTTP_PROXY", "all_proxy"):
            monkeypatch.setenv(name, elsewhere.url)
        monkeypatch.setenv("no_proxy", "")
        drupal.alter, drupal.headers = lambda *_: 307, {"Location": elsewhere.url}
        sent = {"Cookie": COOKIE, "Host": f"127.0.0.1:{elsewhere.server_port}"}
        assert make_client(drupal_url=drupal.url).request(transcript(1), sent).status_code == 403
    assert (len(drupal.requests), elsewhere.requests) == (1, [])


@pytest.mark.parametrize(
    ("host", "is_trusted", "status"),
    [("localhost", True, 200), ("localhost", False, 503), ("127.0.0.1", True, 503)],
)
def test_tls_is_verified(make_client, tmp_path, monkeypatch, cleanup, host, is_trusted, status):
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(pem := certificate(tmp_path / "drupal.pem"))
    if is_trusted:
        monkeypatch.setenv("SSL_CERT_FILE", str(pem))
    http._tls_context.cache_clear()
    cleanup.callback(http._tls_context.cache_clear)
    with Replay(tls=tls) as drupal:
        assert make_client(drupal_url=f"https://{host}:{drupal.server_port}").status(1) == status
    assert len(drupal.requests) == (status == 200)


def test_behind_another_proxy_it_has_every_header_and_only_the_trusted_address(client, drupal):
    own = {"Cookie": f"sso=1; {COOKIE}", "User-Agent": "Firefox", "X-Other": "1"}
    extra = {"If-None-Match": '"x"', "X-Forwarded-For": "198.51.100.1, 203.0.113.7"}
    client.request(messages_path(1), own, extra=extra)
    assert {name.lower(): value for name, value in drupal.requests[0].items()} == {
        **{name.lower(): value for name, value in own.items()},
        "host": "127.0.0.1",
        "x-forwarded-for": "203.0.113.7",
        "x-flowdrop-confirm": "1",
    }


@pytest.mark.parametrize("address", ["localhost", "127.0.0.1"])
@pytest.mark.parametrize("host", ["de.example.test", "other.test"])
def test_tls_asks_for_the_callers_host_if_it_is_the_sites(tmp_path, address, host):
    tls, names = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), []
    tls.load_cert_chain(certificate(tmp_path / "drupal.pem"))
    tls.sni_callback = lambda _, name, __: names.append(name)
    with Replay(tls=tls) as drupal:
        client = http.HttpClient(f"https://{address}:{drupal.server_port}", 5, ["de.example.test"])
        assert "certificate" in client.request("/", {"Host": f"{host}:443"}).failure
    assert (names == [host]) == (host == "de.example.test")


def test_the_credential_is_neither_logged_nor_kept(client, drupal, capsys):
    secret = COOKIE[-20:]
    for session, status in ((1, 200), (2, 403), (3, 500)):
        drupal.alter = lambda _, __, body, status=status: body.update(hasMore=7) or status
        client.request(transcript(session))
    logged = capsys.readouterr().err
    events = {json.loads(line)["event"] for line in logged.splitlines()}
    assert events >= {"mismatch", "refused_by_drupal", "no_verdict"}
    kept = repr([dict(each) for each in gc.get_objects() if isinstance(each, Cache)])
    assert ("status 403" in kept, secret in kept + logged) == (True, False)


def test_a_header_that_cannot_be_sent_is_not_quoted(drupal):
    reply = http.HttpClient(drupal.url, 5).request("/", {"Host": "a", "Cookie": "secret\nvalue"})
    assert (reply.status, reply.failure) == (0, "a header cannot be sent")


def test_one_time_out_covers_headers_that_trickle_in():
    def trickle():
        with server.accept()[0] as connection, suppress(OSError):
            connection.sendall(b"HTTP/1.1 200 OK\r\n")
            for _ in range(500):
                connection.sendall(b"X: y\r\n")
                time.sleep(0.02)
            connection.sendall(b"\r\n")

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=trickle, daemon=True).start()
        client = http.HttpClient(f"http://127.0.0.1:{server.getsockname()[1]}", 0.3)
        assert "timed out" in client.request("/", {"Host": "a"}).failure
