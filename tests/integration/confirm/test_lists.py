"""Requests that cover many sessions."""

import re

import pytest

from app.services.history import selection
from tests.support.drupal import ALICE, message, messages_path, session_uuid
from tests.support.flowise import PATH, Api

READER, ERASER = "token rita chat:all", "token alice chat:own chat:erase"
PAGES = "/flowdrop-history"
STATS = "/api/v1/stats/support_bot"


def hiding(*sessions):
    return lambda path, *_: 403 if any(session_uuid(n) in path for n in sessions) else None


def sessions_in(text):
    return {int(number) for number in re.findall(r"5e551000-0000-4000-8000-(\d{12})", text)}


@pytest.fixture
def hooked(make_client, drupal, site_file):
    return make_client(drupal_url=drupal.url, site_file=site_file(access_hooks=["group"]))


def test_every_route_that_reads_messages_is_confirmed(client, drupal):
    values = {"session_id": session_uuid(1), "uuid": session_uuid(1), "workflow": "support_bot"}
    values["message_id"] = drupal.client.page(1)["data"][0]["id"]
    drupal.alter, statuses = lambda *_: 403, {}
    for rule in client.app.url_map.iter_rules():
        path = re.sub(r"<(?:\w+:)?(\w+)>", lambda match: values.get(match[1], "1"), rule.rule)
        query = "?chatflowid=support_bot" * ("/v1/" in path)
        for method in rule.methods - {"HEAD", "OPTIONS"}:
            statuses[rule.endpoint] = client.request(path + query, ERASER, method).status_code
    unconfirmed = {name for name, status in statuses.items() if status != 403}
    # Streams need gevent, and have tests of their own.
    assert {re.sub(r"^(operations|openapi|swagger_ui)\..*", "", name) for name in unconfirmed} == {
        *("", "history.stylesheet", "pipeline.revalidate", "playground.stream", "sessions.stream")
    }


def test_one_confirmed_session_stands_for_the_others(client, drupal):
    assert sessions_in(client.request(PAGES, "rita").text) == set(range(1, 7))
    assert sessions_in(client.request(f"{PAGES}/download", "rita").text) == {1, 3, 4, 5, 6}
    assert client.request(f"{PAGES}/usage", "rita").status_code == 200
    assert len(drupal.paths) == 1


def test_the_session_of_a_poll_or_transcript_is_that_one(client, drupal):
    assert client.request(f"{PAGES}/sessions/{session_uuid(1)}").status_code == 200
    assert sessions_in(client.request(PAGES).text) == {1, 2, 3, 6}
    assert client.request(f"{PAGES}/sessions/{session_uuid(4)}").status_code == 403
    assert sessions_in(" ".join(drupal.paths)) == {1}


def test_a_session_that_the_caller_has_lost_no_longer_stands_for_others(site, client, drupal):
    client.status(1)
    site.sql("UPDATE flowdrop_session SET uid = 3 WHERE id = 1")
    drupal.alter = lambda *_: 403
    assert client.request(PAGES).status_code == 403


def test_without_a_verdict_nothing_is_listed_or_deleted(site, client, hooked, drupal):
    drupal.alter = lambda *_: 500
    for each in (client, hooked):
        assert each.request(PAGES).status_code == 503
        assert [Api(each).request(m, "", ERASER).status_code for m in ("GET", "DELETE")] == [
            503
        ] * 2
    assert site.value("SELECT COUNT(*) FROM flowdrop_session_message WHERE session_id = 3") == 120


def test_a_caller_without_sessions_sees_an_empty_list(site, client, drupal):
    site.sql("UPDATE flowdrop_session SET uid = 2")
    assert "No conversations yet" in client.request(PAGES, "bob").text
    assert client.request(f"{PAGES}/usage", "bob").status_code == 200
    assert drupal.paths == []


def test_with_access_hooks_refused_sessions_are_left_out(hooked, drupal):
    drupal.alter = hiding(3, 6)
    assert sessions_in(hooked.request(PAGES, "rita").text) == {1, 2, 4, 5}
    assert sessions_in(hooked.request(f"{PAGES}/?q=Line", "rita").text) <= {1, 4, 5}
    for name in ("jsonl", "csv"):
        download = hooked.request(f"{PAGES}/download?format={name}", "rita")
        assert sessions_in(download.text) == {1, 4, 5}
    for path in ("/turns", "/download?by=turn", "/download?by=conversation", "/?outcome=answered"):
        assert {4} <= sessions_in(hooked.request(PAGES + path, "rita").text) <= {1, 2, 4, 5}
    for path in (f"/sessions/{session_uuid(3)}", f"/download?session={session_uuid(3)}"):
        assert hooked.request(PAGES + path, "rita").status_code == 403
    assert sessions_in(Api(hooked).request("GET", "", READER).text) == {1, 4}
    asked = [
        (sent["Cookie"], path) for sent, path in zip(drupal.requests, drupal.paths, strict=True)
    ]
    assert len(asked) == len(set(asked))


def test_a_search_does_not_show_a_refused_match(site, hooked, drupal):
    site.add_message(3, 999, content="needle"), site.add_message(4, 999, content="needle")
    drupal.alter = hiding(3)
    assert sessions_in(hooked.request(f"{PAGES}/?q=needle", "rita").text) == {4}


