"""What Drupal's answer means for a request, and for how long."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from app.auth.confirm import confirmer, scheduler
from tests.support.client import bearer
from tests.support.drupal import ALICE, ANSWERS, messages_path, session_uuid
from tests.support.processes import eventually, free_port
from tests.support.replay import Replay

REFUSALS = [401, 403, 404, 301, 302, 307]
FAILURES = [204, 400, 409, 429, 500, 503]


def test_a_poll_is_handed_over_until_drupal_has_confirmed(poll, drupal, counted):
    assert [poll(), poll(), poll(query="?since=999")] == [424, 200, 200]
    assert drupal.paths == [f"{messages_path(1)}?latest=true&limit=20"]
    assert counted() == {"agreed": 1}


def test_any_other_request_waits(client, drupal):
    row = client.page(1)["data"][0]["id"]
    assert client.request(f"{messages_path(1)}/{row}/status").status_code == 200
    assert len(drupal.paths) == 1


def test_the_recorded_drupal_agrees(make_client, counted):
    with Replay() as recorded:
        client = make_client(drupal_url=recorded.url)
        # Those of alice's sessions whose every row was recorded.
        assert [client.status(n) for n in (1, 2, 6)] == [200] * 3
    assert counted() == {"agreed": 3}


def test_every_recorded_caller_gets_the_same_status(client, make_client, drupal):
    plain, served = make_client(), set()
    for answer in ANSWERS:
        asked = answer["path"], answer["caller"]
        status = plain.request(*asked).status_code
        before = len(drupal.paths)
        assert client.request(*asked).status_code == status, asked
        assert status in (200, 404) or len(drupal.paths) == before, "SQL refused this caller"
        served.add(status)
    assert served >= {200, 401, 403}


def test_it_covers_one_credential_and_one_session(poll, drupal):
    poll()
    others = [(2, "alice"), (1, "rita"), (1, "alice_https"), (1, "token alice chat:own")]
    assert [poll(session, caller=caller) for session, caller in others] == [424] * 4
    assert poll(caller="alice_among_other_cookies") == 200
    assert len(drupal.paths) == 5


@pytest.mark.parametrize("status", REFUSALS)
def test_a_refusal(client, poll, drupal, clock, counted, status):
    row = "/" + drupal.client.page(1)["data"][0]["id"]
    drupal.alter = lambda *_: status
    response = client.request(messages_path(1))
    assert (response.status_code, response.json["code"]) == (403, "ACCESS_DENIED")
    drupal.alter = lambda *_: None
    clock(28)
    assert [poll(query=query) for query in ("", row, f"{row}/status")] == [424] * 3
    assert (client.status(1), counted()) == (403, {"refused": 1})
    clock(3)
    assert (client.status(1), poll()) == (200, 200)


def test_polls_that_stay_refused_ask_less_and_less_often(poll, drupal, clock):
    drupal.alter = lambda *_: 403
    for _ in range(90):
        assert poll() == 424
        clock(10)
    assert len(drupal.paths) == len([0, 30, 90, 210, 450, 750])


@pytest.mark.parametrize(
    ("alter", "headers"),
    [
        *((lambda *_, status=status: status, {}) for status in FAILURES),
        (lambda _, __, body: body.update(success=False), {}),
        (lambda _, __, body: body.update(data={}), {}),
        (lambda _, __, body: body.clear(), {}),
        (lambda *_: None, {"X-FlowDrop-Sidecar": "0.2.0"}),
        (lambda *_: 403, {"X-FlowDrop-Sidecar": "0.2.0"}),
    ],
)
def test_no_verdict(client, poll, drupal, clock, counted, alter, headers):
    drupal.alter, drupal.headers = alter, headers
    response = client.request(messages_path(1))
    assert (response.status_code, response.json["code"]) == (503, "UNAVAILABLE")
    assert (poll(), counted()) == (424, {"no_verdict": 1})
    drupal.alter, drupal.headers = lambda *_: None, {}
    clock(int(response.headers["Retry-After"]))
    assert client.status(1) == 200


def test_a_drupal_that_is_down_is_logged_once(make_client, settle, capsys):
    client = make_client(drupal_url=f"http://127.0.0.1:{free_port()}")
    assert [client.status(1), client.status(1, "rita")] == [503, 503]
    settle()
    (line,) = (line for line in capsys.readouterr().err.splitlines() if "no_verdict" in line)
    assert "Connection refused" in line


def test_an_answer_after_the_time_limit_is_no_verdict_but_counts_later(
    client, poll, drupal, counted, settle, monkeypatch
):
    monkeypatch.setattr(scheduler, "VERDICT_SECONDS", 0.1)
    drupal.alter = lambda *_: drupal.thaw.wait(30) and None
    assert (client.status(1), client.status(1)) == (503, 503)
    eventually(lambda: counted() == {"no_verdict": 1})
    drupal.thaw.set()
    settle()
    assert (poll(), len(drupal.paths)) == (200, 1)


def test_a_confirmation_in_use_is_renewed_before_it_ends(poll, drupal, clock):
    poll()
    for _ in range(120):
        clock(9)
        assert poll() == 200
    assert len(drupal.paths) in (4, 5)


def test_tabs_renew_at_different_moments(site, poll, drupal, clock):
    sessions = range(100, 120)
    for session in sessions:
        site.add_session(session)
        poll(session)
    asked = []
    for seconds in (230, 42, 20):
        clock(seconds)
        assert {poll(session) for session in sessions} == {200}
        asked.append(len(drupal.paths))
    assert asked[0] == 20 < asked[1] < asked[2] == 40


def test_a_confirmation_ends_after_five_minutes(poll, drupal, clock):
    poll()
    clock(301)
    drupal.alter = lambda *_: 403
    assert [poll(), poll()] == [424, 424]


def test_a_refused_renewal_counts_at_once(client, poll, drupal, clock):
    poll()
    clock(291)
    drupal.alter = lambda *_: 403
    poll()
    assert (poll(), client.status(1)) == (424, 403)
    clock(31)
    drupal.alter = lambda *_: 500
    assert (client.status(1), poll()) == (503, 424)


def test_without_a_verdict_a_confirmation_stands_for_an_hour(client, poll, drupal, clock):
    poll()
    drupal.alter = lambda *_: 503
    for seconds in (291, *[100] * 32):
        clock(seconds)
        assert (poll(), client.status(1)) == (200, 200)
    clock(110)
    assert (poll(), client.status(1)) == (424, 503)


@pytest.mark.parametrize(("later", "status"), [(403, 403), (502, 200)])
def test_an_old_failure_counts_only_if_drupal_still_fails(
    client, poll, drupal, clock, later, status
):
    poll()
    clock(291)
    drupal.alter = lambda *_: 502
    poll()
    clock(3000)
    drupal.alter = lambda *_: later
    assert client.request("/flowdrop-history/download").status_code == status


def test_a_full_queue_does_not_bring_an_ended_confirmation_back(
    site, client, poll, drupal, clock, counted, monkeypatch
):
    poll()
    clock(3000)
    drupal.alter = lambda *_: drupal.thaw.wait(30) and 403
    monkeypatch.setattr(scheduler, "VERDICT_SECONDS", 0.1)
    for session in range(100, 110):
        site.add_session(session)
        for caller in ("alice", "rita", "boss", "admin"):
            poll(session, caller=caller, wait=False)
    assert [poll(wait=False), client.status(1), poll(wait=False)] == [424, 503, 424]
    eventually(lambda: counted() == {"agreed": 1, "no_verdict": 2})


def test_each_language_is_confirmed_by_itself(site, client, drupal):
    site.set_languages("de", "fr")
    drupal.alter = lambda path, *_: None if path.startswith("/de") else 403
    statuses = [client.request(p + messages_path(1)).status_code for p in ("", "/de", "/fr")]
    assert statuses == [403, 200, 403]


def test_a_stray_header_beside_a_cookie_gets_no_new_try(client, drupal):
    drupal.alter = lambda *_: 403
    for number in range(3):
        client.request(messages_path(1), extra={"Authorization": f"x{number}"})
    assert len(drupal.paths) == 1


def test_sql_still_decides_each_request(site, client, drupal):
    assert client.status(1) == client.status(2) == 200
    site.sql("UPDATE flowdrop_session SET uid = 3 WHERE id = 2")
    assert client.status(2) == 403
    site.log_out(ALICE)
    assert (client.status(1), len(drupal.paths)) == (403, 2)


def test_a_stale_login_needs_no_hand_over_of_its_own(site, poll):
    site.sql("UPDATE sessions SET timestamp = 1")
    assert [poll(), poll(), poll()] == [424, 200, 200]


def test_api_keys_and_commands_go_by_sql(client, drupal, run):
    drupal.alter = lambda *_: 403
    assert client.status(1, bearer("alice")) == 200
    assert len(client.request("/api/v1/chatmessage/summariser", bearer("alice")).json) == 4
    status, said = run("export", "--user=bob", drupal_url=drupal.url)
    assert (status, session_uuid(4) in said, drupal.paths) == (0, True, [])


def test_anonymous_callers_share_a_confirmation(site, poll, drupal):
    site.set_role("anonymous", "view any flowdrop_session")
    assert [poll(caller=name) for name in ("anonymous", "nobody", "blocked")] == [424, 200, 200]
    assert [request["Cookie"] for request in drupal.requests] == [None]


def test_the_least_recently_used_confirmation_is_forgotten(poll, monkeypatch):
    monkeypatch.setattr(confirmer, "MAX_REMEMBERED", 2)
    assert [poll(session) for session in (1, 2, 1, 3, 1, 2)] == [424, 424, 200, 424, 200, 424]


def test_a_confirmation_is_never_served(make_client):
    client, confirm = make_client(), {"X-FlowDrop-Confirm": "1"}
    for path in (messages_path(1), f"{messages_path(1)}/stream", "/flowdrop-history/"):
        assert client.request(path, extra=confirm).status_code == 409
    proxied = confirm | {"X-FlowDrop-Can-Fall-Back": "1"}
    assert client.request(messages_path(1), extra=proxied).status_code == 424


def test_a_hanging_drupal_gets_two_requests_and_each_caller_a_turn(site, poll, drupal, settle):
    drupal.alter = lambda *_: drupal.thaw.wait(30) and None
    for session in range(100, 150):
        site.add_session(session)
        assert poll(session, wait=False) == poll(session, wait=False) == 424
    for caller in ("rita", "boss", "admin"):
        assert poll(caller=caller, wait=False) == 424
    eventually(lambda: len(drupal.requests) == 2)
    assert len({request["Cookie"] for request in drupal.requests}) == 2
    drupal.thaw.set()
    settle()
    assert [poll(caller=caller) for caller in ("rita", "boss", "admin")] == [200] * 3
    assert len(drupal.requests) == 8 + 3


def test_one_users_waiting_requests_leave_room_for_others(site, client, poll, drupal):
    def alter(path, *_):
        drupal.thaw.wait(0 if session_uuid(4) in path else 30)

    drupal.alter, sessions = alter, range(100, 140)
    for session in sessions:
        site.add_session(session)
    with ThreadPoolExecutor(len(sessions)) as pool:
        pool.map(client.status, sessions)
        eventually(lambda: sum("(_run)" in t.name for t in threading.enumerate()) == len(sessions))
        eventually(lambda: poll(4, caller="bob", wait=False) == 200, 15)
        drupal.thaw.set()


def test_confirmations_stand_while_drupal_is_too_slow_to_be_asked(
    site, poll, drupal, clock, counted, monkeypatch
):
    sessions = range(100, 120)
    for session in sessions:
        site.add_session(session)
        poll(session)
    monkeypatch.setattr(scheduler, "VERDICT_SECONDS", 0.1)
    drupal.alter = lambda *_: drupal.thaw.wait(30) and None
    clock(291)
    for session in sessions:
        poll(session, wait=False)
    eventually(lambda: counted().get("no_verdict") == 1)
    clock(60)
    assert {poll(session, wait=False) for session in sessions} == {200}
    assert len(drupal.requests) == 21
