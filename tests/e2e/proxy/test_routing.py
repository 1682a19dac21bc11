import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.drupal import CALLERS, headers, messages_path
from tests.support.processes import eventually
from tests.support.proxies import BALANCER, BEHIND_BALANCER, who

PATH = messages_path(1)
MESSAGE = "db8b594e-3613-4a7a-bb1d-fccbec20c840"
ALICE = headers("alice")


def test_only_our_reads_reach_the_sidecar(serve, start_proxy):
    sidecar = serve()
    proxy = start_proxy(sidecar)
    for path in (PATH, messages_path(1, ""), f"{PATH}/{MESSAGE}", f"{PATH}/{MESSAGE}/status"):
        for method in ("GET", "HEAD"):
            assert who(proxy.fetch(path, ALICE, method)) == (200, "sidecar")
    assert len(proxy.fetch(f"{PATH}?since=2&limit=3", ALICE).json["data"]) == 3

    posted = proxy.fetch(f"{PATH}?a=1", ALICE, "POST", b'{"content":"hi"}').json
    assert (posted["drupal"], posted["body"]) == (f"POST {PATH}?a=1", '{"content":"hi"}')
    assert proxy.fetch(PATH, ALICE, "DELETE").json["drupal"] == f"DELETE {PATH}"
    others = (
        "/metrics",
        "/readyz",
        "/docs",
        "/api/flowdrop/sessions",
        f"{PATH}/x/../../../metrics",
    )
    for path in others:
        assert who(proxy.fetch(path, ALICE)) == (200, "drupal")


def test_flowises_routes_never_reach_drupal(serve, start_proxy):
    sidecar = serve()
    proxy, token = start_proxy(sidecar), headers("token alice chat:own")
    assert len(proxy.fetch("/api/v1/chatmessage?chatflowid=summariser", token).json) == 4
    path = "/api/v1/chatmessage/summariser"
    assert who(proxy.fetch(path, ALICE)) == (401, "sidecar")
    assert who(proxy.fetch(path, token, "DELETE")) == (405, "sidecar")
    sidecar.kill()
    assert proxy.fetch(path, token).status in (502, 503)


def test_compression_costs_no_304_and_ends_no_long_poll(serve, start_proxy):
    proxy = start_proxy(serve())
    for encoding in ("gzip", "br, gzip"):
        sent = ALICE | {"Accept-Encoding": encoding}
        for path, wait in ((f"{PATH}?", ""), (f"{PATH}?since=9", "&wait=0.1")):
            first = proxy.fetch(path, sent)
            assert wait or first.headers["Content-Encoding"]
            again = proxy.fetch(path + wait, sent | {"If-None-Match": first.headers["ETag"]})
            assert who(again) == (304, "sidecar")


@pytest.mark.parametrize(
    ("caller", "session", "refusal"), [("bob", 1, 403), ("token revoked", 1, 401), ("bob", 99, 404)]
)
def test_drupal_has_the_last_word_on_a_refusal(serve, start_proxy, caller, session, refusal):
    sidecar = serve()
    proxy = start_proxy(sidecar)
    path = f"{messages_path(session)}?since=5&odd=%2B%20%26"
    reply = proxy.fetch(path, headers(caller))
    assert who(reply) == (200, "drupal")
    assert reply.json["drupal"] == f"GET {path}"
    assert reply.json["query"] == path.split("?")[1]
    assert (reply.json["cookie"], reply.json["host"]) == (
        CALLERS[caller].get("Cookie"),
        "127.0.0.1",
    )
    assert sidecar.events[-1]["status"] == refusal

    refused = proxy.fetch(path, headers(caller) | {"X-Stand-In-Status": "403"})
    assert (refused.status, refused.json["drupal"]) == (403, f"GET {path}")


def test_drupal_answers_when_the_sidecars_database_is_down(serve, start_proxy, tmp_path):
    proxy = start_proxy(serve(database_url=f"sqlite:///{tmp_path}/missing/site.db"))
    assert who(proxy.fetch(PATH, ALICE)) == (200, "drupal")


