"""Requests that cover many sessions."""

import html
import re

import pytest

from app.history import selection
from tests.support.drupal import ALICE, message, messages_path, session_uuid
from tests.support.flowise import PATH, Api
from tests.support.rows import question, step, write

READER, ERASER = "token rita chat:all", "token alice chat:own chat:erase"
PAGES = "/flowdrop-history"
STATS = "/api/v1/stats/support_bot"


def hiding(*sessions):
    return lambda path, *_: 403 if any(session_uuid(n) in path for n in sessions) else None


def sessions_in(text):
    return {int(number) for number in re.findall(r"5e551000-0000-4000-8000-(\d{12})", text)}


def test_no_route_names_quotes_or_deletes_a_refused_session(site, client, drupal):
    values = {"session_id": session_uuid(1), "uuid": session_uuid(1), "workflow": "support_bot"}
    values["message_id"] = drupal.client.page(1)["data"][0]["id"]
    drupal.alter = lambda *_: 403
    for rule in client.app.url_map.iter_rules():
        path = re.sub(r"<(?:\w+:)?(\w+)>", lambda match: values.get(match[1], "1"), rule.rule)
        query = "?chatflowid=support_bot" if "/v1/" in path else ""
        for method in rule.methods - {"HEAD", "OPTIONS"}:
            response = client.request(path + query, ERASER, method)
            assert response.status_code != 500
            text = response.text
            if path == "/metrics":  # A measured value may have any digits. Its labels may not.
                text = re.sub(r"(?m) [0-9.e+-]+$", "", text)
            # This Drupal refuses with the whole page, which a poll passes on.
            if not rule.endpoint.endswith(".page"):
                assert not re.search("5e551000|4711|Line 1|Every kind", text), path
    assert site.value("SELECT COUNT(*) FROM flowdrop_session_message") == 137


def test_a_caller_without_sessions_sees_an_empty_list(site, client, drupal):
    site.sql("UPDATE flowdrop_session SET uid = 2")
    assert "No conversations yet" in client.request(PAGES, "bob").text
    assert client.request(f"{PAGES}/usage", "bob").status_code == 200
    assert drupal.paths == []


def test_refused_sessions_are_left_out(client, drupal):
    drupal.alter = hiding(3, 6)
    assert sessions_in(client.request(PAGES, "rita").text) == {1, 2, 4, 5}
    assert sessions_in(client.request(f"{PAGES}/?q=Line", "rita").text) <= {1, 4, 5}
    for name in ("jsonl", "csv"):
        download = client.request(f"{PAGES}/download?format={name}", "rita")
        assert sessions_in(download.text) == {1, 4, 5}
    for path in ("/turns", "/download?by=turn", "/download?by=conversation", "/?outcome=answered"):
        assert {4} <= sessions_in(client.request(PAGES + path, "rita").text) <= {1, 2, 4, 5}
    for path in (f"/sessions/{session_uuid(3)}", f"/download?session={session_uuid(3)}"):
        assert client.request(PAGES + path, "rita").status_code == 403
    assert sessions_in(Api(client).request("GET", "", READER).text) == {1, 4}
    asked = [
        (sent["Cookie"], path) for sent, path in zip(drupal.requests, drupal.paths, strict=True)
    ]
    assert len(asked) == len(set(asked))


def test_a_search_does_not_show_a_refused_match(site, client, drupal):
    site.add_message(3, 999, content="needle"), site.add_message(4, 999, content="needle")
    drupal.alter = hiding(3)
    assert sessions_in(client.request(f"{PAGES}/?q=needle", "rita").text) == {4}


def test_the_table_of_steps_quotes_no_refused_session(site, client, drupal):
    write(site, 2, question(), step("failed: shown", node="a"))
    hidden = step("failed: refused", "refused.1", "refused"), step(node="a", label="refused")
    write(site, 4, question(), *hidden)
    drupal.alter = hiding(4)
    page = client.request(f"{PAGES}/steps?to=2026-03-02&from=2026-03-02", "rita").text
    assert ("shown" in page, "Model" in page, "refused" in page) == (True, True, False)


