"""A sidecar that fails, or is taken out, costs the site nothing."""

import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from app.install.proxy import ProxyOptions, unique_name
from app.settings.site_file import SiteFile
from tests.support.drupal import headers, messages_path
from tests.support.processes import eventually, free_port
from tests.support.proxies import BALANCER, BEHIND_BALANCER, who
from tests.support.replay import Replay

PATH = messages_path(1)
ALICE = headers("alice")
SIDECAR, DRUPAL = (200, "sidecar"), (200, "drupal")
either_php = pytest.mark.parametrize("mod_php", [True, False], ids=["mod_php", "PHP-FPM"])


def stopped_sidecar():
    return SimpleNamespace(port=free_port())


def stem(sidecar):
    return unique_name(SiteFile(), ProxyOptions(sidecars=(f"127.0.0.1:{sidecar.port}",)))


def own_lines(nginx, sidecar, text):
    (nginx.folder / f"{stem(sidecar)}.d").mkdir()
    (nginx.folder / f"{stem(sidecar)}.d/site.conf").write_text(text)
    nginx.popen.send_signal(signal.SIGHUP)


@either_php
@pytest.mark.parametrize("kind", ["apache2"])
def test_a_full_apache_falls_back_without_a_second_worker(start_proxy, mod_php):
    with Replay(lambda *_: time.sleep(0.3) or 424) as failing:
        sidecar = SimpleNamespace(port=failing.server_port)
        proxy = start_proxy(sidecar, server={"prefork": True, "mod_php": mod_php})

        def poll(number):
            sent = ALICE | {"X-Stand-In-Status": "403" if number % 2 else "200"}
            reply = proxy.fetch(f"{PATH}?since={number}", sent)
            return reply.status, reply.json["query"]

        with ThreadPoolExecutor(30) as pool:
            answers = list(pool.map(poll, range(30)))
    assert answers == [(403 if n % 2 else 200, f"since={n}") for n in range(30)]
    assert len(failing.requests) >= 10
    assert who(proxy.fetch(PATH, ALICE, "HEAD")) == who(proxy.fetch("/")) == DRUPAL


def test_a_frozen_sidecar_is_given_up_on(start_proxy):
    thaw = threading.Event()
    with Replay(lambda *_: thaw.wait(50) and None) as frozen:
        reply = start_proxy(SimpleNamespace(port=frozen.server_port)).fetch(PATH, ALICE)
        frozen.handle_error = lambda *_: None
        thaw.set()
    assert reply.json["drupal"] == f"GET {PATH}"


@pytest.mark.parametrize("options", [{}, BEHIND_BALANCER], ids=["plain", "behind a balancer"])
def test_removing_only_the_include_line_switches_back(serve, start_proxy, options):
    proxy = start_proxy(serve(), **options)
    assert who(proxy.fetch(PATH, ALICE)) == SIDECAR
    proxy.remove_include_line()
    assert who(proxy.fetch(PATH, ALICE)) == DRUPAL


@either_php
@pytest.mark.parametrize("kind", ["apache2"])
def test_the_sites_rules_see_the_requests_own_headers(start_proxy, mod_php):
    """Here the site redirects unless its balancer says HTTPS, and we were told of no balancer."""
    rules = "RewriteCond %{HTTP:X-Forwarded-Proto} !=https\nRewriteRule ^ https://127.0.0.1/ [R,L]"
    server = {"below": rules, "prefork": True, "mod_php": mod_php}
    proxy = start_proxy(stopped_sidecar(), server=server)
    assert who(proxy.fetch(PATH, ALICE | {"X-Forwarded-Proto": "https"})) == DRUPAL
    assert proxy.fetch(PATH, ALICE).status == 302


@pytest.mark.parametrize(
    "server",
    [
        {"below": "RedirectMatch ^/(?!api|index) /api/"},
        {
            "above": "RewriteCond %{REQUEST_URI} !^/_flowdrop\n"
            "RewriteCond %{HTTP:X-Forwarded-For} !=203.0.113.9\nRewriteRule ^ - [F]"
        },
    ],
)
@pytest.mark.parametrize("kind", ["apache2"])
def test_the_sites_rules_leave_the_internal_paths_alone(start_proxy, server):
    proxy = start_proxy(stopped_sidecar(), server=server)
    assert who(proxy.fetch(PATH, ALICE | {"X-Forwarded-For": "203.0.113.9"})) == DRUPAL


def test_a_guard_repeated_as_the_manual_says_covers_every_route(serve, start_proxy, kind):
    sidecar = serve()
    if kind == "nginx":
        guard = f"allow {BALANCER}; deny all;"
        proxy = start_proxy(sidecar, server={"inside": guard})
        own_lines(proxy, sidecar, guard)
        eventually(lambda: proxy.fetch(PATH, ALICE).status == 403)
    else:
        guard = f"Require ip {BALANCER}"
        repeated = f'<Proxy "balancer://{stem(sidecar)}_*">\n{guard}\n</Proxy>'
        proxy = start_proxy(sidecar, server={"inside": guard, "below": repeated})
    assert who(proxy.fetch(PATH, ALICE, source=BALANCER)) == SIDECAR
    for path in (PATH, f"{PATH}/stream", "/api/v1/chatmessage/x", "/api/flowdrop/pipeline/1"):
        eventually(lambda path=path: who(proxy.fetch(path, ALICE, "HEAD")) == (403, "drupal"), 5)


def test_the_include_line_goes_below_refusals_and_above_rewrites(serve, start_proxy, kind):
    server = {
        "nginx": {
            "above": "if ($http_user_agent = bot) { return 403; }",
            "below": "rewrite ^/api /index.php last;",
        },
        "apache2": {
            "above": "RewriteCond %{HTTP_USER_AGENT} =bot\nRewriteRule ^ - [F]",
            "below": "RewriteRule ^/api /index.php [L]",
        },
    }
    proxy = start_proxy(serve(), server=server[kind])
    assert who(proxy.fetch(PATH, ALICE)) == SIDECAR
    assert who(proxy.fetch(PATH, headers("bob"))) == DRUPAL
    assert proxy.fetch(PATH, ALICE | {"User-Agent": "bot"}).status == 403


@pytest.mark.parametrize("kind", ["nginx"])
def test_the_fall_back_follows_the_sites_own_php_block(start_proxy):
    own = {
        "below": "add_header X-Site 1; error_page 418 /teapot; location = /teapot { return 200; }",
        "inside": "fastcgi_intercept_errors on;",
    }
    proxy, moved = start_proxy(stopped_sidecar(), server=own), start_proxy(stopped_sidecar())
    proxy.php.kill()
    proxy.edit(f"127.0.0.1:{proxy.php.port}", f"127.0.0.1:{moved.php.port}")
    reply = proxy.fetch(PATH, ALICE)
    assert (reply.json["drupal"], reply.headers["X-Site"]) == (f"GET {PATH}", "1")
    assert proxy.fetch(PATH, ALICE | {"X-Stand-In-Status": "418"}).body == b""


def test_a_request_too_large_for_the_sidecar_falls_back(serve, start_proxy):
    assert who(start_proxy(serve()).fetch(f"{PATH}?a={'a' * 5000}", ALICE)) == DRUPAL


def test_php_sees_none_of_our_headers_after_a_fall_back(start_proxy):
    proxy = start_proxy(stopped_sidecar())
    (proxy.folder / "web/index.php").write_text("<?php echo json_encode(getallheaders());")
    sent = ALICE | {"X-Forwarded-For": "203.0.113.9", "X-Request-ID": "own"}
    assert proxy.fetch(PATH, sent).json == proxy.fetch("/user", sent).json
