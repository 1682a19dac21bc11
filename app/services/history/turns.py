"""Reads sessions turn by turn."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from itertools import chain, groupby, islice
from operator import attrgetter
from typing import TypeVar

from app.fairness import heavy_work
from db.flowdrop.filters import Criteria
from db.flowdrop.keys import read_turn_keys
from db.flowdrop.records import MessageKey, StoredSession, Turn
from db.flowdrop.sorted_keys import BY_SESSION_AND_NUMBER, sort_keys
from db.flowdrop.turns import RATINGS, make_turn, split_turns
from db.layout.store import Store
from schemas.common import feedback

T = TypeVar("T")

# A longer session is sorted on disk.
MAX_SORTED_IN_MEMORY = 10_000

_TURNS_AT_ONCE = 500
_RATINGS = dict[str | None, str](zip(feedback.RATINGS, RATINGS, strict=True))


def read_turns(
    store: Store,
    criteria: Criteria,
    sessions: Sequence[StoredSession],
    read_feedback: Callable[[Collection[int]], Mapping[int, feedback.Feedback]],
) -> Iterator[Turn]:
    """Yield the turns that meet the filter's conditions on turns, by session and in order.

    Without such conditions, the rows before a session's first question come too.
    """
    by_id = {session.id: session for session in sessions}
    tests = criteria.filter.tests("turn")
    keys = _in_order(read_turn_keys(store, by_id, criteria)) if by_id else ()
    for batch in batched(split_turns(keys), _TURNS_AT_ONCE):
        rated = read_feedback(
            [key.id for keys, _ in batch for key in keys if key.may_have_feedback]
        )
        ratings = {n: _RATINGS[each.rating] for n, each in rated.items() if each.rating in _RATINGS}
        with heavy_work():
            turns = [
                make_turn(by_id[keys[0].session_id], keys, is_last, ratings)
                for keys, is_last in batch
            ]
            for test, value in tests:
                turns = [turn for turn in turns if test(turn, value)]
        yield from turns


def batched(items: Iterable[T], size: int) -> Iterator[list[T]]:
    remaining = iter(items)
    return iter(lambda: list(islice(remaining, size)), [])


def _in_order(batches: Iterable[Sequence[MessageKey]]) -> Iterator[MessageKey]:
    """Sort each session's keys by sequence number. They come by row id."""
    for _, keys in groupby(chain.from_iterable(batches), attrgetter("session_id")):
        parts = batched(keys, MAX_SORTED_IN_MEMORY)
        first = next(parts)
        if len(first) < MAX_SORTED_IN_MEMORY:
            yield from sorted(first, key=attrgetter("number"))
        else:
            for batch in sort_keys(chain([first], parts), BY_SESSION_AND_NUMBER):
                yield from batch
