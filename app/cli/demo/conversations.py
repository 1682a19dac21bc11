"""The demo's made-up conversations."""

import random
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

from db.tools.demo import LIVE_SESSION, USERS, DemoSite

DAYS = 35


class Exchange(NamedTuple):
    question: str
    step: str
    reply: str


class TurnSpec(NamedTuple):
    """The outcome, reply time and feedback that a made-up turn gets."""

    outcome: str = "answered"
    seconds: int = 3
    feedback: dict[str, str] | None = None


_WORKFLOWS = {
    "support_bot": (
        Exchange(
            "Where is order {}?",
            "Order lookup",
            "Order **{}** left the warehouse today, and should arrive on Thursday.",
        ),
        Exchange(
            "Can I still change the address on order {}?",
            "Order lookup",
            "Yes, until noon. What is the new address for order {}?",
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
            "When is the refund for order {} due?",
            "Payment lookup",
            "The refund for order {} was sent today. Banks take *up to three days*.\n\n"
            "| Item | Paid | Refunded |\n|---|--:|--:|\n| Desk lamp | 1,249.00 | 1,249.00 |\n"
            "| Postage | 6.90 | 0.00 |\n\nSee the [returns policy](https://example.com/returns).",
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
_OUTCOMES = ("answered", "failed", "unanswered", "waiting")
_OUTCOME_SHARES = {
    "support_bot": (96, 2, 2, 0),
    "returns_desk": (79, 15, 2, 4),
    "ticket_summary": (94, 4, 2, 0),
}
_COMPLAINT = {"rating": "THUMBS_DOWN", "content": "That did not answer my question."}
_TAGS = [
    {"id": "tool", "label": "Tool", "color": "info"},
    {"id": "cached", "label": "Cached", "color": "success"},
]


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
        exchanges = chance.sample(
            _WORKFLOWS[workflow], chance.randint(1, len(_WORKFLOWS[workflow]))
        )
        order = chance.randrange(1000, 4700)
        session = site.add_session(
            exchanges[0].question.format(order), workflow, chance.choice(list(USERS))
        )
        for number, exchange in enumerate(exchanges):
            outcome = chance.choices(_OUTCOMES, _OUTCOME_SHARES[workflow])[0]
            feedback = chance.choices([None, {"rating": "THUMBS_UP"}, _COMPLAINT], (12, 5, 1))[0]
            seconds = chance.randint(21, 80) if chance.random() < 0.04 else chance.randint(2, 7)
            spec = TurnSpec(outcome, seconds, feedback)
            for _ in _turn(site, session, workflow, exchange, order, start + 90 * number, spec):
                pass
            if outcome == "waiting":
                break


def live_turn(site: DemoSite, number: int) -> Iterator[None]:
    """Write one exchange of the conversation that keeps going, pausing after each step."""
    exchanges = _WORKFLOWS["support_bot"]
    exchange = exchanges[number % len(exchanges)]
    return _turn(
        site, LIVE_SESSION, "support_bot", exchange, 4711 + number, int(time.time()), TurnSpec()
    )


def _turn(
    site: DemoSite,
    session: int,
    workflow: str,
    exchange: Exchange,
    order: int,
    second: int,
    spec: TurnSpec,
) -> Iterator[None]:
    fails, feedback, ends = spec.outcome == "failed", spec.feedback, second + spec.seconds
    top = {"id": workflow, "label": workflow.replace("_", " ").capitalize(), "icon": "mdi:graph"}
    status = "failed" if fails else "completed"
    site.set_status(session, "running", second)
    question_id = site.say(
        session, "user", exchange.question.format(order), {"origin": "user"}, second
    )
    yield
    trail = [top, {"id": "step", "label": exchange.step}]
    trace = {"level": "info", "duration": 182, "hierarchy": trail, "tags": _TAGS[: 1 + order % 2]}
    trace |= {"level": "error", "duration": 1000, "error": "No answer in 1 s"} if fails else {}
    logged = f"GET /records/{order} {'timed out' if fails else 'took 182 ms'}"
    site.say(
        session,
        "log",
        logged,
        trace,
        second + 1,
        status=status,
        execution_id="2",
        node_id="http_request.1",
    )
    yield
    if spec.outcome in ("unanswered", "waiting"):
        site.set_status(session, "awaiting_input" if spec.outcome == "waiting" else status, ends)
        return
    shown: dict[str, Any] = {"origin": "workflow", "hierarchy": [top]}
    shown |= {"feedback": feedback} if feedback and not fails else {}
    shown |= {} if fails else {"toolArtifacts": [{"tool": exchange.step, "order": order}]}
    reply = (
        "Sorry, I could not look that up. Please try again."
        if fails
        else exchange.reply.format(order)
    )
    site.say(
        session,
        "assistant",
        reply,
        shown,
        ends,
        status=status,
        execution_id="1",
        parent_message_id=question_id,
    )
    site.set_status(session, status, ends)
    yield
