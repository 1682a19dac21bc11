"""Confirmation through the site's own proxy, with a PHP script in Drupal's place."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from app.auth.cookie import cookie_name, login_key
from tests.support.confirming import ConfirmingDrupal
from tests.support.drupal import ALICE, BOB, RITA, headers, messages_path, session_uuid
from tests.support.events import Stream
from tests.support.processes import Sidecar, eventually
from tests.support.proxies import who

SIDECAR, DRUPAL = (200, "sidecar"), (200, "drupal")
RELEASED = Path(__file__).parents[2] / "compat/released"
PATH = messages_path(1)
under_nginx = pytest.mark.parametrize("kind", ["nginx"])


@pytest.fixture
def start(serve, start_proxy, site_settings, cleanup, tmp_path):
    def start(**options):
        sidecar = Sidecar(tmp_path, **site_settings)
        proxy = start_proxy(sidecar, **options)
        sidecar.options["env"]["FLOWDROP_DRUPAL_URL"] = f"http://127.0.0.1:{proxy.port}"
        proxy.sidecar = cleanup.enter_context(sidecar)
        drupal = ConfirmingDrupal(proxy.folder, serve())
        cleanup.callback(drupal.behave)
        return proxy, drupal

    return start


@pytest.fixture
def tabs(site):
    """Makes a login and a session for each tab. Returns a function that polls for some of them."""

    def tabs(count):
        numbers = range(100, 100 + count)
        owners = {n: (ALICE, BOB, RITA)[n % 3] for n in numbers}
        logins = ({"uid": owners[n], "sid": login_key(f"tab{n}"), "timestamp": 1} for n in numbers)
        site.insert("sessions", *logins)
        for n in numbers:
            site.add_session(n, owners[n])

        def poll_all(server, only=numbers, extra=None):
            def poll(n):
                sent = {"Cookie": f"{cookie_name('http', '127.0.0.1')}=tab{n}", **(extra or {})}
                # An address of its own, as nginx limits each address.
                source = f"127.1.{n // 250}.{1 + n % 250}"
                return who(server.fetch(f"{messages_path(n)}?since=0", sent, source=source))

            with ThreadPoolExecutor(8) as pool:
                return dict(zip(only, pool.map(poll, only), strict=True))

        return poll_all

    return tabs


def test_drupal_has_the_last_word_on_cookies_and_tokens(site, start):
    site.set_languages("de")
    proxy, drupal = start(languages=("de",))
    drupal.behave(refuses=[session_uuid(3)])
    for caller, prefix in (("alice", ""), ("token alice chat:own", "/de")):
        sent = headers(caller)
        assert who(proxy.fetch(prefix + PATH, sent)) == DRUPAL
        eventually(lambda: who(proxy.fetch(prefix + PATH, sent)) == SIDECAR)  # noqa: B023
        hidden = prefix + messages_path(3)
        assert who(proxy.fetch(f"{hidden}?since=0&wait=1", sent)) == (403, "sidecar")
        assert who(proxy.fetch(f"{hidden}/stream", sent)) == (403, "sidecar")
        assert who(proxy.fetch(hidden, sent)) == (403, "drupal")
    assert drupal.confirmations == [
        f"{prefix}{messages_path(n)}?latest=true&limit=20" for prefix in ("", "/de") for n in (1, 3)
    ]
    assert proxy.fallbacks() == ""


@pytest.mark.parametrize("release", ["0.1", "0.2"])
def test_it_reaches_drupal_through_released_proxy_files(start, release):
    proxy, drupal = start(files=RELEASED / release)
    drupal.behave(refuses=[session_uuid(3)])
    with Stream(proxy.port, 1) as stream:
        assert len(stream.event()[1]["data"]) == 8
    assert who(proxy.fetch(PATH, headers("alice"))) == SIDECAR
    assert who(proxy.fetch(messages_path(3), headers("alice"))) == (403, "drupal")


def test_compare_and_doctor_work_through_the_proxy(start, run):
    proxy, _ = start()
    url, cookie = f"http://127.0.0.1:{proxy.port}", headers("alice")["Cookie"]
    status, said = run("compare", url, "--sessions=1", check_cookie=cookie, drupal_url=url)
    assert (status, "The answers match." in said) == (0, True), said
    said = run("doctor", "--url", url, check_cookie=cookie, drupal_url=url)[1]
    assert "OK    The sidecar answered a poll" in said


@under_nginx
def test_after_a_restart_under_600_tabs_each_is_confirmed_once(start, tabs):
    poll_all = tabs(600)
    proxy, drupal = start()
    answers = poll_all(proxy)
    assert set(answers.values()) == {DRUPAL}

    def all_are_served():
        answers.update(poll_all(proxy, [n for n, answer in answers.items() if answer != SIDECAR]))
        assert set(answers.values()) <= {DRUPAL, SIDECAR}
        return DRUPAL not in answers.values()

    eventually(all_are_served, 180)
    assert (len(drupal.confirmations), drupal.most_at_once) == (600, 2)


@under_nginx
def test_a_drupal_that_hangs_holds_up_no_poll(start, tabs):
    poll_all = tabs(60)
    proxy, drupal = start()
    with Stream(proxy.port, 1) as stream:
        stream.event()
    drupal.behave(hangs=True)
    assert set(poll_all(proxy).values()) == {DRUPAL}
    assert who(proxy.fetch(PATH, headers("alice"))) == SIDECAR
    with Stream(proxy.port, 3) as stream:
        assert stream.only_retries()
    assert who(proxy.fetch(f"{messages_path(3)}?since=0&wait=1", headers("alice")))[0] == 503
    assert set(poll_all(proxy).values()) == {DRUPAL}
    assert len(drupal.confirmations) == 1 + 2
    drupal.behave()
    eventually(lambda: set(poll_all(proxy).values()) == {SIDECAR})


@under_nginx
def test_a_slow_drupal_is_asked_once_for_callers_who_wait_together(start):
    proxy, drupal = start()
    drupal.behave(seconds=1)
    with ThreadPoolExecutor(20) as pool:
        replies = pool.map(lambda _: proxy.sidecar.fetch(PATH, headers("alice")), range(20))
        assert set(map(who, replies)) == {SIDECAR}
    assert len(drupal.confirmations) == 1


@under_nginx
def test_a_drupal_that_refuses_everything_is_not_asked_on_each_poll(start, tabs):
    poll_all = tabs(21)
    proxy, drupal = start()
    drupal.behave(refuses=["/"])

    def poll_and_count():
        assert set(poll_all(proxy).values()) == {(403, "drupal")}
        return len(drupal.confirmations)

    eventually(lambda: poll_and_count() >= 21)
    for _ in range(3):
        poll_and_count()
    assert len(drupal.confirmations) == len(set(drupal.confirmations)) == 21


@pytest.mark.parametrize("kind", ["apache2"])
@pytest.mark.parametrize("mod_php", [True, False], ids=["mod_php", "PHP-FPM"])
def test_a_full_apache_does_not_lock_up(start, mod_php):
    """Requests that wait for a confirmation hold all the workers, of which it needs one."""
    proxy, drupal = start(server={"prefork": True, "mod_php": mod_php})
    drupal.behave(seconds=0.2)
    paths = [f"{messages_path(n)}?since=0&wait=1" for n in (1, 3, 6)] * 10 + [PATH] * 10
    with ThreadPoolExecutor(len(paths)) as pool:
        statuses = list(pool.map(lambda path: proxy.fetch(path, headers("alice")).status, paths))
    assert set(statuses[:30]) <= {200, 503}
    assert set(statuses[30:]) == {200}
    for path in paths[:3]:
        eventually(lambda path=path: who(proxy.fetch(path, headers("alice"))) == SIDECAR)
