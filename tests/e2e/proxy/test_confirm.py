"""Confirmation through the site's own proxy, with a PHP script in Drupal's place."""

import re
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from app.auth.cookie import cookie_name, login_key
from tests.support.confirming import ConfirmingDrupal
from tests.support.drupal import ALICE, BOB, RITA, headers, messages_path, session_uuid
from tests.support.events import Stream
from tests.support.processes import eventually
from tests.support.proxies import BALANCER, BEHIND_BALANCER, who

SIDECAR, DRUPAL = (200, "sidecar"), (200, "drupal")
PATH, NEWEST = messages_path(1), "?latest=true&limit=20"
HOME, ELSEWHERE = "127.0.0.5", "127.0.0.6"
BROWSER = {
    "Cookie": f"sso=a%20b; {headers('alice')['Cookie']}; theme=dark",
    "Host": "127.0.0.1:4443",
    "User-Agent": "Mozilla/5.0 (für alle)".encode().decode("latin-1"),
    "Accept": "*/*",
    "Accept-Encoding": "identity",
    "Accept-Language": "de",
    "Authorization": "Basic YTpi",
    "Connection": "keep-alive",
    "Content-Type": "application/json",
    "If-None-Match": '"old"',
    "X-Request-ID": "the-browsers-own",
    "X-Custom": "1, 2",
}
FORWARDED = {
    "X-Forwarded-For": "198.51.100.1, 203.0.113.9",
    "X-Forwarded-Proto": "http",
    "X-Forwarded-Host": "a.example",
}
# These differ between any two requests, or may differ by the rules.
MAY_DIFFER = re.compile(
    "REQUEST_TIME.*|REMOTE_PORT|HTTP_(X_FLOWDROP_CONFIRM|IF_NONE_MATCH|ACCEPT_ENCODING)"
    # Apache gives these to every request while the include line is there.
    "|(REDIRECT_)?(SCRIPT_UR[IL]|flowdrop_[0-9a-f]+_client)"
)
under_nginx = pytest.mark.parametrize("kind", ["nginx"])
under_apache = pytest.mark.parametrize("kind", ["apache2"])


@pytest.fixture
def start(serve, start_confirming, cleanup):
    def start(**options):
        proxy = start_confirming(**options)
        drupal = ConfirmingDrupal(proxy.folder, serve())
        cleanup.callback(drupal.behave)
        return proxy, drupal

    return start


@pytest.fixture
def tabs(site):
    """Makes a login and a session for each tab. Returns a function that polls for one."""

    def tabs(count):
        numbers = range(100, 100 + count)
        owners = {n: (ALICE, BOB, RITA)[n % 3] for n in numbers}
        logins = ({"uid": owners[n], "sid": login_key(f"tab{n}"), "timestamp": 1} for n in numbers)
        site.insert("sessions", *logins)
        for n in numbers:
            site.add_session(n, owners[n])
            site.add_message(n, 1)

        def poll_all(proxy, query="since=0", only=numbers):
            def poll(n):
                sent = {"Cookie": f"{cookie_name('http', '127.0.0.1')}=tab{n}"}
                return who(proxy.fetch(f"{messages_path(n)}?{query}", sent, source=f"127.1.0.{n}"))

            with ThreadPoolExecutor(len(only)) as pool:
                return list(pool.map(poll, only))

        return poll_all

    return tabs


def seen(request):
    return {name: value for name, value in request.items() if not MAY_DIFFER.fullmatch(name)}


