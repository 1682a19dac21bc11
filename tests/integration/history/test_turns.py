"""Turns in exports, lists and usage, against a plain model of seeded random sessions."""

import html
import json
import math
import random
import re
import statistics
from datetime import date, datetime
from urllib.parse import urlencode
from zoneinfo import ZoneInfo

import pytest

from tests.support.drupal import ALICE, BOB, RITA, message, session_uuid

PAGES = "/flowdrop-history"
# Berlin's clocks change on 29 March, and Lord Howe's by half an hour on 5 April.
ZONES = {"Europe/Berlin": date(2026, 3, 28), "Australia/Lord_Howe": date(2026, 4, 4)}
RATINGS = {"THUMBS_UP": "helpful", "THUMBS_DOWN": "unhelpful"}
METADATA = [{}] * 6 + [{"note": '"feedback"'}, {"feedback": {"rating": "SO_SO"}}]
METADATA += [{"feedback": {"rating": "THUMBS_UP"}}, {"feedback": {"rating": "THUMBS_DOWN"}}] * 2
METADATA += {"display": "hidden"}, {"workflow_id": "a"}, {"type": "interrupt_request"}
METADATA += ({"type": "interrupt_request", "response_value": "needle", "long": "x" * 2000},)
# Run 12 failed, and 13 is its child. Run 2 failed too, but its root got over that.
RUNS = {None: False, "1": False, "2": False, "12abc": False, "77": False, "12": True, "13": True}
FILTERS = [
    {},
    *({"outcome": name} for name in ("answered", "failed", "unanswered", "waiting")),
    {"rating": "unhelpful"},
    {"slower-than": 3, "workflow": "a"},
    {"search": "needle"},
    {"role": "log", "outcome": "failed"},
    {"failed-step": "any"},
    {"failed-step": "llm"},
    {"user": BOB, "outcome": "answered", "search": "needle"},
]


