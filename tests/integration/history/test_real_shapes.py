"""Turns with steps, prompts and reasons, as FlowDrop's workflows write them."""

import csv
import io
import json
import time

import pytest

from tests.support.drupal import session_uuid
from tests.support.rows import NOON, notice, prompt, question, reply, step, write

STEP_KEYS = "node", "label", "status", "count", "ms", "error"


@pytest.fixture
def export(client):
    def export(by="turn", query="", caller="rita"):
        path = f"/flowdrop-history/download?session={session_uuid(2)}&by={by}&{query}"
        response = client.request(path, caller)
        assert response.status_code == 200, response.text
        return [json.loads(line) for line in response.text.splitlines()]

    return export


@pytest.fixture
def turn(site, export):
    """Stores one turn, and returns its line."""

    def turn(*rows, status="completed", start=NOON):
        site.sql(
            "UPDATE flowdrop_session SET status = :s, changed = :t WHERE id = 2", s=status, t=start
        )
        write(site, 2, *rows, start=start)
        (line,) = export()
        return line

    return turn


def ending(line):
    return line["outcome"], line["reason"]


def test_a_step_with_a_long_text_and_long_metadata_is_read_whole(turn):
    long = step("failed: " + "x" * 3000, outputs="y" * 3000, duration=7)
    (stored,) = turn(question(), long, reply())["steps"]
    assert (stored["status"], stored["ms"], stored["error"]) == ("failed", 7, "x" * 3000)


def test_a_steps_own_status_says_nothing(turn):
    line = turn(question(), step() | {"status": "failed"}, reply())
    assert (line["steps"][0]["status"], *ending(line)) == ("completed", "answered", None)


@pytest.mark.sql
def test_a_loops_rounds_are_added_up(turn):
    rounds = step(), step("failed: busy", duration=8), step()
    line = turn(question(), notice(), *rounds, step("completed", "out.1", None), reply())
    assert line["steps"] == [
        dict(zip(STEP_KEYS, ("llm.1", "Model", "failed", 3, 92, "busy"), strict=True)),
        dict(zip(STEP_KEYS, ("out.1", "out.1", "completed", 1, None, None), strict=True)),
    ]


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ([step(), reply()], ("answered", None)),
        ([step("failed: timed out"), reply("Sorry")], ("answered", "Model failed: timed out")),
        ([step("failed: timed out")], ("failed", "Model failed: timed out")),
        ([step("cancelled")], ("unanswered", "The run was stopped.")),
        ([step("paused")], ("unanswered", "The run was paused.")),
        ([prompt(response_value="Yes"), step("cancelled")], ("answered", "The run was stopped.")),
        ([step("paused"), prompt()], ("answered", "The run was paused.")),
        ([step("paused"), prompt(response_value="Yes")], ("answered", None)),
        ([step()], ("unanswered", "The run finished without a reply.")),
        ([reply(" \n")], ("unanswered", "The run finished without a reply.")),
        ([reply(status="failed")], ("failed", "The reply is marked as failed.")),
        (
            [reply("Let me", status="processing")],
            ("failed", "The run crashed: it has been silent for over an hour."),
        ),
    ],
)
def test_outcome_and_reason(turn, rows, expected):
    assert ending(turn(question(), notice(), *rows)) == expected


@pytest.mark.parametrize(
    ("status", "expected"),
    [
        ("cancelled", ("unanswered", "The run was stopped.")),
        ("paused", ("unanswered", "The run was paused.")),
        ("failed", ("failed", "The run failed.")),
    ],
)
def test_a_runs_status_gives_the_reason(site, turn, status, expected):
    site.sql("UPDATE flowdrop_pipeline SET status = :status WHERE id = 1", status=status)
    assert ending(turn(question(), step() | {"execution_id": "2"})) == expected


@pytest.mark.parametrize(
    ("status", "minutes", "outcome"),
    [("running", 50, "waiting"), ("running", 70, "failed"), ("awaiting_input", 9999, "waiting")],
)
def test_a_running_turn_has_crashed_after_an_hours_silence(turn, status, minutes, outcome):
    start = int(time.time()) - 60 * minutes
    assert turn(question(), step(), status=status, start=start)["outcome"] == outcome


