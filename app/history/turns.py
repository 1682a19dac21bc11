"""Reads sessions turn by turn."""

import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, groupby, islice
from operator import attrgetter
from typing import TypeVar

from app.fairness import heavy_work
from db.flowdrop.filters import Criteria, HistoryFilter
from db.flowdrop.keys import read_turn_keys
from db.flowdrop.records import (
    HELPFUL,
    MAY_HAVE_FEEDBACK,
    UNHELPFUL,
    MessageKey,
    StoredSession,
    Turn,
)
from db.flowdrop.sorted_keys import BY_SESSION_AND_NUMBER, sort_keys
from db.flowdrop.turns import make_turn, split_turns
from db.layout.store import Store
from schemas.common import feedback

T = TypeVar("T")

# A longer session is sorted on disk.
MAX_SORTED_IN_MEMORY = 10_000

_TURNS_AT_ONCE = 1000
_RATING_FLAGS = dict[str | None, int](zip(feedback.RATINGS, (HELPFUL, UNHELPFUL), strict=True))

FeedbackReader = Callable[[Collection[int]], Mapping[int, feedback.Feedback]]


def read_rated_keys(
    store: Store, criteria: Criteria, session_ids: Collection[int], read_feedback: FeedbackReader
) -> Iterator[list[MessageKey]]:
    """Yield batches of the keys of whole sessions, with every flag that makes up a turn."""
    for keys in read_turn_keys(store, session_ids, criteria):
        places = {key.id: n for n, key in enumerate(keys) if key.flags & MAY_HAVE_FEEDBACK}
        for row_id, stored in read_feedback(places).items():
            key = keys[places[row_id]]
            flags = key.flags | _RATING_FLAGS.get(stored.rating, 0)
            keys[places[row_id]] = key._replace(flags=flags)
        yield keys


def to_turns(
    keys: Iterable[Sequence[MessageKey]], sessions: Sequence[StoredSession], filters: HistoryFilter
) -> Iterator[list[Turn]]:
    """Yield batches of the turns that meet the filter's conditions on turns, in order.

    Without such conditions, the rows before a session's first question come too.
    """
    by_id = {session.id: session for session in sessions}
    tests = filters.tests("turn")
    for batch in batched(split_turns(_in_order(keys)), _TURNS_AT_ONCE):
        with heavy_work():
            turns = [make_turn(by_id[rows[0].session_id], rows, is_last) for rows, is_last in batch]
            for test, value in tests:
                turns = [turn for turn in turns if test(turn, value)]
        yield turns


def read_ahead(batches: Iterator[list[T]]) -> Iterator[list[T]]:
    """Prefetch the next batch while the caller works on this one.

    That makes counting turns a fifth faster. The caller should run no statement meanwhile, or it
    would hold two connections.
    """
    reader = ThreadPoolExecutor(1)
    try:
        batch = next(batches, None)
        while batch is not None:
            coming = reader.submit(next, batches, None)
            time.sleep(1e-6)  # Lets the reader send its statement.
            yield batch
            batch = coming.result()
    finally:
        reader.shutdown(wait=False)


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