@pytest.mark.parametrize(
    ("source", "forwarded", "options"),
    [(HOME, {}, {}), (HOME, FORWARDED, {}), (BALANCER, FORWARDED, BEHIND_BALANCER)],
    ids=["plain", "forged headers", "behind a balancer"],
)
def test_php_sees_a_confirmation_as_it_would_the_callers_own_request(
    start, kind, source, forwarded, options
):
    own_lines = {
        "nginx": {"below": "set $tenant blue;", "inside": "fastcgi_param TENANT $tenant;"},
        "apache2": {"below": "SetEnvIf Host . TENANT=blue"},
    }
    proxy, drupal = start(server=own_lines[kind], **options)
    odd_poll = f"{PATH}?since=2&odd=%2B%20%26+[]"

    def fetch(path):
        return proxy.fetch(path, BROWSER | forwarded, source=source)

    assert who(fetch(odd_poll)) == DRUPAL
    assert who(fetch(f"{messages_path(3)}?since=0&wait=1")) == SIDECAR
    assert len(drupal.confirmations) == 2
    proxy.remove_include_line()
    fetch(odd_poll), fetch(messages_path(3) + NEWEST)
    passed_on, own = drupal.requests[:2], drupal.requests[2:]
    for confirmation, request in zip(passed_on, own, strict=True):
        assert seen(confirmation) == seen(request)
    assert [(each["REMOTE_ADDR"], each["TENANT"]) for each in own] == [(source, "blue")] * 2


@pytest.mark.parametrize("guard", ["hook", "proxy"])
def test_a_rule_on_addresses_holds(start, kind, guard):
    rule = f"allow {HOME}; deny all;" if kind == "nginx" else f"Require ip {HOME}"
    proxy, drupal = start(server={"inside": rule} if guard == "proxy" else {})
    drupal.behave(refuses_address=ELSEWHERE)
    assert [who(proxy.fetch(PATH, BROWSER, source=HOME)) for _ in range(2)] == [DRUPAL, SIDECAR]
    marker = drupal.requests[0]["HTTP_X_FLOWDROP_CONFIRM"]
    for forged in (
        {},
        {"X-Forwarded-For": HOME, "X-FlowDrop-Sent-X-Forwarded-For": HOME},
        {"X-FlowDrop-Marker": marker, "X-FlowDrop-Address-Header": "X-Forwarded-For"},
        {"Connection": "X-FlowDrop-Marker, X-Forwarded-For, X-FlowDrop-Proxy"},
        {"X-FlowDrop-Confirm": re.sub(r"^\w+", "guessed", marker)},
    ):
        for path in (PATH, PATH, f"{PATH}?since=0&wait=1", f"{PATH}/stream"):
            status = proxy.fetch(path, BROWSER | forged, source=ELSEWHERE).status
            assert status == 403 or (status == 409 and "X-FlowDrop-Confirm" in forged)
    assert [each["REMOTE_ADDR"] for each in drupal.requests].count(HOME) == 1


@under_nginx
def test_a_password_in_the_php_location_holds(start, run, tmp_path):
    (tmp_path / "users").write_text("a:{PLAIN}b\n")
    proxy, _ = start(
        server={"inside": f"auth_basic Staging; auth_basic_user_file {tmp_path}/users;"}
    )
    assert [who(proxy.fetch(PATH, BROWSER)) for _ in range(2)] == [DRUPAL, SIDECAR]
    wrong = {"Authorization": f"Basic {b64encode(b'a:c').decode()}"}
    for sent in (headers("alice"), headers("alice") | wrong):
        for path in (PATH, PATH, f"{PATH}/stream"):
            refused = proxy.fetch(path, sent)
            assert (refused.status, refused.headers["WWW-Authenticate"]) == (
                *(401, 'Basic realm="Staging"'),
            )
    url = f"http://127.0.0.1:{proxy.port}"
    check = {"check_cookie": BROWSER["Cookie"], "drupal_url": url}
    assert "Set FLOWDROP_CHECK_PASSWORD" in run("doctor", "--url", url, **check)[1]
    status, said = run("doctor", "--url", url, check_password="a:b", **check)
    assert (status, "answered a poll with that login" in said) == (0, True), said


