"""Ordinary sites, under real nginx and Apache."""

from posixpath import normpath

import pytest

from tests.support.drupal import ALICE, CALLERS, alice_under, headers, messages_path
from tests.support.events import Stream
from tests.support.proxies import who

PATH = messages_path(1)
SIDECAR, DRUPAL = (200, "sidecar"), (200, "drupal")


def test_a_subdirectory_with_a_second_language(site, serve, site_file, start_proxy):
    site.set_languages("de", "pt-br")
    keys = {"urls": ["http://example.test/intra.net"]}
    sidecar = serve(site_file=site_file(**keys))
    proxy = start_proxy(sidecar, site=keys, languages=("de", "pt-br"))
    alice = alice_under("example.test/intra.net") | {"Host": "example.test"}
    for prefix in ("", "/de", "/pt-br", "/index.php", "/index.php/de"):
        assert who(proxy.fetch(f"/intra.net{prefix}{PATH}", alice)) == SIDECAR
    for prefix in ("", "/de", "/intra.net/fr", "/intraxnet"):
        assert who(proxy.fetch(prefix + PATH, alice)) == DRUPAL
    assert who(proxy.fetch("/intra.net/de/api/v1/chatmessage/x", alice)) == (401, "sidecar")

    # Another site of the multisite.
    reply = proxy.fetch(f"/intra.net/de{PATH}", alice | {"Host": "other.test"}).json
    assert reply["drupal"] == f"GET /intra.net/de{PATH}"
    assert reply["seen"]["SCRIPT_NAME"] == "/intra.net/index.php"
    assert sidecar.events[-1]["status"] == 421


def test_two_sites_in_one_proxy(serve, site_file, start_proxy):
    sites = [
        {"urls": ["http://127.0.0.1/a", "http://127.0.0.1/c"]},
        {"urls": ["http://127.0.0.1/b"]},
    ]
    first, second = (serve(site_file=site_file(**keys)) for keys in sites)
    other = {"sidecar_ports": [second.port], "site": sites[1]}
    proxy = start_proxy(first, site=sites[0], second_site=other)
    for base in ("/a", "/b", "/c"):
        assert who(proxy.fetch(base + PATH, alice_under(f"127.0.0.1{base}"))) == SIDECAR
        assert proxy.fetch(base + PATH).json["seen"]["SCRIPT_NAME"] == f"{base}/index.php"
    assert [each.log.count("playground.page") for each in (first, second)] == [4, 2]


def test_drupal_decides_for_a_banned_address_and_a_narrowed_role(
    site, serve, site_file, start_proxy
):
    site.ban("127.0.0.3")
    proxy = start_proxy(
        serve(site_file=site_file(overrides={"user.role.reviewer": {"permissions": []}}))
    )
    assert who(proxy.fetch(PATH, headers("alice"))) == SIDECAR
    assert who(proxy.fetch(PATH, headers("rita"))) == DRUPAL
    disguised = headers("alice") | {"X-Forwarded-For": "203.0.113.9"}
    assert who(proxy.fetch(PATH, disguised, source="127.0.0.3")) == DRUPAL


def test_hand_overs_reach_drupal(site, serve, start_proxy):
    site.sql(f"UPDATE sessions SET timestamp = 1 WHERE uid = {ALICE}")
    sidecar = serve()
    proxy = start_proxy(sidecar)
    sent = headers("alice") | {"X-FlowDrop-Can-Fall-Back": "1"}
    assert who(proxy.fetch(f"{PATH}?since=9&wait=0.1", sent)) == SIDECAR
    with Stream(proxy.port, 1) as stream:
        assert stream.event()
    assert [who(proxy.fetch(PATH, headers("alice"))) for _ in range(3)] == [
        DRUPAL,
        SIDECAR,
        SIDECAR,
    ]
    old = f"{PATH}?since=2026-01-19T09:03:32+00:00"
    assert proxy.fetch(old, headers("alice")).json["drupal"] == f"GET {old}"
    metrics = sidecar.fetch("/metrics").body.decode()
    for reason in ("keep_alive", "old_editor"):
        assert f'flowdrop_hand_overs_total{{reason="{reason}"}} 1.0' in metrics


