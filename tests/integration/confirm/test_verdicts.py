"""What Drupal's answer means for a request, and for how long."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from app.auth.confirm import drupal as drupal_module
from tests.integration.confirm.conftest import transcript
from tests.support.client import PROXIED, answerer, bearer
from tests.support.drupal import ALICE, ANSWERS, messages_path, session_uuid
from tests.support.processes import eventually, free_port
from tests.support.replay import Replay

OURS, DRUPAL, PROXY = "ours", "drupal", "proxy"
EMPTY = "?since=9999"
ENVELOPE = b'{"success":true,"data":[],"hasMore":false,"hasOlder":false,"sessionStatus":"idle"}'


def raw(status, body=b"", length=None, before=b""):
    head = b"HTTP/1.1 %d X\r\nContent-Language: en\r\nContent-Length: %d\r\n\r\n"
    return before + head % (status, length or len(body)) + body


def test_the_first_poll_is_the_confirmation_and_gets_drupals_answer(client, poll, drupal, counted):
    drupal.headers |= {"X-Generator": "Drupal 11", "Set-Cookie": "sso=2; Path=/"}
    first = client.request(f"{messages_path(1)}?since=2", extra=PROXIED)
    assert (first.headers["X-Generator"], first.headers.getlist("Set-Cookie")) == (
        "Drupal 11",
        ["sso=2; Path=/"],
    )
    assert (answerer(first), first.json) == (DRUPAL, drupal.client.page(1, "since=2"))
    assert [poll(), poll(query=EMPTY)] == [OURS, OURS]
    assert (drupal.paths, counted()) == ([f"{messages_path(1)}?since=2"], {"agreed": 1})


@pytest.mark.parametrize("status", [200, 403, 503])
def test_any_other_request_polls_the_newest_rows_and_gets_drupals_cookies(client, drupal, status):
    drupal.headers["Set-Cookie"] = "sso=2"
    drupal.alter = lambda *_: status
    response = client.request(transcript(1))
    assert (response.status_code, response.headers["Set-Cookie"]) == (status, "sso=2")
    assert drupal.paths == [f"{messages_path(1)}?latest=true&limit=20"]


def test_the_recorded_drupal_agrees(make_client, counted):
    with Replay() as recorded:
        client = make_client(drupal_url=recorded.url)
        # Those of alice's sessions whose every row was recorded.
        assert [client.status(n) for n in (1, 2, 6)] == [200] * 3
    assert counted() == {"agreed": 3}


def test_nothing_is_asked_for_a_caller_whom_sql_refuses(client, make_client, drupal):
    plain, served = make_client(), set()
    for answer in ANSWERS:
        request = answer["path"], answer["caller"]
        status = plain.request(*request).status_code
        before = len(drupal.paths)
        assert client.request(*request).status_code == status, request
        assert status in (200, 404) or len(drupal.paths) == before
        served.add(status)
    assert served >= {200, 401, 403}


def test_it_covers_one_login_password_address_host_language_and_session(site, poll, drupal):
    site.set_languages("de")
    assert [poll(), poll(caller="alice_among_other_cookies")] == [DRUPAL, OURS]
    others = [
        poll(2),
        *(poll(caller=name) for name in ("rita", "alice_https", "token alice chat:own")),
        poll(extra={"Authorization": "Basic YTpi"}),
        poll(extra={"X-Forwarded-For": "203.0.113.7"}),
        poll(extra={"Host": "127.0.0.1:8080"}),
    ]
    assert others == [DRUPAL] * 7


def test_each_language_is_confirmed_by_itself(site, client, drupal):
    site.set_languages("de", "fr")
    drupal.alter = lambda path, *_: None if path.startswith("/de") else 403
    statuses = [client.request(p + messages_path(1)).status_code for p in ("", "/de", "/fr")]
    assert statuses == [403, 200, 403]


def test_anonymous_visitors_share_no_confirmation(site, poll):
    site.set_role("anonymous", "view any flowdrop_session")
    assert [poll(caller=name) for name in ("nobody", "nobody", "blocked")] == [DRUPAL, OURS, DRUPAL]


def test_it_lasts_five_minutes(poll, drupal, clock):
    answers = []
    for _ in range(16):
        answers.append(poll())
        clock(40)
    assert answers == ([DRUPAL] + [OURS] * 7) * 2
    assert len(drupal.paths) == 2


@pytest.mark.parametrize(
    "answer",
    [raw(302), raw(403, b"<html>", length=1000), raw(200, ENVELOPE[:-9], length=1000)],
    ids=["a redirect", "a refusal that is cut short", "an envelope that is cut short"],
)
def test_a_refusal_ends_access_at_once(poll, read, drupal, clock, counted, answer):
    assert read() == 200
    clock(301)
    drupal.raw = answer
    assert (read(), poll(), counted()) == (403, PROXY, {"agreed": 1, "refused": 1})
    clock(31)
    drupal.raw = raw(500)
    assert read() == 503
    clock(3)
    drupal.raw = None
    assert (read(), poll()) == (200, OURS)


def test_a_refused_poll_costs_drupal_one_request(client, poll, drupal):
    drupal.alter = lambda *_: 403
    refused = client.request(messages_path(1), extra=PROXIED)
    assert (refused.status_code, answerer(refused)) == (403, DRUPAL)
    assert ([poll(), poll()], len(drupal.paths)) == ([PROXY, PROXY], 1)


def test_the_proxys_own_refusal_is_left_to_the_proxy(poll, drupal):
    drupal.alter, drupal.headers = lambda *_: 403, {"Content-Type": "text/html"}
    assert poll() == PROXY


@pytest.mark.parametrize("path", [transcript(1), "/flowdrop-history/", "/flowdrop-history/usage"])
def test_the_caller_gets_a_challenge(client, drupal, path):
    drupal.alter = lambda *_: None if drupal.requests[-1]["Authorization"] else 401
    drupal.headers["WWW-Authenticate"] = 'Basic realm="Staging"'
    refused = client.request(path)
    assert (refused.status_code, refused.www_authenticate.get("realm")) == (401, "Staging")
    assert client.request(path, extra={"Authorization": "Basic YTpi"}).status_code == 200


def test_early_hints_are_passed_over(poll, drupal):
    drupal.raw = raw(200, ENVELOPE, before=b"HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n" * 2)
    assert [poll(2), poll(2)] == [DRUPAL, OURS]


@pytest.mark.parametrize("origin", ["", "http://127.0.0.1"])
def test_a_redirect_to_a_language_is_followed(site, client, poll, read, drupal, origin):
    site.set_languages("en")

    def redirect(path, *_):
        drupal.headers["Location"] = f"{origin}/en{path}"
        return None if path.startswith("/en/") else 302

    drupal.alter = redirect
    sent_on = client.request(messages_path(3), extra=PROXIED)
    assert (sent_on.status_code, sent_on.location) == (302, f"{origin}/en{messages_path(3)}")
    assert [read(3), poll(3)] == [200, OURS]
    assert client.request("/flowdrop-history/").text.count("/sessions/") == 4
    assert [path.startswith("/en/") for path in drupal.paths].count(False) == 3


@pytest.mark.parametrize("target", ["/fr{}", "http://other.test/en{}", "/en/user/login?to={}"])
def test_any_other_redirect_is_a_refusal(site, read, drupal, target):
    site.set_languages("en")
    drupal.alter = lambda *_: 302
    drupal.headers["Location"] = target.format(messages_path(1))
    assert (read(), len(drupal.paths)) == (403, 1)


@pytest.mark.parametrize("answer", [raw(500), b"HTTP", b"nonsense\r\n"])
def test_without_a_verdict_a_confirmation_stands_for_an_hour(poll, read, drupal, clock, answer):
    poll()
    drupal.raw = answer
    for seconds in (301, *[800] * 4):
        clock(seconds)
        assert (poll(), poll(), read(), read(2)) == (OURS, OURS, 200, 503)
    assert drupal.paths.count(messages_path(1)) == 1 + 5
    clock(110)
    assert (poll() != OURS, read()) == (True, 503)


def test_anothers_failure_revives_nothing(poll, read, drupal, clock):
    poll()
    clock(301)
    drupal.alter = lambda path, *_: 500 if session_uuid(4) in path else 403
    assert (read(4, "bob"), read(), poll()) == (503, 403, PROXY)


@pytest.mark.parametrize("header", ["X-FlowDrop-Sidecar", "X-FlowDrop-Proxy"])
def test_a_request_that_missed_drupal_extends_nothing(poll, read, drupal, clock, header):
    poll()
    clock(301)
    drupal.alter, drupal.headers = lambda *_: 421, {header: "x"}
    assert (poll(), read()) == (PROXY, 503)


def test_a_drupal_that_is_down_is_logged_once(make_client, capsys):
    client = make_client(drupal_url=f"http://127.0.0.1:{free_port()}")
    assert [client.status(1), client.status(1, "rita")] == [503, 503]
    (line,) = (line for line in capsys.readouterr().err.splitlines() if "no_verdict" in line)
    assert "Connection refused" in line


def test_sql_still_decides_each_request(site, client, drupal):
    assert client.status(1) == client.status(2) == 200
    site.sql("UPDATE flowdrop_session SET uid = 3 WHERE id = 2")
    assert client.status(2) == 403
    site.log_out(ALICE)
    assert (client.status(1), len(drupal.paths)) == (403, 2)


def test_a_stale_login_needs_no_hand_over_of_its_own(site, poll):
    site.sql("UPDATE sessions SET timestamp = 1")
    assert [poll(), poll(), poll()] == [DRUPAL, OURS, OURS]


def test_owners_and_administrators_keys_and_commands_go_by_sql(client, drupal, run):
    drupal.alter = lambda *_: 403
    assert client.status(1, bearer("alice")) == client.status(1, bearer("boss")) == 200
    for key, rows in (("alice", 4), ("boss", 5)):
        assert len(client.request("/api/v1/chatmessage/summariser", bearer(key)).json) == rows
    status, said = run("export", "--user=bob", drupal_url=drupal.url)
    assert (status, session_uuid(4) in said, drupal.paths) == (0, True, [])


@pytest.mark.parametrize(
    "path", [messages_path(4), "/api/v1/chatmessage/summariser", "/flowdrop-history/download"]
)
def test_a_reviewers_key_is_refused_with_the_reason(client, make_client, path):
    refused = client.request(path, bearer("rita"), extra=PROXIED)
    assert (refused.status_code, "Use a Drupal token" in refused.text) == (403, True)
    assert make_client().request(path, bearer("rita")).status_code == 200


def test_a_confirmation_is_never_served(make_client):
    client, confirm = make_client(), {"X-FlowDrop-Confirm": "1"}
    for path in (messages_path(1), f"{messages_path(1)}/stream", "/flowdrop-history/"):
        assert client.request(path, extra=confirm).status_code == 409
    assert client.request(messages_path(1), extra=confirm | PROXIED).status_code == 424


def test_a_poll_that_drupal_would_see_otherwise_is_handed_over(client, drupal):
    assert answerer(client.request(messages_path(1), method="HEAD", extra=PROXIED)) == PROXY
    without_marker = {"X-FlowDrop-Can-Fall-Back": "1", "X-Forwarded-For": "203.0.113.7"}
    assert answerer(client.request(messages_path(1), extra=without_marker)) == PROXY
    assert drupal.paths == []


def test_slow_chats_hold_up_no_other_user_and_queue_no_poll(site, poll, read, drupal, cleanup):
    def hang(path, *_):
        drupal.thaw.wait(0 if session_uuid(4) in path else 30)

    per_user, sessions = drupal_module.SLOTS[0], range(100, 120)
    for session in (*sessions, 120):
        site.add_session(session)
    drupal.alter = hang
    with ThreadPoolExecutor(len(sessions)) as pool:
        cleanup.callback(drupal.thaw.set)
        pool.map(poll, sessions)
        eventually(lambda: len(drupal.paths) == per_user)
        assert (poll(120), poll(4, caller="bob"), read(4, "rita")) == (PROXY, DRUPAL, 200)
        drupal.thaw.set()
    assert len(drupal.paths) == per_user + 2


def test_callers_who_wait_together_share_one_request(client, drupal):
    drupal.alter = lambda *_: drupal.thaw.wait(0.3) and None
    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(client.status, [1] * 8)) == {200}
    assert len(drupal.paths) == 1


@pytest.mark.parametrize(
    ("status", "header"),
    [(500, "X-A: 1"), (302, "Set-Cookie: a=1"), (429, "Cache-Control: no-cache, private")],
)
def test_an_early_answer_of_phps_goes_to_the_caller(poll, drupal, status, header):
    drupal.raw = f"HTTP/1.1 {status} X\r\n{header}\r\nContent-Length: 0\r\n\r\n".encode()
    assert poll() == "drupal"


def test_a_redirect_to_no_valid_address_is_a_refusal(read, drupal):
    drupal.raw = b"HTTP/1.1 302 Found\r\nLocation: http://[x/\r\nContent-Length: 0\r\n\r\n"
    assert read() == 403


def test_one_message_goes_to_drupal_until_a_poll_has_been_confirmed(poll, drupal):
    one = f"/{drupal.client.page(1)['data'][0]['id']}/status"
    assert [poll(1, one), poll(1), poll(1, one)] == ["proxy", "drupal", "ours"]
    assert len(drupal.paths) == 1


def test_a_route_that_drupal_lacks_is_confirmed_even_if_marked_to_fall_back(client, drupal):
    response = client.request(transcript(1), extra=PROXIED)
    assert (response.status_code, answerer(response), len(drupal.paths)) == (200, OURS, 1)


def test_one_message_is_confirmed_where_it_cannot_fall_back(client, drupal):
    path = f"{messages_path(1)}/{drupal.client.page(1)['data'][0]['id']}"
    drupal.alter = lambda *_: 403
    assert [client.request(path + end).status_code for end in ("", "/status")] == [403, 403]
