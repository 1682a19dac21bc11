"""The list of conversations, transcripts and downloads."""

import html
import json
import re
from urllib.parse import parse_qs, urlsplit

import pytest

from tests.support.drupal import ALICE, BOB, RITA, alice_under, message, session_uuid
from tests.support.processes import free_port

PERIOD = "from=2026-01-01&to=2026-12-01"


def listed(page):
    return [int(digits) for digits in re.findall(r"/sessions/5e551000-0000-4000-8000-(\d+)", page)]


def next_link(page):
    found = re.search(r'rel="next" href="/flowdrop-history([^"]*)"', page)
    return found and html.unescape(found[1])


def events(capsys, name):
    return [e for e in map(json.loads, capsys.readouterr().err.splitlines()) if e["event"] == name]


def test_the_pages_are_off_by_default(make_client):
    assert make_client(history_pages="").request("/flowdrop-history/").json["code"] == "NOT_FOUND"


@pytest.mark.parametrize(
    ("query", "sessions"),
    [
        ("", [6, 5, 4, 3, 2, 1]),
        ("q=&workflow=&user=&from=&to=", [6, 5, 4, 3, 2, 1]),
        ("workflow=summariser", [6, 5]),
        ("user=Bob", [4]),
        ("user=0", [5]),
        ("q=ORDER+4711", [1]),
        ("search=koln", [1]),
        ("from=2026-01-22&to=2026-01-22", [4]),
        ("q=toolArtifacts", []),
    ],
)
def test_filters(get, query, sessions):
    assert listed(get(f"/?{query}")) == sessions


@pytest.mark.parametrize("seconds", [60, -1], ids=["in time", "always out of time"])
@pytest.mark.parametrize("query", ["", "q=needle"])
@pytest.mark.sql
def test_paging_yields_each_conversation_once(site, get, monkeypatch, seconds, query):
    monkeypatch.setattr("app.history.lists.LIST_SIZE", 2)
    monkeypatch.setattr("app.history.lists.SEARCH_SECONDS", seconds)
    monkeypatch.setattr("db.flowdrop.keys.ROWS_AT_ONCE", 5)
    monkeypatch.setattr("db.flowdrop.history.SORTED_AT_ONCE", 4)
    site.sql("DELETE FROM flowdrop_session")
    changed = {number: (None, 5, 9)[number % 3] for number in range(10, 22)}
    for number, second in changed.items():
        site.add_session(number, changed=second)
        texts = ["needle" * (number % 4 > 0), *["hay"] * (14 if number % 2 else 1)]
        site.add_messages([message(number, n, content=text) for n, text in enumerate(texts)])
    seen, link = [], f"/?{query}"
    while link:
        page = get(link)
        seen, link = seen + listed(page), next_link(page)
        assert seconds > 0 or not link or "this has looked" in page or "Older" in page
    expected = sorted(changed, key=lambda number: (changed[number] or 0, number), reverse=True)
    assert seen == [number for number in expected if number % 4 or not query]


def test_nothing_reveals_a_session_that_the_caller_may_not_view(site, client):
    queries = [f"{PERIOD}&{each}" for each in ("", "user=bob", "user=3", "workflow=secret_flow")]
    views = "/", "/turns", "/usage", "/usage/download", "/people", "/download"
    paths = [f"{path}?{query}" for path in views for query in queries]
    paths += "/download?by=turn", "/download?by=conversation", "/turns?q=Row", "/?outcome=failed"
    paths += "/", "/?q=Private", "/?q=Row", "/download?format=csv&q=Private"

    def everything():
        responses = (client.request(f"/flowdrop-history{path}") for path in paths)
        return [(response.status_code, response.text) for response in responses]

    before = everything()
    site.add_session(7, BOB, workflow_id="secret_flow", name="Private", changed=2_000_000_000)
    site.add_message(7, 0, role="user")
    site.add_message(7, 1, status="failed", metadata={"feedback": {"rating": "THUMBS_UP"}})
    site.add_session(8, ALICE, workflow_id=None)  # The poll refuses this one too.
    site.add_message(8, 1)
    site.sql("DELETE FROM flowdrop_session WHERE id IN (4, 5)")
    site.sql(f"UPDATE users_field_data SET name = 'robert' WHERE uid = {BOB}")
    assert everything() == before
    assert {status for status, _ in before} == {200}


def test_a_transcript_is_guarded_as_the_poll_is(get, client):
    private = client.page(4, caller="bob")["data"][0]["id"]
    own, other = (f"/sessions/{session_uuid(number)}" for number in (1, 4))
    for path in (other, f"{other}/messages/{private}", f"/download?session={session_uuid(4)}"):
        assert "Private" not in get(path, "alice", 403)
    for path in (f"{own}/messages/{private}", "/sessions/é"):
        assert "Nothing here" in get(path, "alice", 404)
    assert "Private" not in get(f"{own}?message={private}", "alice")


