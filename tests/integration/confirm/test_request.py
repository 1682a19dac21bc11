"""What is sent to Drupal, and where."""

import gc
import json
import ssl
import time

import jwt
import pytest

from app.auth.confirm import client as http
from app.auth.confirm.verdict import Verifier
from app.auth.credential import Credential
from tests.support.certificates import certificate
from tests.support.drupal import CALLERS, alice_under, messages_path
from tests.support.replay import Replay

QUERY = "?latest=true&limit=20"
COOKIE = CALLERS["alice"]["Cookie"]


def test_it_carries_the_callers_login_and_nothing_else_of_theirs(client, drupal):
    extra = {"If-None-Match": '"x"', "X-Forwarded-For": "203.0.113.7", "X-Other": "1"}
    client.request(f"{messages_path(1)}?since=3", "alice_among_other_cookies", extra=extra)
    assert dict(drupal.requests[0]) == {
        "Host": "127.0.0.1",
        "Cookie": COOKIE,
        "X-Forwarded-Proto": "http",
        "X-Forwarded-For": "203.0.113.7",
        "X-FlowDrop-Confirm": "1",
        "Accept": "application/json",
        "Accept-Encoding": "identity",
        "Connection": "close",
        "User-Agent": "flowdrop-sidecar",
    }


def test_a_token_goes_without_the_cookie_beside_it(make_client, drupal, tmp_path):
    (tmp_path / "key").write_text("s" * 32)
    signed = jwt.encode({"drupal": {"uid": 2}, "exp": time.time() + 60}, "s" * 32)
    client = make_client(drupal_url=drupal.url, jwt_key=tmp_path / "key")
    for token in (CALLERS["token alice chat:own"], {"JWT-Authorization": f"Bearer {signed}"}):
        client.status(1, token | {"Cookie": COOKIE})
        assert dict(drupal.requests[-1]).items() >= token.items()
        assert "Cookie" not in drupal.requests[-1]


def test_a_sites_password_is_passed_on_and_is_part_of_the_credential(client, drupal):
    drupal.alter = lambda *_: None if drupal.requests[-1]["Authorization"] else 401
    assert client.status(1, {"Cookie": COOKIE, "Authorization": "Basic YTpi"}) == 200
    assert client.status(1) == 403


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
    assert drupal.paths == [f"/intranet{path}{QUERY}"]
    assert dict(drupal.requests[0]).items() >= sent.items()


def test_it_uses_a_route_that_the_site_has(make_client, drupal, site_file):
    client = make_client(drupal_url=drupal.url, site_file=site_file(routes=["sessions.page"]))
    assert client.status(1) == 200
    assert drupal.paths == [messages_path(1, "") + QUERY]


def test_no_redirect_proxy_or_host_header_leads_it_elsewhere(make_client, drupal, monkeypatch):
    with Replay() as elsewhere:
        for name in ("http_proxy", "HTTP_PROXY", "all_proxy"):
            monkeypatch.setenv(name, elsewhere.url)
        monkeypatch.setenv("no_proxy", "")
        drupal.alter, drupal.headers = lambda *_: 307, {"Location": elsewhere.url}
        sent = {"Cookie": COOKIE, "Host": f"127.0.0.1:{elsewhere.server_port}"}
        assert make_client(drupal_url=drupal.url).status(1, sent) == 403
    assert (len(drupal.requests), elsewhere.requests) == (1, [])


@pytest.mark.parametrize(
    ("host", "is_trusted", "status"),
    [("localhost", True, 200), ("localhost", False, 503), ("127.0.0.1", True, 503)],
)
def test_tls_is_verified(
    make_client, tmp_path, monkeypatch, cleanup, settle, host, is_trusted, status
):
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(pem := certificate(tmp_path / "drupal.pem"))
    if is_trusted:
        monkeypatch.setenv("SSL_CERT_FILE", str(pem))
    http._tls_context.cache_clear()
    cleanup.callback(http._tls_context.cache_clear)
    with Replay(tls=tls) as drupal:
        assert make_client(drupal_url=f"https://{host}:{drupal.server_port}").status(1) == status
        settle()
    assert len(drupal.requests) == (status == 200)


@pytest.mark.parametrize(
    ("host", "name"), [("de.example.test", "de.example.test"), ("other.test", "localhost")]
)
def test_tls_asks_for_the_callers_host_if_it_is_the_sites(
    make_client, site_file, tmp_path, host, name
):
    tls, names = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), []
    tls.load_cert_chain(certificate(tmp_path / "drupal.pem"))
    tls.sni_callback = lambda _, asked, __: names.append(asked)
    site = site_file(urls=["http://localhost", "http://de.example.test"])
    with Replay(tls=tls) as drupal:
        verifier = Verifier(
            url := f"https://localhost:{drupal.server_port}",
            make_client(drupal_url=url, site_file=site).settings,
            None,
        )
        verifier.verify(Credential(request={"HTTP_HOST": f"{host}:443"}), "any")
    assert names == [name]


def test_the_credential_is_neither_logged_nor_kept(client, drupal, settle, capsys):
    secret = COOKIE[-20:]
    for session, status in ((1, 200), (2, 403), (3, 500)):
        drupal.alter = lambda _, __, body, status=status: body.update(hasMore=7) or status
        client.status(session)
    settle()
    logged = capsys.readouterr().err
    events = {json.loads(line)["event"] for line in logged.splitlines()}
    assert (events >= {"mismatch", "refused_by_drupal", "no_verdict"}, secret in logged) == (
        True,
        False,
    )

    (confirmer,) = (
        each
        for each in gc.get_objects()
        if type(each).__name__ == "Confirmer" and each._verifier._url == drupal.url
    )
    assert len(confirmer._confirmations) == 3
    assert secret not in repr(vars(confirmer))


def test_a_header_that_cannot_be_sent_is_not_quoted(drupal):
    with pytest.raises(http.NoReply) as raised:
        http.HttpClient(drupal.url, 5).request("/", {"Cookie": "secret\nvalue"})
    assert "secret" not in str(raised.value)