class Model:
    def __init__(self, site, zone):
        chance, self.zone = random.Random(zone), ZoneInfo(zone)
        first = ZONES[zone]
        self.period = {"from": first, "to": first.replace(day=first.day + 2)}
        midnight = int(datetime(*first.timetuple()[:3], tzinfo=self.zone).timestamp())
        self.sessions, self.rows = {}, []
        for n in range(10, 38):
            status = chance.choice(["completed", "failed", "running", "awaiting_input", None])
            self.sessions[n] = {"uid": (ALICE, BOB, 0)[n % 3], "workflow_id": "ab"[n % 2]}
            changed = chance.choice([0, 2_000_000_000]) + chance.randrange(5)
            self.sessions[n] |= {"status": status, "changed": changed}
            # Just before a midnight, under the clocks' old offset or a new one.
            second = midnight + 86400 * chance.randrange(5) - 40
            second += chance.choice([0, 0, 1800, -3600])
            for position in range(45 if n < 12 else chance.choice([0, 1, 5, 8, 11])):
                second += chance.choice([-2, 0, 1, 3, 20, 21, 45])
                row = message(
                    n,
                    chance.choice([None, position // 2, *[position * 3] * 8]),
                    chance.choice(METADATA),
                    role=chance.choice(["user", "user", "assistant", "assistant", "log", "User"]),
                    status=chance.choice([None, "failed", "Failed", *["completed"] * 7]),
                    timestamp=chance.choice([None, *[second] * 9]),
                    content=f"{chance.choice(['hay', 'hay', 'needle'])} {len(self.rows)}",
                    execution_id=chance.choices(list(RUNS), [9, 9, 9, 9, 9, 1, 1])[0],
                )
                row["node_id"] = chance.choice(["llm", "tool"])
                if row["role"] == "log":
                    row["content"] = chance.choice([row["content"], "failed: no", "completed"])
                elif row["role"] == "assistant" and chance.random() < 0.1:
                    row["content"] = " "
                self.rows.append(row)
        chance.shuffle(self.rows)
        for row_id, row in enumerate(self.rows, 1000):
            row["id"] = row_id
        site.sql("DELETE FROM flowdrop_session")
        for n, columns in self.sessions.items():
            site.add_session(n, **columns)
        site.add_messages(self.rows)
        site.sql("UPDATE flowdrop_pipeline SET status = 'failed' WHERE id IN (2, 12)")
        site.insert("flowdrop_pipeline", {"id": 13, "uuid": "13", "root_pipeline_id": "12"})
        site.sql(f"UPDATE users_field_data SET timezone = '{zone}' WHERE uid = {RITA}")
        self.rows.sort(key=lambda r: (r["session_id"], r["sequence_number"] or 0, r["id"]))
        self.all_turns = [turn for n in self.sessions for turn in self._turns_of(n)]

    def _replies(self, n, rows):
        readable = [r for r in rows if r["role"] == "assistant" and r["content"].strip()]
        readable = [r for r in readable if "hidden" not in r["metadata"]]
        if self.sessions[n]["workflow_id"] == "a":
            return readable
        return [r for r in readable if "workflow_id" not in r["metadata"]] or readable

    def _turns_of(self, n):
        rows = [row for row in self.rows if row["session_id"] == n]
        starts = [i for i, row in enumerate(rows) if row["role"] == "user"]
        for start, end in zip(starts, [*starts[1:], len(rows)], strict=False):
            own, asked = rows[start:end], rows[start]
            session, is_last = self.sessions[n], end == len(rows)
            replies = self._replies(n, own)
            failed_steps = {r["node_id"] for r in own if r["content"] == "failed: no"}
            # The status of a step's own row says nothing.
            telling = [r for r in own if r["content"] != "completed"]
            decisive = [asked, *replies] if replies else telling
            is_silent = 0 < max(session["changed"], *(r["timestamp"] or 0 for r in own)) < 2e9
            if (
                "failed" in [r["status"] for r in decisive]
                or any(RUNS[r["execution_id"]] for r in own)
                or (failed_steps and not replies)
                or (is_last and session["status"] == "running" and is_silent)
            ):
                outcome = "failed"
            elif is_last and session["status"] in ("running", "awaiting_input"):
                outcome = "waiting"
            else:
                outcome = "answered" if replies else "unanswered"
            answers = [r for r in replies if "interrupt" not in r["metadata"]] or replies
            times = asked["timestamp"], replies and replies[0]["timestamp"]
            rated = [name for r in replies for key, name in RATINGS.items() if key in r["metadata"]]
            yield {
                "rows": own,
                "question": asked["content"],
                "answer": "\n\n".join(row["content"] for row in answers) or None,
                "failed_steps": failed_steps | {"any"} if failed_steps else (),
                "outcome": outcome,
                "seconds": max(0, times[1] - times[0]) if all(times) else None,
                "rating": rated[-1] if rated else None,
            }

    def day(self, row):
        return row["timestamp"] and datetime.fromtimestamp(row["timestamp"], self.zone).date()

    def _in_period(self, row, wanted):
        return "from" not in wanted or wanted["from"] <= (self.day(row) or date.min) <= wanted["to"]

    def _matches(self, row, wanted):
        session = self.sessions[row["session_id"]]
        actual = {"role": row["role"], "user": session["uid"], "workflow": session["workflow_id"]}
        is_answered = row["role"] == "assistant" and "needle" in row["metadata"]
        actual["search"] = "needle" if is_answered or "needle" in row["content"] else "hay"
        return all(wanted.get(name, value) == value for name, value in actual.items())

    def _went_so(self, wanted):
        return [
            turn
            for turn in self.all_turns
            if all(wanted.get(name, turn[name]) == turn[name] for name in ("outcome", "rating"))
            and (turn["seconds"] or 0) > wanted.get("slower-than", -1)
            and ("failed-step" not in wanted or wanted["failed-step"] in turn["failed_steps"])
        ]

    def turns(self, wanted):
        return [
            turn
            for turn in self._went_so(wanted)
            if self._in_period(turn["rows"][0], wanted)
            and any(self._matches(row, wanted) for row in turn["rows"])
        ]

    def messages(self, wanted):
        rows = self.rows
        if wanted.keys() & {"outcome", "rating", "slower-than", "failed-step"}:
            rows = [row for turn in self._went_so(wanted) for row in turn["rows"]]
        return [row for row in rows if self._in_period(row, wanted) and self._matches(row, wanted)]

    def dialogue(self, n):
        """Questions, replies and answers to prompts."""
        rows = [row for row in self.rows if row["session_id"] == n]
        starts = [i for i, row in enumerate(rows) if row["role"] == "user" or i == 0]
        for start, end in zip(starts, [*starts[1:], len(rows)], strict=False):
            replies = self._replies(n, rows[start:end])
            for row in rows[start:end]:
                is_answered = row["role"] == "assistant" and "needle" in row["metadata"]
                if row["role"] == "user" or row in replies or is_answered:
                    yield {"role": row["role"], "content": row["content"]}
                if is_answered:
                    yield {"role": "user", "content": "needle"}

    def figures(self, wanted):
        turns, sessions = self.turns(wanted), {row["session_id"] for row in self.messages(wanted)}
        times = sorted(turn["seconds"] for turn in turns if turn["seconds"] is not None)
        kinds = [turn[name] for turn in turns for name in ("outcome", "rating")]
        names = "answered", "failed", "unanswered", "waiting", "helpful", "unhelpful"
        counts = [len(sessions), len({self.sessions[n]["uid"] for n in sessions} - {0}), len(turns)]
        counts += map(kinds.count, names)
        if not times:
            return [*counts, None, None]
        return [*counts, statistics.median(times), times[math.ceil(len(times) * 0.95) - 1]]


@pytest.fixture(params=ZONES)
def model(site, request, monkeypatch):
    # Small steps, so that turns and sessions lie across every kind of boundary.
    monkeypatch.setattr("db.flowdrop.keys.ROWS_AT_ONCE", 38)
    monkeypatch.setattr("db.flowdrop.history.SESSIONS_AT_ONCE", 15)
    monkeypatch.setattr("db.flowdrop.history.SORTED_AT_ONCE", 17)
    monkeypatch.setattr("app.history.keys.MAX_SEARCHED_ROWS", 43)
    monkeypatch.setattr("app.history.lists._KEPT_TURNS", 30)
    monkeypatch.setattr("app.history.selection.LOADED_AT_ONCE", 33)
    return Model(site, request.param)


# Usage counts by day, so it takes both zones. For the other tests, one is enough.
in_berlin = pytest.mark.parametrize("model", ["Europe/Berlin"], indirect=True)
on_lord_howe = pytest.mark.parametrize("model", ["Australia/Lord_Howe"], indirect=True)


@pytest.fixture
def get(client):
    def get(path, wanted=None):
        response = client.request(
            PAGES + path + (f"?{urlencode(wanted)}" if wanted else ""), "rita"
        )
        assert response.status_code == 200
        return response.text

    return get


def cases(model):
    """Every filter, and every other one with a period."""
    return [
        model.period,
        *(each | (model.period if n % 2 else {}) for n, each in enumerate(FILTERS)),
    ]


def every_page(get, path, wanted=None):
    pages = [get(path, wanted)]
    while found := re.search(rf'rel="next" href="{PAGES}([^"]*)"', pages[-1]):
        pages.append(get(html.unescape(found[1])))
    return "".join(pages)


def questions_in(model, pages):
    """The question of each listed turn. A result links to the row that matches."""
    asked = {row["uuid"]: t["rows"][0]["uuid"] for t in model.all_turns for row in t["rows"]}
    return [asked[uuid] for uuid in re.findall(r'#m-([\w-]+)"', pages)]


def sessions_in(pages):
    return [int(digits) for digits in re.findall(r"/sessions/[\w-]{24}(\d+)", pages)]


@in_berlin
@pytest.mark.sql
def test_exports_agree_with_the_model(model, get):
    for wanted in cases(model):
        by_message, by_turn, by_conversation = (
            [json.loads(line) for line in get("/download", wanted | {"by": by}).splitlines()]
            for by in ("message", "turn", "conversation")
        )
        messages = model.messages(wanted)
        assert messages, wanted
        assert [line["id"] for line in by_message] == [row["uuid"] for row in messages]

        names = "question", "answer", "outcome", "seconds", "rating"
        assert [[line[name] for name in names] for line in by_turn] == [
            [turn[name] for name in names] for turn in model.turns(wanted)
        ]

        sessions = sorted({row["session_id"] for row in messages} if wanted else model.sessions)
        assert [(line["sessionId"], line["messages"]) for line in by_conversation] == [
            (session_uuid(n), list(model.dialogue(n))) for n in sessions
        ]


@on_lord_howe
@pytest.mark.sql
def test_the_lists_agree_with_the_model(model, get):
    for wanted in cases(model):
        asked = [turn["rows"][0] for turn in model.turns(wanted)]
        asked.sort(key=lambda row: (row["timestamp"] or 0, row["id"]), reverse=True)
        pages = every_page(get, "/turns", wanted)
        assert questions_in(model, pages) == [row["uuid"] for row in asked]
        assert set(re.findall(r"<strong>(\d+) turn", pages)) == {str(len(asked))} - {"0"}

        pages = every_page(get, "/", wanted)
        sessions = {row["session_id"] for row in model.messages(wanted)}
        assert sorted(sessions_in(pages)) == sorted(sessions if wanted else model.sessions)
        if "search" not in wanted:
            failed = [t["rows"][0] for t in model.turns(wanted) if t["outcome"] == "failed"]
            listed = sum(row["session_id"] in sessions for row in failed)
            assert sum(map(int, re.findall(r"(\d+) failed turn", pages))) == listed


@in_berlin
def test_a_search_that_is_always_out_of_time_still_finds_each_turn_once(model, get, monkeypatch):
    monkeypatch.setattr("app.history.lists.SEARCH_SECONDS", -1)
    # Each turn takes a page of its own, so a few sessions must do. One of them is long.
    wanted = {"search": "needle", "user": BOB}
    pages = every_page(get, "/turns", wanted)
    asked = [turn["rows"][0]["uuid"] for turn in model.turns(wanted)]
    assert sorted(questions_in(model, pages)) == sorted(asked)
    assert "Keep looking" in pages
    assert "in this part of the search" in pages


@pytest.mark.sql
def test_usage_agrees_with_the_model(model, get):
    for wanted in (each | model.period for each in FILTERS if "search" not in each):
        for by in ("day", "workflow"):
            rows = get("/usage/download", wanted | {"by": by}).splitlines()[1:]
            assert len(rows) == 3 if by == "day" else rows
            for key, *figures in (row.split(",") for row in rows):
                day = by == "day" and date.fromisoformat(key)
                expected = model.figures(wanted | ({"from": day, "to": day} if day else {by: key}))
                assert [float(each) if each else None for each in figures] == expected


@pytest.mark.parametrize(
    ("model", "wanted"),
    [("Europe/Berlin", {}), ("Australia/Lord_Howe", {"role": "log", "outcome": "failed"})],
    ids=["all", "some"],
    indirect=["model"],
)
def test_each_count_links_to_a_list_of_what_it_counted(model, get, wanted):
    usage = get("/usage", wanted | model.period)
    links = re.findall(rf'<a href="{PAGES}([^"]*)">(\d+)</a>', usage)
    links += re.findall(rf'<a href="{PAGES}([^"]*)" tabindex="-1">\s*<title>[^:]*: (\d+)', usage)
    assert len(links) > 20
    for link, count in set(links):
        pages = every_page(get, html.unescape(link))
        assert len(re.findall(r'<h2[^>]*>\s*<a |<th scope="row"', pages)) == int(count), link