@pytest.mark.parametrize(
    ("query", "notice"),
    [
        ("user=gone&workflow=gone&from=soon", ""),
        (f"message={session_uuid(9)}", "has no such message"),
        ("message=damaged", "has no such message"),
        ("page=9", "ends on page 1"),
        (f"q={'a' * 600}", "longer than 500"),
    ],
    ids=lambda value: value[:20],
)
def test_a_stale_link_still_opens_the_conversation(get, query, notice):
    page = get(f"/sessions/{session_uuid(1)}?{query}")
    assert ("Where is order 4711?" in page, notice in page) == (True, True)


def test_the_tabs_keep_the_filters_but_not_an_invalid_one(get):
    def tabs(page):
        links = re.search('aria-label="Views".*?</nav>', page, re.S)[0]
        return [html.unescape(each) for each in re.findall('"/flowdrop-history([^"]*)"', links)]

    query = f"q=order&workflow=support_bot&{PERIOD}"
    expected = [f"{path}?{query}" for path in ("/", "/turns", "/usage", "/steps", "/people")]
    for path in (*expected, f"/sessions/{session_uuid(1)}?{query}"):
        assert tabs(get(path)) == expected
    assert tabs(get("/?user=Jane&role=log", status=400))[-1] == "/people?role=log"


def test_usage_says_that_it_does_not_search(get):
    page = get(f"/usage?q=zebra&{PERIOD}")
    assert "A search does not apply" in page
    assert "zebra" not in page.split("<main")[1]


def test_dates_alone_single_no_message_out(site, get):
    site.add_message(1, 99, role="log", content="GET /records", timestamp=1_780_000_000)
    page = get("/?from=2026-05-01")
    assert (listed(page), "Match on" in page, "GET /records" in page) == ([1], False, False)
    assert "Where is order 4711?" in page


@pytest.mark.sql
@pytest.mark.parametrize(("by", "lines"), [("message", 3), ("turn", 2), ("conversation", 2)])
def test_a_conversation_that_is_listed_for_its_title_downloads(site, get, by, lines):
    for number, name in ((7, "Zebra"), (8, "Zebra too"), (9, "Horse")):
        site.add_session(number, name=name)
        site.add_message(number, 1, role="user", content="zebra" if number == 8 else "Hello")
        site.add_message(number, 2)
    page = get("/?q=zebra")
    link = re.search(f'href="/flowdrop-history(/download[^"]*by={by}&amp;format=jsonl)"', page)[1]
    rows = [json.loads(line) for line in get(html.unescape(link)).splitlines()]
    assert {row["sessionId"] for row in rows} == set(map(session_uuid, listed(page)))
    assert (len(rows), listed(page)) == (lines, [8, 7])


def test_what_the_poll_withholds_is_not_shown(site, make_client):
    hidden = {"feedback": {"rating": "THUMBS_DOWN", "content": "WITHHELD"}, "_held": "WITHHELD"}
    site.add_message(2, 0, role="user")
    site.add_message(2, 1, metadata=hidden | {"tags": [{"id": "a", "label": "WITHHELD"}]})
    client = make_client(hidden_metadata_keys="feedback,tags")
    for path in (
        f"/sessions/{session_uuid(2)}",
        "/download",
        "/download?format=csv",
        "/download?by=turn",
        "/turns",
        f"/usage?{PERIOD}",
    ):
        page = client.request(f"/flowdrop-history{path}").text
        assert not re.search('WITHHELD|▼ Rated|rating=unhelpful|:"unhelpful"', page)


@pytest.mark.sql
def test_a_long_transcript_is_paged_and_opens_at_a_message(site, get):
    uuids = site.add_messages(
        [message(2, None if n % 2 else 0, content=f"<{n}>") for n in range(230)]
    )
    path = f"/sessions/{session_uuid(2)}"
    pages = [re.findall(r'id="m-([^"]+)"', get(f"{path}?page={n}")) for n in (1, 2, 3)]
    assert pages == [uuids[:100], uuids[100:200], uuids[200:]]
    assert re.search(f'id="m-{uuids[200]}" class="[^"]*target', get(f"{path}?message={uuids[200]}"))


@pytest.mark.sql
def test_a_huge_message_is_cut_with_a_link_to_the_rest(site, get):
    text = "word " * 100_000 + "the needle"
    uuid = site.add_message(2, 1, content=text)
    path = f"/sessions/{session_uuid(2)}"
    page = get(path)
    assert (len(page) < 20_000, f"{path}/messages/{uuid}" in page) == (True, True)
    assert get(f"{path}/messages/{uuid}") == text
    assert "word the <mark>needle</mark>" in get("/?q=NEEDLE")