def test_only_a_listed_balancer_decides_the_scheme_and_the_client(serve, start_proxy):
    sidecar = serve()
    sent = headers("alice_https") | {"X-Forwarded-For": "203.0.113.9", "X-Forwarded-Host": "other"}
    proxy = start_proxy(sidecar, **BEHIND_BALANCER)
    assert who(proxy.fetch(PATH, sent)) == (200, "drupal")
    assert sidecar.events[-1]["client"] == "127.0.0.1"
    for scheme in ("https", "https, http", "HTTPS"):
        reply = proxy.fetch(PATH, sent | {"X-Forwarded-Proto": scheme}, source=BALANCER)
        assert who(reply) == (200, "sidecar")
    for listed, client in {
        "203.0.113.9": "203.0.113.9",
        "198.51.100.1, 203.0.113.9": "203.0.113.9",
        "198.51.100.1,2001:db8::1, 10.0.0.7": "2001:db8::1",
        "198.51.100.1, 203.0.113.9, 10.0.0.7, 10.0.0.8": "203.0.113.9",
        "203.0.113.9:50123": "203.0.113.9",
        "198.51.100.1, junk": BALANCER,
    }.items():
        proxy.fetch(PATH, sent | {"X-Forwarded-For": listed}, source=BALANCER)
        assert sidecar.events[-1]["client"] == client


@pytest.mark.parametrize("options", [{}, BEHIND_BALANCER], ids=["plain", "behind a balancer"])
def test_drupal_sees_the_same_request_on_a_fall_back_as_on_any_other(serve, start_proxy, options):
    proxy = start_proxy(serve(), **options)
    forwarded = {"For": "198.51.100.1, 203.0.113.9", "Proto": "https, http", "Host": "a.example"}
    for source in (BALANCER, "127.0.0.3"):
        for values in ({}, forwarded):
            sent = headers("bob") | {f"X-Forwarded-{name}": v for name, v in values.items()}
            sent |= {"X-FlowDrop-Peer": "192.0.2.1", "X-FlowDrop-Https": "on"}
            expected = {f"HTTP_X_FORWARDED_{name.upper()}": values.get(name) for name in forwarded}
            expected |= {"REMOTE_ADDR": source, "HTTPS": None, "SCRIPT_NAME": "/index.php"}
            for path in ("/user/login", PATH, f"{PATH}?since=2026-01-19"):
                assert proxy.fetch(path, sent, source=source).json["seen"] == expected


def test_killing_the_sidecars_under_load_fails_no_poll(serve, start_proxy):
    sidecars = [serve(), serve()]
    proxy = start_proxy(*sidecars)
    seen = Counter()

    def keep_polling():
        for _ in range(2000):
            reply = proxy.fetch(PATH, ALICE)
            assert reply.json.keys() & {"data", "drupal"}
            seen[who(reply)] += 1
            if seen[200, "drupal"] > 50:
                return
            time.sleep(0.05)  # Eight of these stay under the rate limit.

    with ThreadPoolExecutor(8) as pool:
        pollers = [pool.submit(keep_polling) for _ in range(8)]
        for sidecar in sidecars:
            eventually(lambda sidecar=sidecar: sidecar.log.count("playground.page") > 50)
            goal = seen[200, "sidecar"] + 50
            eventually(lambda goal=goal: seen[200, "sidecar"] > goal)
            sidecar.kill()
        for poller in pollers:
            poller.result()
    assert set(seen) == {(200, "sidecar"), (200, "drupal")}


@pytest.mark.parametrize("kind", ["nginx"])
def test_a_flood_from_one_client_is_limited(serve, start_proxy):
    sidecar = serve()
    proxy = start_proxy(sidecar, **BEHIND_BALANCER)
    # A slow machine cannot reach the shipped rate, so only the burst is left to use up.
    (shared,) = proxy.folder.glob("*/flowdrop-http.conf")
    text = shared.read_text()
    assert "rate=200r/s" in text
    shared.write_text(text.replace("rate=200r/s", "rate=1r/m"))
    proxy.stop()
    proxy.start()

    def poll(client):
        sent = ALICE | {"X-Forwarded-For": client}
        return proxy.fetch(f"{PATH}?since=0&wait=1", sent, source=BALANCER).status

    statuses = [poll("203.0.113.1") for _ in range(420)]
    assert set(statuses[:400]) == {200}
    assert 429 in statuses[400:]
    assert poll("203.0.113.2") == 200