def test_a_route_that_the_site_lacks_stays_with_drupal(serve, start_proxy):
    proxy = start_proxy(serve(), site={"routes": ["sessions.page"]})
    assert who(proxy.fetch(messages_path(1, ""), headers("alice"))) == SIDECAR
    assert who(proxy.fetch(PATH, headers("alice"))) == DRUPAL


@pytest.mark.parametrize("kind", ["nginx"])
def test_nginx_in_front_of_a_proxied_drupal(serve, start_proxy):
    sidecar = serve()
    drupal = start_proxy(sidecar, site={"routes": []})
    passing = f"""location /api/ {{
        proxy_pass http://127.0.0.1:{drupal.port};
        proxy_set_header Host $host; proxy_set_header X-Forwarded-For $remote_addr;
    }}"""
    proxy = start_proxy(sidecar, server={"below": passing})
    reply = proxy.fetch(f"{PATH}?a=%20", headers("bob"), source="127.0.0.3").json
    assert (reply["drupal"], reply["host"]) == (f"GET {PATH}?a=%20", "127.0.0.1")
    assert reply["seen"]["HTTP_X_FORWARDED_FOR"] == "127.0.0.3"


def test_a_front_end_on_another_origin(serve, site_file, start_proxy, browser_page, kind):
    allowed = f"http://127.0.0.1:{start_proxy(serve()).port}"
    keys = {"cors": {"origins": [allowed], "origin_patterns": [r"#^x\d{2}$#"], "credentials": True}}
    sidecar = serve(site_file=site_file(**keys))
    origin = f"http://127.0.0.1:{start_proxy(sidecar, site=keys).port}"
    foreign = allowed.replace("127.0.0.1", "localhost")
    name, value = CALLERS["alice"]["Cookie"].split("=")
    browser_page.context.add_cookies([{"name": name, "value": value, "url": origin}])
    get = "url => fetch(url, {credentials: 'include'}).then(r => r.text(), () => 'blocked')"
    listen = """url => new Promise(done => {
      new EventSource(url, {withCredentials: true}).onmessage = event => done(event.data);
    })"""

    browser_page.goto(foreign)
    assert browser_page.evaluate(get, f"{origin}/api/v1/chatmessage/x") == "blocked"
    browser_page.goto(allowed)
    for _ in range(2):
        assert "order 4711" in browser_page.evaluate(get, origin + PATH)
    assert sidecar.events[-1]["status"] == 304
    assert "Unauthorized" in browser_page.evaluate(get, f"{origin}/api/v1/chatmessage/x")
    assert "order 4711" in browser_page.evaluate(listen, f"{origin}{PATH}/stream")
    if kind == "nginx":
        sidecar.kill()
        assert "retry" in browser_page.evaluate(get, f"{origin}{PATH}/stream")


def test_the_sites_own_routes_stay_drupals(serve, start_proxy):
    own = ["/api/v1/stats/visits/{period}", "/api/{version}/chatmessage", "/flowdrop-history/old"]
    proxy = start_proxy(serve(), site={"other_routes": own}, history_pages=True)
    for path in ("v1/stats/visits", "v1/stats/Visits", "v1/chatmessage", "../flowdrop-history/old"):
        assert who(proxy.fetch(normpath(f"/api/{path}"))) == DRUPAL
    for path in ("/api/v1/stats/visits2", "/api/v1/chatmessage/x", "/flowdrop-history/"):
        assert who(proxy.fetch(path))[1] == "sidecar"


@pytest.mark.parametrize("kind", ["nginx"])
def test_a_second_nginx_in_front_holds_no_stream_back(serve, start_proxy):
    sidecar = serve()
    passing = (
        f"proxy_pass http://127.0.0.1:{start_proxy(sidecar).port}; proxy_set_header Host $host;"
    )
    front = start_proxy(
        sidecar, site={"routes": []}, server={"below": f"location /api/ {{ {passing} }}"}
    )
    with Stream(front.port, 2) as stream:
        assert stream.event()[1]["sessionStatus"] == "idle"