@under_nginx
def test_the_sites_cache_keeps_no_chat(start, tmp_path):
    server = {
        "http": f"fastcgi_cache_path {tmp_path}/cache keys_zone=site:1m;",
        "below": "fastcgi_cache site; fastcgi_cache_key $request_uri; fastcgi_cache_valid 200 1h;",
        "inside": "set $skip $http_cookie; fastcgi_no_cache $skip; fastcgi_cache_bypass $skip;",
    }
    proxy, _ = start(server=server)
    for path in (PATH, f"{PATH}?since=2026-01-19"):
        assert b"order 4711" in proxy.fetch(path, BROWSER).body
        assert who(proxy.fetch(path)) == (403, "drupal")


@under_nginx
def test_a_rule_above_the_include_line_refuses_no_poll(start, run):
    proxy, drupal = start(server={"above": f"if ($remote_addr != {HOME}) {{ return 403; }}"})
    assert [who(proxy.fetch(PATH, BROWSER, source=HOME)) for _ in range(2)] == [DRUPAL] * 2
    assert (len(drupal.requests), drupal.confirmations) == (2, [])


@pytest.mark.parametrize("trusted", [BALANCER, "127.0.0.1"])
def test_a_sites_own_real_ip_setting_is_kept_and_cannot_be_misused(start, run, kind, trusted):
    lines = {
        "nginx": f"set_real_ip_from {trusted}; real_ip_header X-Forwarded-For;",
        "apache2": f"RemoteIPHeader X-Forwarded-For\nRemoteIPInternalProxy {trusted}",
    }
    proxy, drupal = start(server={"http": lines[kind], "remoteip": True})
    sent = BROWSER | {"X-Forwarded-For": "203.0.113.9"}
    if kind == "apache2":
        assert [who(proxy.fetch(PATH, sent, source=HOME)) for _ in range(2)] == [DRUPAL] * 2
        assert drupal.confirmations == []
        status, said = run("doctor", "--url", f"http://127.0.0.1:{proxy.port}")
        advised = re.findall(r"^ +(Define \w+_address_header .*|RemoteIPInt.*)", said, re.M)
        assert (status, len(advised)) == (1, 3)
        # In the global context, as the site's own lines are.
        proxy.edit(lines[kind], "\n".join([lines[kind], *advised]))
    before = len(drupal.requests)
    for source, session in ((trusted, 3), (ELSEWHERE, 6)):
        answers = [who(proxy.fetch(messages_path(session), sent, source=source)) for _ in range(3)]
        # nginx would believe the client's own header, if it came from a trusted sidecar.
        is_carried = (kind, trusted, source) != ("nginx", "127.0.0.1", ELSEWHERE)
        assert answers[-1] == (SIDECAR if is_carried else DRUPAL)
    addresses = [each["REMOTE_ADDR"] for each in drupal.requests[before:]]
    assert (addresses[0], set(addresses[1:])) == ("203.0.113.9", {ELSEWHERE})


def test_files_without_a_secret_confirm_only_this_machine(start):
    proxy, drupal = start(secret="")
    for source, last in ((HOME, DRUPAL), ("127.0.0.1", SIDECAR)):
        assert [who(proxy.fetch(PATH, BROWSER, source=source)) for _ in range(2)] == [DRUPAL, last]
    assert [each["REMOTE_ADDR"] for each in drupal.requests] == [HOME, HOME, "127.0.0.1"]


def test_the_last_releases_files_keep_every_chat_working(start, run):
    proxy, drupal = start(files=Path(__file__).parents[2] / "compat/released/0.3")
    assert [who(proxy.fetch(PATH, BROWSER, source=HOME)) for _ in range(2)] == [DRUPAL] * 2
    assert (len(drupal.requests), drupal.confirmations) == (2, [])
    with Stream(proxy.port, 1) as stream:
        assert len(stream.event()[1]["data"]) == 8
    assert proxy.fetch("/api/flowdrop/pipeline/1", BROWSER, source=HOME).json["drupal"]
    status, said = run("doctor", "--url", f"http://127.0.0.1:{proxy.port}")
    assert (status, "not this release's" in said) == (1, True)


