"""Defines a turn: a `user` row, and all rows after it up to the next one."""

from collections.abc import Iterable, Iterator, Mapping

from db.flowdrop.records import MessageKey, StoredSession, Turn

OUTCOMES = ("answered", "failed", "unanswered", "waiting")
RATINGS = ("helpful", "unhelpful")

_BUSY = (b"running", b"awaiting_input")


def split_turns(keys: Iterable[MessageKey]) -> Iterator[tuple[list[MessageKey], bool]]:
    """Yield each turn's keys, and whether it ends its session. Takes whole sessions, in order."""
    turn: list[MessageKey] = []
    for key in keys:
        if turn and ((ends := key.session_id != turn[0].session_id) or key.is_question):
            yield turn, ends
            turn = []
        turn.append(key)
    if turn:
        yield turn, True


def make_turn(
    session: StoredSession, keys: list[MessageKey], is_last: bool, ratings: Mapping[int, str]
) -> Turn:
    """Work out how a turn went. `ratings` holds those of its replies, by row id."""
    question = keys[0]
    if not question.is_question:
        return Turn(session, keys, [], None, None, None)
    replies = [key for key in keys if key.is_reply]
    # A step that failed on the way to an answer does not fail the turn.
    has_failed = any(
        key.run_failed or (key.has_failed and (key.is_question or key.is_reply or not replies))
        for key in keys
    )
    if has_failed:
        outcome = "failed"
    elif is_last and session.status in _BUSY:
        outcome = "waiting"
    else:
        outcome = "answered" if replies else "unanswered"
    is_timed = replies and question.time and replies[0].time
    seconds = max(0, replies[0].time - question.time) if is_timed else None
    rating = None
    for reply in replies:
        rating = ratings.get(reply.id, rating)
    return Turn(session, keys, replies, outcome, seconds, rating)