def test_times_are_in_the_viewers_zone(get):
    path = f"/sessions/{session_uuid(1)}"
    assert "19 Jan 2026, 10:03" in get(path, "alice")
    assert "19 Jan 2026, 14:33" in get(path, "boss")


def test_searches_downloads_and_views_of_others_are_audited(get, capsys):
    get("/?q=4711")
    assert [(e["uid"], e["rows"], e["filters"]) for e in events(capsys, "searched")] == [
        (RITA, 1, {"search_words": 1})
    ]
    assert len(get("/download?user=bob").splitlines()) == 4
    assert [(e["rows"], e["filters"]) for e in events(capsys, "exported")] == [(4, {"owner": BOB})]
    for caller in ("bob", "rita"):
        get(f"/sessions/{session_uuid(4)}", caller)
    assert [(e["uid"], e["rows"]) for e in events(capsys, "viewed")] == [(RITA, 4)]


def test_a_list_of_other_peoples_conversations_is_audited(get, capsys):
    get("/", "bob")
    assert events(capsys, "viewed") == []
    get("/?user=bob")
    (line,) = events(capsys, "viewed")
    assert (line["uid"], line["rows"], line["listed"]) == (RITA, 1, [session_uuid(4)])


def test_a_whole_message_is_plain_text_and_audited(site, client, capsys):
    uuid = site.add_message(4, 5, content="<b>Bold</b>")
    response = client.request(
        f"/flowdrop-history/sessions/{session_uuid(4)}/messages/{uuid}", "rita"
    )
    assert (response.text, response.content_type) == ("<b>Bold</b>", "text/plain; charset=utf-8")
    assert response.headers["X-Content-Type-Options"] == "nosniff"
    (line,) = events(capsys, "viewed")
    assert (line["uid"], line["rows"]) == (RITA, 1)
    assert line["filters"] == {"owner": BOB, "session_uuid": session_uuid(4)}


def test_a_page_does_not_reveal_who_has_an_email_address(get):
    assert "Nobody is named bob@" in get("/?user=bob@example.invalid", status=400)


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("/?from=03/04/2026", "From:</strong> “03/04/2026” is ambiguous"),
        ("/?user=Jane", "Nobody is named Jane. Type the whole user name, or pick from People."),
        ("/?from=2026-02-01&to=2026-01-01", "Swap the two dates."),
        ("/?workflow=suport_bot", "Give its machine name, such as summariser, support_bot."),
        ("/?user=2&user=3", "given twice"),
        (f"/?q={'a+' * 300}", "longer than"),
        ("/?after=1", "damaged"),
        ("/download?format=xml", "jsonl or csv"),
        ("/download?by=row", "message or turn or conversation"),
        ("/download?by=conversation&format=csv", "only as JSON Lines"),
        ("/download?status=failed", "“status” is not one of the filters"),
        ("/usage/download?status=failed", "“status” is not one of the filters"),
        ("/usage/download?q=a", "does not apply"),
        ("/turns?outcome=broken", "answered, failed, unanswered, waiting"),
        ("/turns?slower-than=1,000", "not a number of seconds"),
        ("/turns?after=1.2.3", "damaged"),
        ("/?days=0", "number from 1"),
        ("/download?to=soon", "not a date"),
        ("/usage?from=2020-01-01", "at most 366 days"),
        (f"/sessions/{session_uuid(1)}?page=0", "number from 1"),
    ],
)
def test_a_bad_query_gets_a_page_that_names_it(get, path, cause):
    assert cause in get(path, status=400)


@pytest.mark.parametrize("root", ["", "/base", "/base/index.php"])
def test_a_visitor_goes_to_drupals_login_and_back(make_client, site_file, root):
    base = root.removesuffix("/index.php")
    client = make_client(site_file=site_file(urls=[f"http://127.0.0.1{base}"]))
    page = client.request(
        f"{root}/flowdrop-history/turns?q=%22K%C3%B6ln+%26%22+%23&role=", "nobody"
    )
    assert (page.status_code, f'href="{root}/flowdrop-history/style' in page.text) == (403, True)
    login = urlsplit(html.unescape(re.search('href="([^"]*)">Log in', page.text)[1]))
    assert login.path == f"{root}/user/login"
    # Drupal sets its cookie, and redirects to a destination only if that is on the same site.
    (destination,) = parse_qs(login.query)["destination"]
    assert destination.startswith(f"{base}/")
    back = client.request(destination, alice_under(f"127.0.0.1{base}"))
    assert (back.status_code, 'value="&#34;Köln &amp;&#34; #"' in back.text) == (200, True)