def test_no_count_or_name_tells_of_a_refused_match(site, hooked, drupal):
    for number in (3, 4):
        site.add_message(number, 999, role="user", content="needle")
    drupal.alter = hiding(4)
    turns = hooked.request(f"{PAGES}/turns?q=needle", "rita").text
    assert (sessions_in(turns), 'id="count"' in turns) == ({3}, False)
    people = hooked.request(f"{PAGES}/people?to=2026-01-31", "rita").text
    assert re.findall('"row">(.*?)<', people) == ["alice"]


def test_a_refusal_shows_that_drupal_decides_by_session(client, drupal):
    drupal.alter = hiding(1, 3)
    assert client.status(3) == 403
    assert sessions_in(client.request(PAGES).text) == {2, 6}


def test_pages_stay_full_and_drupal_is_asked_only_about_them(site, hooked, drupal, monkeypatch):
    monkeypatch.setattr("app.services.history.conversations.SEARCH_SECONDS", 60)
    for n in range(100, 200):
        site.add_session(n, workflow_id="many", changed=2_000_000_000 + n)
    site.add_messages([message(n, 1, timestamp=n, content=str(n)) for n in range(100, 200)])
    drupal.alter = hiding(*range(100, 200, 2))

    def contents(query):
        return [r["content"] for r in hooked.request(f"{PATH[:-11]}many?{query}", ERASER).json]

    assert contents("limit=3&page=2") == ["107", "109", "111"]
    assert contents("limit=2&order=DESC") == ["199", "197"]
    assert len(drupal.paths) == 12 + 3
    assert sessions_in(hooked.request(PAGES).text) == set(range(151, 200, 2))
    assert len(drupal.paths) == 15 + 51


def test_a_delete_spares_refused_sessions(site, hooked, drupal):
    drupal.alter = hiding(3)
    count = "SELECT COUNT(*) FROM flowdrop_session_message WHERE session_id = :n"
    listed = len(Api(hooked).list(caller=ERASER))
    assert Api(hooked).delete(caller=ERASER) == listed > 0
    assert (site.value(count, n=3), site.value(count, n=1)) == (120, 8 - listed)


@pytest.mark.parametrize(("status", "asked"), [(401, 1), (403, 25)])
def test_a_caller_whom_drupal_refuses_everything_gets_403_and_costs_little(
    site, hooked, drupal, status, asked
):
    for number in range(100, 200):
        site.add_session(number)
    drupal.alter = lambda *_: status
    views = (
        "",
        "/usage",
        "/turns",
        "/people",
        "/?user=bob",
        "/?user=nobody",
        "/download?user=nobody",
    )
    for path in (*(PAGES + view for view in views), STATS, PATH):
        assert hooked.request(path, READER).status_code == 403, path
    assert len(drupal.paths) == asked


@pytest.mark.parametrize("status", [409, 500])
def test_one_session_that_drupal_cannot_serve_closes_no_list(client, hooked, drupal, status):
    drupal.alter = lambda path, *_: status if session_uuid(6) in path else None
    assert client.request(PAGES).status_code == 200
    listed = hooked.request(PAGES)
    expected = (200, {1, 2, 3}) if status == 409 else (503, set())
    assert (listed.status_code, sessions_in(listed.text)) == expected


def test_a_refusal_counts_for_all_of_a_users_credentials(client, drupal):
    drupal.alter = hiding(3)
    assert client.status(3) == 403
    assert sessions_in(client.request(f"{PAGES}/download", ERASER).text) == {1, 6}


def test_a_delete_spares_what_is_written_while_drupal_is_asked(site, client, drupal):
    drupal.alter = lambda *_: site.add_message(1, 500, role="user") and None
    assert Api(client).delete(caller=ERASER) > 0
    assert site.value("SELECT COUNT(*) FROM flowdrop_session_message WHERE sequence_number = 500")


@pytest.mark.parametrize(("trouble", "status"), [("logout", 403), (401, 403), (500, 503)])
def test_a_download_is_not_silently_shortened(site, hooked, drupal, monkeypatch, trouble, status):
    monkeypatch.setattr(selection, "_CONFIRMED_AT_ONCE", 1)

    def alter(path, *_):
        if messages_path(3) in path:
            return (site.log_out(ALICE) or 403) if trouble == "logout" else trouble
        return None

    drupal.alter = alter
    assert hooked.request(f"{PAGES}/download").status_code == status


def test_no_link_or_count_tells_of_one_refused_session(site, hooked, drupal):
    site.add_messages([message(4, 10 + n, role="user", content="filler") for n in range(201)])
    drupal.alter = hiding(4)
    found, absent = (hooked.request(f"{PAGES}/turns?q={q}", "rita") for q in ("filler", "absent"))
    assert found.text.replace("filler", "absent") == absent.text
    assert hooked.request(f"{PAGES}/usage?session={session_uuid(4)}", "rita").status_code == 403


@pytest.mark.parametrize("refused", [(1, 3), (3, 6), (1, 6)])
def test_a_person_with_one_confirmed_session_is_listed(hooked, drupal, refused):
    drupal.alter = hiding(*refused)
    assert ">alice<" in hooked.request(f"{PAGES}/people?to=2026-01-31", "rita").text