def test_drupals_headers_reach_the_caller_once(start, kind):
    buffers = "fastcgi_buffer_size 16k; fastcgi_buffers 8 16k;" if kind == "nginx" else ""
    proxy, drupal = start(server={"inside": buffers})
    drupal.behave(headers=["Set-Cookie: a=1", "Set-Cookie: b=2", f"X-Tags: {'t' * 7000}"])
    for path in (PATH, f"{messages_path(3)}?since=0&wait=1"):
        reply = proxy.fetch(path, BROWSER)
        assert reply.headers.get_all("Set-Cookie") == ["a=1", "b=2"]
    assert len(drupal.requests) == 2


def test_compare_and_doctor_use_the_logins_own_address(site, start, run):
    site.sql("UPDATE sessions SET hostname = :address", address=HOME)
    proxy, drupal = start()
    url = f"http://127.0.0.1:{proxy.port}"
    check = {"check_cookie": BROWSER["Cookie"], "drupal_url": url}
    status, said = run("compare", url, "--sessions=1", **check)
    assert (status, "The answers match." in said) == (0, True), said
    status, said = run("doctor", "--url", url, **check)
    assert (status, "answered a poll with that login" in said) == (0, True), said
    logins = {(r["REMOTE_ADDR"], r["HTTP_COOKIE"]) for r in drupal.requests if "HTTP_COOKIE" in r}
    assert logins == {(HOME, BROWSER["Cookie"])}


@pytest.mark.parametrize(
    ("rules", "status"),
    [({}, 200), ({"seconds": 0.3}, 200), ({"refuses": ["/"]}, 403), ({"fails": ["/"]}, 500)],
)
def test_polls_never_cost_drupal_more_than_without_the_sidecar(start, tabs, rules, status):
    poll_all = tabs(12)
    proxy, drupal = start()
    drupal.behave(**rules)
    for _ in range(3):
        before = len(drupal.requests)
        answers = poll_all(proxy)
        assert {answer[0] for answer in answers} == {status}
        assert len(drupal.requests) - before == answers.count((status, "drupal"))


@under_nginx
def test_long_polls_that_open_together_on_a_slow_drupal_are_all_served(start, tabs):
    poll_all = tabs(30)
    proxy, drupal = start()
    drupal.behave(seconds=0.2)
    assert poll_all(proxy, "since=0&wait=1") == [SIDECAR] * 30
    assert (poll_all(proxy), len(drupal.requests)) == ([SIDECAR] * 30, 30)


@under_apache
@pytest.mark.parametrize("prefork", [True, False])
def test_tabs_of_one_chat_share_a_confirmation(start, prefork):
    proxy, drupal = start(server={"prefork": prefork})
    drupal.behave(seconds=0.5)
    with ThreadPoolExecutor(5) as pool:
        polls = pool.map(lambda _: proxy.fetch(f"{PATH}?since=0&wait=1", BROWSER), range(5))
        assert (list(map(who, polls)), len(drupal.requests)) == ([SIDECAR] * 5, 1)


@under_nginx
def test_chats_on_which_drupal_hangs_lock_no_one_out(start, tabs):
    poll_all = tabs(9)
    proxy, drupal = start()
    drupal.behave(hangs=[session_uuid(100), session_uuid(101)])
    with ThreadPoolExecutor() as pool:
        hanging = pool.submit(poll_all, proxy, only=(100, 101))
        eventually(lambda: len(drupal.requests) >= 2)
        assert poll_all(proxy, "since=0&wait=1", range(102, 109)) == [SIDECAR] * 7
        drupal.behave()
    assert hanging.result() == [DRUPAL] * 2


