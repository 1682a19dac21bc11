"""Says why a turn did not simply end in a reply."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from app.history.rows import (
    ANSWERED,
    FAILED,
    PROMPT,
    RUN_FAILED,
    RUN_PAUSED,
    RUN_STOPPED,
    STEP_FAILED,
    Key,
)
from app.history.selection import Selection
from app.history.turns import Turn
from db.flowdrop.runs import read_root_field
from schemas.common.stored import text

# A reason names this many failed steps, and quotes this much of each one's error.
_NAMED_STEPS, _QUOTED_CHARACTERS = 3, 1000
_RUN_ERROR_CHARACTERS = 8000


class Reason(NamedTuple):
    # Each is a line of the reason.
    failed_steps: list[str]
    ending: str | None
    # If the ending quotes only the start of a run's error, the UUID of a message of that run.
    cut_at: str | None

    def __str__(self) -> str:
        return "\n".join(filter(None, [*self.failed_steps, self.ending]))


def read_reasons(selection: Selection, turns: Sequence[Turn]) -> dict[Turn, Reason]:
    """Return the reason of each turn that has one."""
    failed = {turn: turn.failures() for turn in turns}
    named = (key for keys in failed.values() for key in keys[:_NAMED_STEPS])
    errors = {row.key: shorten(row.error()) for row in selection.load(named)}
    run_errors = _run_errors(selection, turns)
    reasons = {}
    for turn in turns:
        run_error, cut_at = run_errors.get(turn, (None, None))
        reason = Reason(list(_name(failed[turn], errors)), _ending(turn, run_error), cut_at)
        if turn.outcome and str(reason):
            reasons[turn] = reason
    return reasons


def describe_failure(key: Key, error: str | None) -> str:
    label = key.step.label if key.step else None
    return f"{label or 'A step'} failed" + (f": {error}" if error else ".")


def shorten(error: str, length: int = _QUOTED_CHARACTERS) -> str:
    return error if len(error) < length else error[: length - 1] + "…"


def _name(failures: list[Key], errors: dict[Key, str]) -> Iterator[str]:
    for key in failures[:_NAMED_STEPS]:
        yield describe_failure(key, errors.get(key))
    if len(failures) > _NAMED_STEPS:
        yield f"{len(failures) - _NAMED_STEPS:,} more failed too."


def _ending(turn: Turn, run_error: str | None) -> str | None:
    if turn.flags & RUN_FAILED:
        return f"The run failed: {run_error}" if run_error else "The run failed."
    if turn.has_crashed:
        return "The run crashed: it has been silent for over an hour."
    # Where the runs cannot be read, the last step tells how one ended.
    last_status = next((key.step.status for key in reversed(turn.keys) if key.step), None)
    if any(not key.flags & PROMPT for key in turn.replies):
        last_status = None
    if turn.flags & RUN_STOPPED or last_status == "cancelled":
        return "The run was stopped."
    has_open_prompt = any(not key.flags & ANSWERED for key in turn.prompts)
    if turn.outcome == "waiting" and has_open_prompt:
        return None
    was_not_resumed = has_open_prompt or not turn.replies
    if turn.flags & RUN_PAUSED or (last_status == "paused" and was_not_resumed):
        return "The run was paused."
    if turn.outcome == "unanswered":
        return "The run finished without a reply."
    if turn.outcome == "failed" and not turn.flags & STEP_FAILED:
        is_reply = any(key.flags & FAILED for key in turn.replies)
        return f"{'The reply' if is_reply else 'A message'} is marked as failed."
    return None


def _run_errors(selection: Selection, turns: Sequence[Turn]) -> dict[Turn, tuple[str, str | None]]:
    """Return what the actor may know of the error of each turn's failed run, and `cut_at`."""
    in_failed_run = {
        next(key for key in turn.keys if key.flags & RUN_FAILED): turn
        for turn in turns
        if turn.flags & RUN_FAILED
    }
    runs = {
        in_failed_run[row.key]: (row.message.execution_id or b"", row.message.uuid.decode())
        for row in selection.load(in_failed_run)
    }
    executions = (run for run, _ in runs.values())
    stored = read_root_field(selection.store, executions, "error_message", _RUN_ERROR_CHARACTERS)
    errors: dict[Turn, tuple[str, str | None]] = {}
    for turn, (run, message_uuid) in runs.items():
        if error := text(stored.get(run)):
            quoted = shorten(error, _RUN_ERROR_CHARACTERS)
            errors[turn] = quoted, None if quoted == error else message_uuid
    if not selection.actor.administers:  # Drupal has an access rule of its own for runs.
        hidden = "it has an error message, which only administrators may see."
        return dict.fromkeys(errors, (hidden, None))
    return errors
