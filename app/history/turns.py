"""Defines a turn: a `user` row, and all rows after it up to the next one."""

import time
from collections.abc import Iterable
from typing import NamedTuple

from app.history.rows import (
    ANSWERED,
    ASSISTANT,
    BLANK,
    FAILED,
    FOLDED,
    HELPFUL,
    PROCESSING,
    PROMPT,
    QUESTION,
    RUN_FAILED,
    RUN_RUNNING,
    STEP_FAILED,
    SUB_WORKFLOW,
    UNHELPFUL,
    Key,
)
from db.flowdrop.keys import IN_PERIOD, MATCHES
from db.flowdrop.records import StoredSession

OUTCOMES = ("answered", "failed", "unanswered", "waiting")
RATINGS = ("helpful", "unhelpful")
# Stands for every node in the filter on failed steps.
ANY_STEP = "any"
# A turn that is still running after this long a silence has crashed.
SILENT_SECONDS = 3600

_SELECTED = IN_PERIOD | MATCHES


class StepTotal(NamedTuple):
    """A step of a turn, with a loop's rounds added up."""

    node: str | None
    label: str | None
    # "failed" if any round failed, and otherwise the last round's.
    status: str | None
    rounds: int
    ms: float | None
    # The last round that failed.
    failure: Key | None


class Turn:
    """The keys of one turn, and what follows from them.

    The rows before a session's first question are no turn. They have replies, but no outcome.
    """

    def __init__(self, session: StoredSession, keys: list[Key], is_last: bool) -> None:
        self.session, self.keys, self.question = session, keys, keys[0]
        self.flags = _any_flags(keys)
        assistants = [key for key in keys if key.flags & ASSISTANT]
        readable = [key for key in assistants if not key.flags & (BLANK | FOLDED)]
        self.replies = [key for key in readable if not key.flags & SUB_WORKFLOW] or readable
        self.prompts = [key for key in assistants if key.flags & PROMPT]
        self.outcome: str | None = None
        self.has_crashed = False
        if self.question.flags & QUESTION:
            self.has_crashed = self._has_crashed(is_last, assistants)
            self.outcome = self._outcome(is_last)

    @property
    def seconds(self) -> int | None:
        """The time from the question to the first reply."""
        if self.replies and self.replies[0].time and self.question.time:
            return max(0, self.replies[0].time - self.question.time)
        return None

    @property
    def rating(self) -> str | None:
        for key in reversed(self.replies):
            if key.flags & (HELPFUL | UNHELPFUL):
                return "helpful" if key.flags & HELPFUL else "unhelpful"
        return None

    @property
    def has_no_message(self) -> bool:
        """Whether a trigger or a form started the run, with a blank row for its question."""
        return bool(self.outcome and self.question.flags & BLANK)

    @property
    def answers(self) -> list[Key]:
        """The replies that make up the answer. Prompts do so only if there is no other."""
        return [key for key in self.replies if not key.flags & PROMPT] or self.replies

    @property
    def dialogue(self) -> list[Key]:
        """The question, the replies and the answered prompts, in order."""
        replies = set(self.replies)
        return [key for key in self.keys if key.flags & (QUESTION | ANSWERED) or key in replies]

    @property
    def matches(self) -> bool:
        """Whether it was asked in the filter's period, and holds a matching message."""
        is_in_period = self.outcome and self.question.flags & IN_PERIOD
        return bool(is_in_period) and any(key.flags & MATCHES for key in self.keys)

    def count_messages(self, keys: Iterable[Key]) -> int:
        """Count the questions, replies and answers to prompts among some of the turn's keys."""
        replies = set(self.replies)
        return sum(
            bool(key.flags & QUESTION or key in replies) + bool(key.flags & ANSWERED)
            for key in keys
        )

    def is_folded(self, key: Key) -> bool:
        """Return whether a row is a step, a notice or output that was not meant for the person."""
        if key.flags & SUB_WORKFLOW and self.replies and not self.replies[0].flags & SUB_WORKFLOW:
            return True
        return bool(key.flags & FOLDED) and not key.flags & ANSWERED

    def matching_keys(self) -> list[Key]:
        return [key for key in self.keys if key.flags & _SELECTED == _SELECTED]

    def has_failed_step(self, name: str) -> bool:
        """Return whether a step with this node id or label failed, in any letter case."""
        steps = [key.step for key in self.failures() if key.step]
        names = (each or "" for step in steps for each in (step.name, step.label, ANY_STEP))
        return name.casefold() in map(str.casefold, names)

    def failures(self) -> list[Key]:
        """Return the last failed round of each step that failed."""
        steps = self.steps() if self.flags & STEP_FAILED else ()
        return [step.failure for step in steps if step.failure]

    def steps(self) -> list[StepTotal]:
        totals: dict[tuple[str | None, str | None], StepTotal] = {}
        for key in self.keys:
            if not key.step:
                continue
            node, label, status, ms = key.step.node, key.step.label, key.step.status, key.step.ms
            before = totals.get((node, label)) or StepTotal(node, label, None, 0, None, None)
            failure = key if key.flags & STEP_FAILED else before.failure
            ms = before.ms if ms is None else ms + (before.ms or 0)
            status = "failed" if failure else status
            totals[node, label] = StepTotal(node, label, status, before.rounds + 1, ms, failure)
        return list(totals.values())

    def _outcome(self, is_last: bool) -> str:
        # A step that failed on the way to a reply does not fail the turn.
        decisive = _any_flags([self.question, *self.replies]) if self.replies else self.flags
        if self.flags & RUN_FAILED or decisive & (FAILED | STEP_FAILED) or self.has_crashed:
            return "failed"
        if is_last and self.session.status in (b"running", b"awaiting_input"):
            return "waiting"
        return "answered" if self.replies else "unanswered"

    def _has_crashed(self, is_last: bool, assistants: list[Key]) -> bool:
        status = self.session.status if is_last else None
        is_unfinished = (
            status == b"running"
            or _any_flags([self.question, *assistants]) & PROCESSING
            or (self.flags & RUN_RUNNING and not self.replies)
        )
        # A person may take days to answer a prompt.
        if not is_unfinished or status == b"awaiting_input":
            return False
        changed = self.session.changed if is_last else None
        last_heard = max(changed or 0, *(key.time for key in self.keys))
        return 0 < last_heard < time.time() - SILENT_SECONDS


def _any_flags(keys: Iterable[Key]) -> int:
    flags = 0
    for key in keys:
        flags |= key.flags
    return flags