def test_hidden_rows_and_a_sub_workflows_output_are_no_replies(turn, export):
    inner = reply('{"hits": 3}', metadata={"workflow_id": "lookup"}, at=8)
    hidden = [reply("secret", metadata={"display": name}, at=9) for name in ("hidden", "log")]
    own = reply(metadata={"workflow_id": "support_bot"}, at=40)
    line = turn(question(), inner, *hidden, own)
    assert (line["answer"], line["seconds"]) == ("Because.", 40)
    assert [each["content"] for each in export("conversation")[0]["messages"]] == [
        "Why?",
        "Because.",
    ]
    assert len(export("message")) == 5


def test_a_sub_workflows_output_counts_where_there_is_no_other(turn):
    line = turn(question(), reply("Found it", metadata={"workflow_id": "lookup"}))
    assert (line["answer"], line["outcome"]) == ("Found it", "answered")


@pytest.mark.parametrize("value", ["Ja, Müller", False, 0, {"brand": ["Müller"]}, 10**30])
def test_an_answer_to_a_prompt_is_the_persons_message(turn, export, value):
    line = turn(question(), prompt(response_value=value), reply("The brand is set."))
    assert line["answer"] == "The brand is set."
    assert line["prompts"] == [{"question": "Approve this action?", "answer": value}]
    as_text = json.dumps(value, ensure_ascii=False, separators=",:").strip('"')
    assert export("conversation")[0]["messages"][1:3] == [
        {"role": "assistant", "content": "Approve this action?"},
        {"role": "user", "content": as_text},
    ]


@pytest.mark.sql
@pytest.mark.parametrize(
    ("query", "matches"),
    [("muller", 1), ("muller&role=user", 1), ("approve&role=user", 0), ("bob", 0), ("quota", 1)],
)
def test_search_finds_answers_and_errors_but_no_other_metadata(turn, export, query, matches):
    answered = prompt(response_value="Müller", resolvedByUserName="bob")
    turn(question(), answered, step("failed", error="Over quota"))
    assert len(export("message", f"q={query}")) == len(export("turn", f"q={query}")) == matches


def test_an_open_prompt_waits_and_has_no_answer(turn):
    line = turn(question(), step("paused"), prompt(), status="awaiting_input")
    assert (*ending(line), line["prompts"][0]["answer"]) == ("waiting", None, None)


def test_a_start_without_a_message_has_its_inputs_as_the_question(turn):
    line = turn(question("", metadata={"inputs": {"topic": "tea"}}), step())
    assert line["question"] == '{"topic":"tea"}'


def test_hidden_keys_stay_out_of_turns_and_searches(site, make_client):
    write(site, 2, question(), prompt(response_value="s3cret"), step("failed", error="s3cret"))
    client = make_client(hidden_metadata_keys="response_value,error")
    for path in ("download?by=turn", "download?by=conversation", "steps?to=2026-03-02", "turns"):
        assert "s3cret" not in client.request(f"/flowdrop-history/{path}", "rita").text
    assert client.request("/flowdrop-history/download?q=s3cret", "rita").text == ""


@pytest.mark.parametrize(
    ("name", "matches"), [("llm.1", 1), ("model", 1), ("ANY", 1), ("out.1", 0), ("llm", 0)]
)
def test_the_filter_on_failed_steps(turn, export, name, matches):
    turn(question(), step("failed"), step(node="out.1", label="Output"), reply())
    assert len(export("turn", f"failed-step={name}")) == matches


def test_csv_has_prompts_and_steps_as_json(site, client):
    write(site, 2, question(), step("failed: =1+1"), prompt(response_value="Yes"))
    path = f"/flowdrop-history/download?session={session_uuid(2)}&by=turn&format=csv"
    (row,) = csv.DictReader(io.StringIO(client.request(path, "rita").text))
    assert row["reason"] == "Model failed: =1+1"
    assert json.loads(row["steps"])[0]["error"] == "=1+1"
    assert json.loads(row["prompts"])[0]["answer"] == "Yes"