def test_no_count_or_name_tells_of_a_refused_match(site, client, drupal):
    for number in (3, 4):
        site.add_message(number, 999, role="user", content="needle")
    drupal.alter = hiding(4)
    turns = client.request(f"{PAGES}/turns?q=needle", "rita").text
    assert (sessions_in(turns), 'id="count"' in turns) == ({3}, False)
    people = client.request(f"{PAGES}/people?to=2026-01-31", "rita").text
    assert re.findall("<bdi>(.*?)</bdi></th>", people) == ["alice"]


def test_pages_stay_full_and_drupal_is_asked_only_about_them(site, client, drupal, monkeypatch):
    monkeypatch.setattr("app.history.lists.SEARCH_SECONDS", 60)
    for n in range(100, 200):
        site.add_session(n, workflow_id="many", changed=2_000_000_000 + n)
    site.add_messages([message(n, 1, timestamp=n, content=str(n)) for n in range(100, 200)])
    drupal.alter = hiding(*range(100, 200, 2))

    def contents(query):
        return [r["content"] for r in client.request(f"{PATH[:-11]}many?{query}", ERASER).json]

    assert contents("limit=3&page=2") == ["107", "109", "111"]
    assert contents("limit=2&order=DESC") == ["199", "197"]
    assert len(drupal.paths) == 12 + 3
    assert sessions_in(client.request(PAGES).text) == set(range(151, 200, 2))
    assert len(drupal.paths) == 15 + 51


def test_a_delete_spares_refused_sessions(site, client, drupal):
    drupal.alter = hiding(3)
    count = "SELECT COUNT(*) FROM flowdrop_session_message WHERE session_id = :n"
    listed = len(Api(client).list(caller=ERASER))
    assert Api(client).delete(caller=ERASER) == listed > 0
    assert (site.value(count, n=3), site.value(count, n=1)) == (120, 8 - listed)


def test_a_delete_spares_what_is_written_while_drupal_is_asked(site, client, drupal):
    drupal.alter = lambda *_: site.add_message(1, 500, role="user") and None
    assert Api(client).delete(caller=ERASER) > 0
    assert site.value("SELECT COUNT(*) FROM flowdrop_session_message WHERE sequence_number = 500")


@pytest.mark.parametrize(("trouble", "status"), [("logout", 403), (401, 403), (500, 503)])
def test_a_download_is_not_silently_shortened(site, client, drupal, monkeypatch, trouble, status):
    monkeypatch.setattr(selection, "LOADED_AT_ONCE", 1)

    def alter(path, *_):
        if messages_path(3) in path:
            return (site.log_out(ALICE) or 403) if trouble == "logout" else trouble
        return None

    drupal.alter = alter
    assert client.request(f"{PAGES}/download").status_code == status


def test_no_link_or_count_tells_of_one_refused_session(site, client, drupal):
    site.add_messages([message(4, 10 + n, role="user", content="filler") for n in range(201)])
    drupal.alter = hiding(4)
    found, absent = (client.request(f"{PAGES}/turns?q={q}", "rita") for q in ("filler", "absent"))
    assert found.text.replace("filler", "absent") == absent.text
    assert client.request(f"{PAGES}/usage?session={session_uuid(4)}", "rita").status_code == 403


@pytest.mark.parametrize("refused", [(1, 3), (3, 6), (1, 6)])
def test_a_person_with_one_confirmed_session_is_listed(client, drupal, refused):
    drupal.alter = hiding(*refused)
    assert ">alice<" in client.request(f"{PAGES}/people?to=2026-01-31", "rita").text


def test_an_administrators_reads_need_one_confirmed_session(site, client, drupal):
    drupal.alter = hiding(6, 5, 3)
    assert sessions_in(client.request(PAGES, "boss").text) == set(range(1, 7))
    assert sessions_in(client.request(f"{PAGES}/download", "boss").text) == {1, 3, 4, 5, 6}
    assert len(drupal.paths) == 3
    drupal.alter = lambda *_: 403
    assert client.request(PAGES, "admin").status_code == 403


