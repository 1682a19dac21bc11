import random
from datetime import date, datetime
from zoneinfo import ZoneInfo

import pytest

from app.observability.logs import log
from app.services.history.actor import Actor
from app.services.history.service import History
from db.flowdrop.filters import SessionScope
from tests.support.drupal import ALICE, BOB, message

FIRST, LAST = date(2026, 3, 26), date(2026, 4, 6)


@pytest.mark.parametrize("zone", ["Europe/Berlin", "Australia/Lord_Howe", "UTC"])
@pytest.mark.parametrize("owner", [None, BOB])
def test_usage_agrees_with_a_model(site, client, monkeypatch, zone, owner):
    monkeypatch.setattr("db.flowdrop.usage.STEP_ROWS", 150)
    chance, zone = random.Random(zone), ZoneInfo(zone)
    sessions = {n: ((ALICE, BOB, 0)[n % 3], ("a", "b")[n % 2]) for n in range(10, 22)}
    for number, (uid, workflow) in sessions.items():
        site.add_session(number, uid, workflow_id=workflow)
    metadata = [{}, {"note": "THUMBS_UP"}, {"feedback": {"rating": "THUMBS_UP"}}]
    metadata.append({"feedback": {"rating": "THUMBS_DOWN"}, "pad": "x" * 5000})
    rows = [
        message(
            chance.choice(list(sessions)),
            1,
            chance.choice(metadata),
            role=chance.choice(["user", "assistant", "log"]),
            status=chance.choice(["completed", "failed", None]),
            # On and just before each half hour, and so at both ends of each day.
            timestamp=1774396800 + 1800 * step - step % 2,
        )
        for step in range(700)
    ]
    site.add_messages(rows)
    actor = Actor(SessionScope(owner and frozenset([owner])), zone, BOB, False, log, print, print)
    history = History(actor, client.snapshot, client.settings, None)
    usage = history.usage(history.parse({"from": str(FIRST), "to": str(LAST)}))

    def day(row):
        return datetime.fromtimestamp(row["timestamp"], zone).date()

    def check(figures, own):
        owners = {sessions[row["session_id"]][0] for row in own}
        replies = [row["metadata"] for row in own if row["role"] == "assistant"]
        assert figures.conversations == len({row["session_id"] for row in own})
        assert (figures.people, figures.replies) == (len(owners - {0}), len(replies))
        assert figures.questions == sum(row["role"] == "user" for row in own)
        assert figures.failed == sum(row["status"] == "failed" for row in own)
        assert figures.liked == sum('"rating": "THUMBS_UP"' in each for each in replies)
        assert figures.disliked == sum("THUMBS_DOWN" in each for each in replies)

    rows = [
        r for r in rows if FIRST <= day(r) <= LAST and owner in (None, sessions[r["session_id"]][0])
    ]
    check(usage.total, rows)
    assert (len(usage.by_day), set(usage.by_workflow)) == (12, {"a", "b"})
    for each, figures in usage.by_day.items():
        check(figures, [row for row in rows if day(row) == each])
    for each, figures in usage.by_workflow.items():
        check(figures, [row for row in rows if sessions[row["session_id"]][1] == each])


def test_empty_days_are_listed_and_an_empty_period_is_explained(get):
    assert get("/usage?from=2026-01-10&to=2026-01-19").count('<rect class="bar"') == 20
    assert "No messages in this period" in get("/usage?from=2020-01-01&to=2020-01-01")
