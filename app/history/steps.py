"""Adds up each step of a workflow: how often it ran and failed, and how long it took."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from functools import lru_cache
from operator import attrgetter
from typing import NamedTuple

from app.errors import BadRequest
from app.history.reasons import shorten
from app.history.rows import STEP_FAILED, Key, Step
from app.history.selection import Selection
from app.history.turns import Turn
from app.history.usage import counted_turns, percentiles
from schemas.common.stored import text

MAX_STEPS = 2000

# Times are rounded to this many digits, so that the memory they take has a bound.
_DIGITS = 3
# For each step, how many different errors are counted.
_MAX_ERRORS = 200
# A step or an error is quoted from one of its latest sessions, if Drupal confirms one.
_STEP_EXAMPLES, _ERROR_EXAMPLES = 20, 3

# A row from each of some sessions, by the session's row id.
_Examples = dict[int, Key]


class StepRow(NamedTuple):
    # Both are None if Drupal confirms none of the step's examples.
    name: str | None
    label: str | None
    runs: int
    failures: int
    failed_turns: int
    median_ms: float | None
    p95_ms: float | None
    commonest_error: str | None


@dataclass
class _Totals:
    examples: _Examples = field(default_factory=dict)
    runs: int = 0
    failures: int = 0
    failed_turns: int = 0
    last_failed_turn: Key | None = None
    times: Counter[float] = field(default_factory=Counter)
    errors: Counter[int] = field(default_factory=Counter)
    error_examples: dict[int, _Examples] = field(default_factory=dict)

    def add(self, turn: Turn, key: Key, step: Step) -> None:
        self.runs += 1
        _note(self.examples, key, _STEP_EXAMPLES)
        if (ms := step.ms) is not None:
            self.times[_rounded(round(ms))] += 1
        if key.flags & STEP_FAILED:
            self.failures += 1
            self.failed_turns += self.last_failed_turn is not turn.question
            self.last_failed_turn = turn.question
            if step.error_id:
                self._add_error(step.error_id, key)

    def _add_error(self, error_id: int, key: Key) -> None:
        if error_id not in self.errors and len(self.errors) == _MAX_ERRORS:
            self.errors = Counter(dict(self.errors.most_common(_MAX_ERRORS // 2)))
            self.error_examples = {n: self.error_examples[n] for n in self.errors}
        self.errors[error_id] += 1
        _note(self.error_examples.setdefault(error_id, {}), key, _ERROR_EXAMPLES)


def _note(examples: _Examples, key: Key, limit: int) -> None:
    examples[key.session_id] = key
    if len(examples) > limit:
        del examples[next(iter(examples))]


def count_steps(selection: Selection) -> dict[str, list[StepRow]]:
    """Return each workflow's steps in the matching turns. Those that fail most come first."""
    workflows = defaultdict[bytes | None, dict[str, _Totals]](dict)
    count = 0
    for turn in counted_turns(selection):
        steps = workflows[turn.session.workflow]
        for key in turn.keys if turn.matches else ():
            if not key.step:
                continue
            name = key.step.name
            if name not in steps:
                if (count := count + 1) > MAX_STEPS:
                    raise BadRequest(
                        f"More than {MAX_STEPS:,} different steps ran in this period."
                        " Choose one workflow, or a shorter period."
                    )
                steps[name] = _Totals()
            steps[name].add(turn, key, key.step)
    tables = {
        text(workflow) or "": [_row(selection, totals) for totals in steps.values()]
        for workflow, steps in workflows.items()
        if steps
    }
    for rows in tables.values():
        rows.sort(key=lambda row: (-row.failures, -(row.p95_ms or 0), row.name or ""))
    return dict(sorted(tables.items()))


@lru_cache(10_000)
def _rounded(ms: int) -> int:
    return round(ms, _DIGITS - len(str(ms)))


def _row(selection: Selection, totals: _Totals) -> StepRow:
    example = _newest_confirmed(selection, totals.examples)
    step = example.step if example else None
    name, label = (step.name, step.label) if step else (None, None)
    counts = totals.runs, totals.failures, totals.failed_turns
    error = _commonest_error(selection, totals)
    return StepRow(name, label, *counts, *percentiles(totals.times), error)


def _commonest_error(selection: Selection, totals: _Totals) -> str | None:
    for error_id, _ in totals.errors.most_common(1):
        example = _newest_confirmed(selection, totals.error_examples[error_id])
        for row in selection.load([example] if example else []):
            return shorten(row.error())
    return None


def _newest_confirmed(selection: Selection, examples: _Examples) -> Key | None:
    newest = sorted(examples.values(), key=attrgetter("time", "id"), reverse=True)
    session_id = selection.first_allowed(key.session_id for key in newest)
    return None if session_id is None else examples[session_id]
