"""Every way in to history takes the same filters, access rule and audit log."""

import html
import json
import re
from urllib.parse import urlencode

import pytest

from app.auth.authenticator import Authenticator
from app.history.filters import FILTERS
from tests.support.client import bearer
from tests.support.drupal import ALICE, BOB, message, session_uuid
from tests.support.flowise import PATH

PAGES = "/flowdrop-history"
PERIOD = {"from": "2026-03-01", "to": "2026-03-03"}
NOON = 1772452800  # 2 March 2026, in UTC.
# For each filter: a value that matches messages of only session 7 or 8,
# and its entry in the audit log.
SAMPLES = {
    "search": ("needle", 8, {"search_words": 1}),
    "workflow": ("summariser", 8, {"workflow": "summariser"}),
    "user": ("bob", 8, {"owner": BOB}),
    "role": ("Assistant", 8, {"roles": ["assistant"]}),
    "outcome": ("Failed", 8, {"outcome": "failed"}),
    "rating": ("helpful", 8, {"rating": "helpful"}),
    "slower-than": ("20s", 8, {"slower_than": 20}),
    "failed-step": ("llm.1", 8, {"failed_step": "llm.1"}),
    "from": ("2026-03-02T12:30Z", 8, {"first_second": NOON + 1800}),
    "to": ("2026-03-02T12:30Z", 7, {"last_second": NOON + 1800}),
    "session": (session_uuid(8).upper(), 8, {"session_uuid": session_uuid(8)}),
}


@pytest.fixture
def two_sessions(site):
    site.sql("DELETE FROM flowdrop_session")
    site.add_session(7, ALICE)
    site.add_session(8, BOB, workflow_id="summariser")
    site.add_message(7, 1, role="user", timestamp=NOON)
    site.add_message(8, 1, role="user", timestamp=NOON + 3000)
    site.add_message(8, 3, role="log", node_id="llm.1", content="failed", timestamp=NOON + 3600)
    liked = {"feedback": {"rating": "THUMBS_UP"}}
    site.add_message(
        8, 2, metadata=liked, content="A needle", timestamp=NOON + 3600, status="failed"
    )


def audited(log):
    return [line["filters"] for line in map(json.loads, log.splitlines()) if "filters" in line]


@pytest.mark.usefixtures("two_sessions")
@pytest.mark.parametrize("declared", FILTERS, ids=lambda declared: declared.name)
def test_a_filter_works_everywhere(client, invoke, capsys, declared):
    value, number, logged = SAMPLES[declared.name]
    query = urlencode({declared.parameter: value})

    def get(path):
        return client.request(PAGES + path, "rita").text

    def sessions(lines):
        return list({json.loads(line)["sessionId"] for line in lines.splitlines()})

    assert sessions(get(f"/download?{query}")) == [session_uuid(number)]
    assert audited(capsys.readouterr().err) == [logged]

    for by in ("message", "turn", "conversation"):
        done = invoke("export", f"--{declared.name}={value}", f"--by={by}")
        assert sessions(done.stdout) == [session_uuid(number)]
        assert audited(done.stderr.splitlines()[0]) == [logged]
        assert get(f"/download?{query}&by={by}").count("\n") == done.stdout.count("\n")

    for path in ("/", "/turns"):
        listed = get(f"{path}?{query}")
        assert re.findall(r"/sessions/([\w-]+)", listed) == [session_uuid(number)]
        assert re.search(rf'name="{declared.parameter}"(>.*?)? value="{value}"', listed, re.S)

    usage = get(f"/usage?{urlencode(PERIOD | {declared.parameter: value})}")
    counted = "Conversations</dt><dd><a [^>]*>1<"
    assert re.search("does not apply" if declared.name == "search" else counted, usage)


@pytest.mark.usefixtures("two_sessions")
def test_usages_links_keep_a_time_of_day(client):
    usage = client.request(f"{PAGES}/usage?from=2026-03-02T12:30&to=2026-03-02", "rita").text
    links = set(re.findall(rf'href="({PAGES}/\?[^"]*)"', usage))
    assert len(links) == 2
    for link in links:
        listed = client.request(html.unescape(link), "rita").text
        assert re.findall(r"/sessions/([\w-]+)", listed) == [session_uuid(8)]


@pytest.fixture
def paths(site):
    uuid = site.add_messages([message(1, 99)])[0]
    transcript = f"{PAGES}/sessions/{session_uuid(1)}"
    return [
        transcript,
        f"{transcript}?message={uuid}",
        f"{transcript}/messages/{uuid}",
        f"{PAGES}/?q=row",
        f"{PAGES}/turns",
        f"{PAGES}/usage",
        f"{PAGES}/people",
        f"{PAGES}/steps",
        f"{PAGES}/usage/download",
        f"{PAGES}/download?session={session_uuid(1)}",
        PATH,
        "/api/v1/stats/support_bot",
    ]


def test_a_request_authenticates_once(client, paths, monkeypatch):
    authenticate, seen = Authenticator.authenticate, []
    monkeypatch.setattr(
        Authenticator, "authenticate", lambda *given: seen.append(1) or authenticate(*given)
    )
    assert {client.request(path, bearer("alice")).status_code for path in paths} == {200}
    assert len(seen) == len(paths)


@pytest.mark.server
@pytest.mark.parametrize("columns", ["session_id", "session_id, sequence_number"])
def test_every_route_survives_a_dropped_index(site, client, paths, columns):
    table = "flowdrop_session_message"
    site.sql(f"DROP INDEX {table}__853805a0e0 ON {table}")
    for method, path in [*(("GET", path) for path in paths), ("DELETE", PATH)]:
        site.sql(f"CREATE INDEX dropped ON {table} ({columns})")
        client.forget_config()
        assert client.status(1) == 200
        site.sql(f"DROP INDEX dropped ON {table}")
        assert client.request(path, bearer("alice"), method).status_code == 200, path


def test_a_download_refuses_a_parameter_that_it_would_ignore(client):
    response = client.request(f"{PAGES}/download?usr=bob", "rita")
    assert (response.status_code, "“usr” is not one of" in response.text) == (400, True)
    assert client.request(f"{PAGES}/download?session=", "rita").status_code == 404
