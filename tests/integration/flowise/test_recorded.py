"""Our answers beside those recorded from a real Flowise, over the same chats."""

import json
import re

import pytest

from tests.support.client import bearer
from tests.support.drupal import SITE
from tests.support.flowise import stored
from tests.support.processes import ROOT

ROWS = json.loads((SITE / "flowise/rows.json").read_text())
ANSWERS = list(map(json.loads, (SITE / "flowise/answers.jsonl").read_text().splitlines()))
CREDENTIALS = {"key": bearer("boss"), "bad": bearer("wrong"), "none": {}}

CHAT_1 = "c0000000-0000-4000-8000-000000000001"
UNKNOWN = "c0000000-0000-4000-8000-000000000099"
# Each deliberate difference: how the manual's table names it, and our answer.
DIFFERENCES = {
    "GET chatmessage?startDate=12/16/2026": ("`startDate=12/16/2026`", 400),
    "GET chatmessage?page=-1&limit=2": ("`page=-1`", 400),
    "GET chatmessage?page=1&limit=2": ("`page` and `limit`", [1001, 1002]),
    "GET chatmessage?feedback=false": ("`feedback=false`", None),
    "GET chatmessage?feedback=true&feedbackType=THUMBS_UP&order=DESC": (
        "`order=DESC` with `feedbackType`",
        [5003, 5001, 2004, 2003, 1002, 1001],
    ),
    "GET chatmessage?feedback=true&page=1&limit=1&feedbackType=THUMBS_DOWN&order=DESC": (
        "`order=DESC` with `feedbackType`",
        [5002, 5001],
    ),
    f"GET stats?chatId={CHAT_1}": ("`stats` with `chatId`", [4, 1, 2, 1]),
    f"GET chatmessage/{UNKNOWN}": ("GET of an unknown workflow", 404),
    "DELETE chatmessage?messageId=a0000000-0000-4000-8000-000000001002": (
        "DELETE with `messageId`",
        [1002],
    ),
}


def name(answer):
    path = answer["path"].removeprefix("/api/v1/").replace(f"/{ROWS['workflow']}", "")
    return f"{answer['method']} {path}"


def numbers(ids):
    return [int(each[-4:]) for each in ids]


@pytest.mark.parametrize("answer", ANSWERS, ids=name)
def test_each_answer_agrees_or_differs_on_purpose(site, client, answer):
    for table in ("flowdrop_session", "flowdrop_session_message"):
        site.insert(table, *ROWS[table])
    before = stored(site)
    reply = client.request(answer["path"], CREDENTIALS[answer["auth"]], answer["method"])
    deleted, body = sorted(before - stored(site)), reply.json
    if "statusCode" in body:  # An error's text is our own, and has no stack.
        assert list(body) == ["statusCode", "success", "message"]
        body |= {key: answer["body"][key] for key in ("message", "stack") if key in answer["body"]}
    theirs = answer["status"], answer["body"], sorted(answer.get("deleted", []))
    agrees = (reply.status_code, body, deleted) == theirs
    assert agrees == (name(answer) not in DIFFERENCES), body
    if agrees:
        return
    expected = DIFFERENCES[name(answer)][1]
    if expected is None:
        assert body == [{k: v for k, v in r.items() if k != "feedback"} for r in answer["body"]]
    elif reply.status_code != 200:
        assert reply.status_code == expected
    elif isinstance(body, list):
        assert numbers(row["id"] for row in body) == expected
    else:
        assert (numbers(deleted) or list(body.values())) == expected


def test_the_manual_lists_every_difference():
    cells = re.findall(r"^\| ([^|]+) \|", (ROOT / "docs/flowise.md").read_text(), re.M)
    assert [each for each, _ in DIFFERENCES.values() if not any(each in c for c in cells)] == []
    assert DIFFERENCES.keys() <= set(map(name, ANSWERS))
