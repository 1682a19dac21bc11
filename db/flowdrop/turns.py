"""Defines a turn: a `user` row, and all rows after it up to the next one."""

from collections.abc import Iterable, Iterator

from db.flowdrop.records import (
    FAILED,
    HELPFUL,
    IN_PERIOD,
    MATCHES,
    QUESTION,
    REPLY,
    RUN_FAILED,
    UNHELPFUL,
    MessageKey,
    StoredSession,
    Turn,
)

OUTCOMES = ("answered", "failed", "unanswered", "waiting")
RATINGS = ("helpful", "unhelpful")

_RATINGS = dict(zip((HELPFUL, UNHELPFUL), RATINGS, strict=True))
_BUSY = (b"running", b"awaiting_input")


def split_turns(keys: Iterable[MessageKey]) -> Iterator[tuple[list[MessageKey], bool]]:
    """Yield each turn's keys, and whether it ends its session. Takes whole sessions, in order."""
    turn: list[MessageKey] = []
    for key in keys:
        if turn and ((ends := key.session_id != turn[0].session_id) or key.flags & QUESTION):
            yield turn, ends
            turn = []
        turn.append(key)
    if turn:
        yield turn, True


def make_turn(session: StoredSession, keys: list[MessageKey], is_last: bool) -> Turn:
    """Return the turn with its outcome, reply time and rating."""
    question, replies = keys[0], []
    if not question.flags & QUESTION:
        return Turn(session, keys, [], None, None, None, False)
    any_row, dialogue = 0, question.flags
    seconds = rating = None
    for key in keys:
        any_row |= key.flags
        if key.flags & REPLY:
            dialogue |= key.flags
            replies.append(key)
            rating = _RATINGS.get(key.flags & (HELPFUL | UNHELPFUL), rating)
    # A step that failed on the way to an answer does not fail the turn.
    if any_row & RUN_FAILED or (dialogue if replies else any_row) & FAILED:
        outcome = "failed"
    elif is_last and session.status in _BUSY:
        outcome = "waiting"
    else:
        outcome = "answered" if replies else "unanswered"
    if replies and question.time and replies[0].time:
        seconds = max(0, replies[0].time - question.time)
    matches = bool(any_row & MATCHES and question.flags & IN_PERIOD)
    return Turn(session, keys, replies, outcome, seconds, rating, matches)
