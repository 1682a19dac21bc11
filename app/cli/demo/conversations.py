"""The demo's made-up conversations, in the shape that an agent's workflow writes."""

import json
import random
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

from db.tools.demo import LIVE_SESSION, USERS, DemoSite

DAYS = 35


class Exchange(NamedTuple):
    question: str
    # The label of the step that looks the answer up.
    tool: str
    reply: str
    # What the workflow asks the person before it acts.
    prompt: str = ""


_WORKFLOWS = {
    "support_bot": (
        Exchange(
            "Where is order {}?",
            "Order lookup",
            "Order **{}** left the warehouse today, and should arrive on Thursday.",
        ),
        Exchange(
            "Please send me the invoice for order {}.",
            "Invoice mailer",
            "Done. The invoice for order {} is on its way to your inbox.",
        ),
    ),
    "returns_desk": (
        Exchange(
            "How do I return the lamp from order {}?",
            "Returns policy",
            "For order {}:\n\n1. Print the label.\n2. Pack the lamp.\n3. Post it.",
        ),
        Exchange(
            "Please refund order {}.",
            "Payment service",
            "The refund for order {} was sent today. Banks take *up to three days*.\n\n"
            "| Item | Paid | Refunded |\n|---|--:|--:|\n| Desk lamp | 1,249.00 | 1,249.00 |\n"
            "| Postage | 6.90 | 0.00 |",
            prompt="Shall I refund the lamp to your card?",
        ),
    ),
    "ticket_summary": (
        Exchange(
            "Summarise ticket {}.",
            "Ticket search",
            "Ticket {} in short:\n\n- The parcel came late.\n- We sent a voucher.",
        ),
    ),
}
# How a turn goes, and how often.
_ENDINGS = {"answered": 85, "tool failed": 6, "model failed": 4, "stopped": 2, "waiting": 3}
_MODEL = "Language model"
_LABELS: dict[str, Any] = {
    "hierarchy": [{"id": "agent", "label": "Agent"}, {"id": "output", "label": "Chat output"}],
    "tags": [{"id": "tool", "label": "Used a tool", "color": "info"}],
}
_PROMPT: dict[str, Any] = {"type": "interrupt_request"}


def write_past_weeks(site: DemoSite) -> None:
    """Write conversations up to this moment, more of them each week."""
    chance, now = random.Random(7), int(time.time())
    starts = (
        now - day * 86400 - chance.randrange(600, 86400)
        for day in range(DAYS)
        for _ in range(chance.randint(3, 6) + (DAYS - day) // 3)
    )
    for start in sorted(starts):
        workflow = chance.choices(list(_WORKFLOWS), (6, 3, 2))[0]
        exchanges = _WORKFLOWS[workflow][chance.randrange(len(_WORKFLOWS[workflow])) :]
        order, owner = chance.randrange(1000, 4700), chance.choice(list(USERS))
        session = site.add_session(exchanges[0].question.format(order), workflow, owner)
        for number, exchange in enumerate(exchanges):
            ending = chance.choices(list(_ENDINGS), list(_ENDINGS.values()))[0]
            run = _Run(site, session, start + 150 * number, chance)
            for _ in run.write(exchange, order, USERS[owner], ending):
                pass
            if ending == "waiting":
                break


def live_turn(site: DemoSite, number: int) -> Iterator[None]:
    """Write one turn of the conversation that keeps going, pausing after each burst of rows."""
    exchanges = _WORKFLOWS["support_bot"]
    run = _Run(site, LIVE_SESSION, int(time.time()), random.Random(number))
    return run.write(exchanges[number % len(exchanges)], 4711 + number, "demo", "answered")


class _Run:
    """Writes the rows of one turn, and keeps their clock."""

    def __init__(self, site: DemoSite, session: int, second: int, chance: random.Random) -> None:
        self._site, self._session, self._chance = site, session, chance
        self._id = site.add_run()
        self._now = float(second)

    def write(self, exchange: Exchange, order: int, owner: str, ending: str) -> Iterator[None]:
        self._set_status("running", "running")
        self._say("user", exchange.question.format(order), origin="user")
        self._say("system", "started", display="notice")
        self._steps("Chat input", "Load memory", "Build prompt")
        yield
        for _ in range(self._chance.choices(range(1, 8), (8, 5, 3, 1, 1, 1, 1))[0]):
            self._steps(_MODEL, "Choose tool", exchange.tool, "Format result")
            yield
        if ending == "waiting":
            self._say("assistant", exchange.prompt or "Is this order yours?", "pending", **_PROMPT)
            self._set_status("awaiting_input", "paused")
        elif ending == "stopped":
            self._log(_MODEL, "cancelled")
            self._set_status("completed", "cancelled")
        elif ending == "model failed":
            self._log(_MODEL, "failed: provider timed out", 30_000)
            self._set_status("failed", "failed")
        else:
            self._reply(exchange, order, owner, has_failed=ending == "tool failed")
        yield

    def _reply(self, exchange: Exchange, order: int, owner: str, has_failed: bool) -> None:
        self._say("assistant", json.dumps({"order": order}), workflow_id="record_lookup")
        if exchange.prompt:
            answer: dict[str, Any] = {"response_value": "Yes, please", "resolvedByUserName": owner}
            self._say("assistant", exchange.prompt, **_PROMPT, **answer)
        reply = exchange.reply.format(order)
        if has_failed:
            self._log(exchange.tool, "failed: 502 Bad Gateway", 1000)
            reply = "Sorry, I could not look that up. Please try again."
        self._steps(_MODEL, "Check reply", "Save memory", "Chat output")
        tools = [{"tool": exchange.tool, "order": order}]
        self._say("assistant", reply, origin="workflow", toolArtifacts=tools, **_LABELS)
        self._say("system", "completed in 59ms", display="notice")
        self._set_status("completed", "completed")

    def _steps(self, *labels: str) -> None:
        for label in labels:
            usual_ms = 2200 if label == _MODEL else 4 * len(label)
            ms = round(usual_ms * self._chance.lognormvariate(0, 0.5))
            self._log(label, f"completed in {ms}ms", ms)

    def _log(self, label: str, text: str, ms: int = 0) -> None:
        self._now += ms / 1000
        node = label.lower().replace(" ", "_") + ".1"
        self._say("log", text, node=node, nodeLabel=label, duration=ms)

    def _say(
        self,
        role: str,
        text: str,
        status: str = "completed",
        node: str | None = None,
        **metadata: Any,
    ) -> None:
        row = {"role": role, "content": text, "status": status, "timestamp": int(self._now)}
        self._site.say(self._session, metadata, node_id=node, execution_id=self._id, **row)

    def _set_status(self, session_status: str, run_status: str) -> None:
        self._site.set_status(self._session, session_status, int(self._now))
        self._site.set_run_status(self._id, run_status)