@under_apache
@pytest.mark.parametrize("mod_php", [True, False], ids=["mod_php", "PHP-FPM"])
def test_an_apache_with_10_workers_answers_30_first_polls(start, tabs, mod_php):
    poll_all = tabs(30)
    proxy, drupal = start(server={"prefork": True, "mod_php": mod_php})
    drupal.behave(seconds=0.2)
    assert (poll_all(proxy), len(drupal.requests)) == ([DRUPAL] * 30, 30)
    eventually(lambda: poll_all(proxy) == [SIDECAR] * 30)


def test_the_proxy_takes_for_a_long_poll_just_what_the_sidecar_holds(start):
    proxy, _ = start()
    proxy.sidecar.kill()
    held = (
        *("since=9&wait=20", "wait=0&since=9&wait=.5", "since=9&wait=1&before=&latest=no"),
        *("since=9&wait=1&latest=true&latest=0", "before=5&since=9&wait=1&before="),
        *("since=9&wait=1&latest=+no", "since=9&wait=1&tags%5B%5D=a%20%7Bb%3A"),
    )
    plain = (
        *("latest=true&wait=20", "since=9&latest=YES&wait=20", "since=9&before=5&wait=20"),
        *("wait=20", "since=9&wait=20&wait=0", "since=9&wait=20s", "since=9&await=1"),
        *("since=9&wait=1&since=", "since=9&wait=1&since=x", "since=9&wait=1&wait"),
        *(f"latest={on}&since=5&wait=20" for on in ("+true", "%20true", "1+", "on%0A", "%54rue")),
        *("since=9&wait=1&before=%35", "since=9&wait=1&%6Catest=1", "since=9&wait=1&wai%74=0"),
    )
    for query in (*held, *plain):
        status = proxy.fetch(f"{PATH}?{query}", headers("alice")).status
        assert (status == 200) == (query in plain), query


@under_apache
@pytest.mark.parametrize("is_check", [False, True], ids=["long polls", "doctor's check"])
def test_callers_who_wait_leave_an_apache_with_10_workers_some_for_drupal(start, tabs, is_check):
    poll_all = tabs(30)
    proxy, drupal = start(server={"prefork": True, "mod_php": True})
    drupal.behave(seconds=0.2)
    if is_check:
        path, sent = f"{PATH}?since=0&wait=1", {"X-FlowDrop-Check": "1"}
        with ThreadPoolExecutor(30) as pool:
            replies = list(pool.map(lambda _: proxy.fetch(path, sent, source=HOME), range(30)))
        results = {reply.json["confirmation"] for reply in replies}
        assert {"ready"} <= results <= {"ready", "busy: try again"}
    else:
        # Each request that Drupal gets has found a worker in time. The rest are told to come back.
        answers = poll_all(proxy, "since=0&wait=1")
        assert answers.count(SIDECAR) == len(drupal.requests) >= 6
        eventually(lambda: poll_all(proxy, "since=0&wait=1") == [SIDECAR] * 30)


@under_apache
def test_a_remote_ip_block_that_was_idle_lets_no_caller_choose_an_address(start):
    lines = "RemoteIPHeader X-Forwarded-For\nRemoteIPInternalProxy 10.0.0.1"
    proxy, drupal = start(server={"below": f"<IfModule remoteip_module>\n{lines}\n</IfModule>"})
    proxy.fetch("/node/1", {"X-Forwarded-For": "203.0.113.9"}, source=HOME)
    assert [each["REMOTE_ADDR"] for each in drupal.requests] == [HOME]


@under_nginx
def test_the_sites_rate_limit_holds_for_polls_that_fall_back(start):
    server = {
        "http": "limit_req_zone $binary_remote_addr zone=site:1m rate=1r/m;",
        "inside": "limit_req zone=site burst=1 nodelay;",
    }
    proxy, drupal = start(server=server)
    assert [proxy.fetch(PATH, source=HOME).status for _ in range(4)] == [403, 403, 503, 503]
    assert len(drupal.requests) == 2