def test_a_database_that_is_down_gets_a_page(make_client):
    response = make_client(database_url=f"mysql://u@127.0.0.1:{free_port()}/d").request(
        "/flowdrop-history/"
    )
    assert (response.status_code, "History is unavailable" in response.text) == (503, True)


@pytest.mark.sql
def test_a_site_without_the_optional_columns(make_client):
    client = make_client(columns="session.name=none,session.changed=none,session.metadata=none")
    for query in ("", "?q=row"):
        assert client.request(f"/flowdrop-history/{query}").status_code == 200


@pytest.mark.parametrize("path", ["/", "/download", "/usage"])
@pytest.mark.sql
def test_an_unknown_workflow_is_named_to_whoever_may_view_every_session(get, path):
    assert "No workflow is named" in get(f"{path}?workflow=suport_bot", status=400)
    assert "No workflow is named" not in get(f"{path}?workflow=suport_bot", "bob")


def test_a_date_that_does_not_exist_stays_in_the_form(get):
    page = get("/?from=2026-02-30&to=2026-04-31", status=400)
    assert re.findall(r'type="text" id="(from|to)"[^>]* value="2026', page) == ["from", "to"]


@pytest.mark.parametrize("path", ["/", "/turns", f"/usage?{PERIOD}", "/people"])
def test_a_page_says_that_it_did_not_apply_an_unknown_parameter(get, path):
    assert "was not applied" not in get(path)
    assert "“status” is not one of the filters" in get(f"{path}{'?&'['?' in path]}status=failed")


@pytest.mark.parametrize(
    ("query", "caller", "reason"),
    [
        ("user=999", "rita", "No user has the ID 999"),
        ("user=boss", "rita", "This person has no conversations."),
        ("user=bob&workflow=summariser", "rita", "no conversations in this workflow"),
        ("user=alice", "bob", "only your own"),
        ("workflow=suport_bot", "bob", "no conversations in a workflow of this name"),
        (f"user=bob&session={session_uuid(1)}", "rita", "belongs to another person"),
        ("from=2020-01-01&to=2020-01-02", "rita", "There is no (message|turn) in this period."),
        ("user=bob&role=tool", "rita", "The chosen conversations have no .* the role “tool”"),
        ("outcome=failed&slower-than=99", "rita", "turn .*outcome “failed” and .* above 99 s."),
    ],
)
@pytest.mark.sql
def test_each_empty_result_has_its_own_reason(get, query, caller, reason):
    for path in ("/", "/turns", "/usage"):
        assert re.search(reason, get(f"{path}?{query}", caller))


def test_only_a_search_is_told_about_its_words(get):
    assert "with all of these words in one message" in get("/?q=order+zebra")
    assert "with this word or phrase" in get("/turns?q=zebra")


@pytest.mark.parametrize("query", ["q=invoice.pdf", "user=a.css", "workflow=b.js&after=9.9.0"])
def test_no_link_ends_like_a_files_name(site, get, query):
    site.sql("UPDATE users_field_data SET name = 'a.css' WHERE uid = 2")
    site.add_session(7, workflow_id="b.js", changed=1)
    site.add_message(7, 1, role="user", content="invoice.pdf")
    pages = [get(f"/?{query}"), get(f"/sessions/{session_uuid(7)}?{query}")]
    pages += get(f"/?{query}", "nobody", 403), get(f"/usage?{PERIOD}")
    links = re.findall(r'<a [^>]*href="([^"#]*)', "".join(pages))
    assert any(query.split("&")[0] in link for link in links)
    assert [link for link in links if re.search(r"\.(pdf|css|js)$", link)] == []


def test_the_list_shows_the_date_that_orders_it_and_labels_the_matchs(site, get):
    site.add_session(7, changed=1_780_000_000)
    site.add_message(7, 1, content="needle", timestamp=1_770_000_000)
    site.add_message(7, 2, content="needle", timestamp=1_790_000_000)
    page = get("/?q=needle&from=2026-02-01&to=2026-02-07", "alice")
    assert re.findall(r">([^<>]*2026, [0-9:]+)<", page) == [
        "Updated 28 May 2026, 22:26",
        "Match on 2 Feb 2026, 03:40",
    ]


@pytest.mark.parametrize(
    ("path", "said"),
    [
        ("/turns?outcom=failed&days=7", "“outcom” is not one of the filters"),
        ("/?user=alice&user=bob&days=7", "is given twice"),
        ("/turns?page=3", "“page” is not one of the filters"),
        ("/?days=", "Every kind of row"),
        ("/download?q=&user=", "Every kind of row"),
        ("/people?user=999", "No user has the ID 999"),
    ],
)
def test_no_parameter_is_lost_and_an_empty_one_is_none(client, path, said):
    assert said in client.request(f"/flowdrop-history{path}", "rita", follow_redirects=True).text