def test_an_administrators_deletes_are_confirmed_one_by_one(site, client, drupal):
    site.set_role("administrator", is_admin=True)
    site.give_role(ALICE, "administrator")
    site.set_config(
        "simple_oauth.oauth2_scope.chat_erase",
        {
            "granularity_id": "permission",
            "granularity_configuration": {"permission": "administer flowdrop"},
        },
    )
    drupal.alter = hiding(3)
    assert {row["sessionId"][-1] for row in Api(client).list(caller=ERASER)} == {"1", "3", "4"}
    assert Api(client).delete(caller=ERASER) == 3 + 4


@pytest.mark.parametrize("path", ["/", "/turns", "/people?to=1970-01-09", "/usage?to=1970-01-09"])
@pytest.mark.sql
def test_however_many_refused_sessions_come_first(site, client, drupal, path):
    numbers = range(100, 161)
    for n in numbers:
        site.add_session(n, changed=2_000_000_000 + n)
    site.add_messages(
        [message(n, i, role="user", timestamp=1000 * n) for n in numbers for i in range(5)]
    )
    site.sql("DELETE FROM flowdrop_session WHERE id < 100")
    drupal.alter = hiding(*numbers[1:])
    page = client.request(PAGES + path, "rita")
    assert page.status_code == 200
    assert "usage" in path or sessions_in(page.text) == {100} or ">alice<" in page.text
    assert len(drupal.paths) == len(numbers)


def test_a_caller_whom_drupal_refuses_everything_gets_no_total_or_name(client, drupal):
    drupal.alter = lambda *_: 403
    views = ("/usage", "/people", "/?user=bob", "/?user=nobody", "/download?workflow=nope")
    for path in (*(PAGES + view for view in views), STATS, PATH):
        assert client.request(path, READER).status_code == 403, path
    for path in (PAGES, f"{PAGES}/turns"):
        page = client.request(path, READER).text
        assert ("Nothing that you may view" in page, "support_bot" in page) == (True, False)
    assert len(drupal.paths) == 6


def test_totals_go_by_permissions_but_one_persons_counts_do_not(client, drupal):
    def conversations(query):
        path = f"{PAGES}/usage/download?by=workflow&from=2026-01-01&to=2026-01-31{query}"
        return sum(
            int(line.split(",")[1]) for line in client.request(path, "rita").text.split()[1:]
        )

    def messages(query):
        return client.request(STATS + query, READER).json["totalMessages"]

    drupal.alter = hiding(3, 4)
    assert [conversations(query) for query in ("", "&user=alice", "&user=bob")] == [5, 2, 0]
    queries = ("", "?userId=2", f"?chatId={session_uuid(4)}")
    assert list(map(messages, queries)) == [87, 3, 0]
    assert 'id="count"' not in client.request(f"{PAGES}/turns?user=alice", "rita").text
    people = client.request(f"{PAGES}/people?to=2026-01-31", "rita").text
    assert re.findall(r"uid%3A\d+[^>]*>([^<]*)", people) == ["Show them"]


def test_a_page_says_what_it_left_out_where_drupal_fails_but_a_download_fails(site, client, drupal):
    drupal.alter = lambda path, *_: 500 if session_uuid(3) in path else None
    listed = client.request(PAGES).text
    assert (sessions_in(listed), "leaves out 1 conversation " in listed) == ({1, 2, 6}, True)
    assert [Api(client).request(m, "", ERASER).status_code for m in ("GET", "DELETE")] == [503] * 2
    assert site.value("SELECT COUNT(*) FROM flowdrop_session_message") == 137
    drupal.alter = lambda *_: 500
    assert client.request(PAGES, "rita").status_code == 503


def test_the_list_of_turns_stops_asking_after_20_seconds_and_goes_on(site, client, drupal, clock):
    for number in range(100, 130):
        site.add_session(number, changed=2_000_000_000 + number)
    site.add_messages([message(n, 1, role="user", timestamp=2e9 + n) for n in range(100, 130)])

    def slowly(path, *_):
        clock(2)
        return None if session_uuid(100) in path or session_uuid(129) in path else 403

    drupal.alter = slowly
    page = client.request(f"{PAGES}/turns").text
    assert (sessions_in(page), len(drupal.paths)) == ({129}, 10)
    seen = set()
    while further := re.search(r'rel="next" href="([^"]*)"', page):
        page = client.request(html.unescape(further[1])).text
        seen |= sessions_in(page)
    assert seen == {100}
