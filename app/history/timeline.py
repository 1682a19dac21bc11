"""Selects messages across sessions in order of time, as Flowise's API lists and counts them."""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import NamedTuple, TypeVar

from cachetools import LRUCache
from more_itertools import chunked

from app.fairness import paced_map
from app.history.rows import ASSISTANT, HAS_FEEDBACK, HELPFUL, UNHELPFUL, Key, Loaded
from app.history.scan import Scan
from app.history.selection import CACHED_SESSIONS, LOADED_AT_ONCE, Selection
from db.flowdrop import history
from db.flowdrop.records import StoredSession
from db.flowdrop.sorted_keys import sort_on_disk
from db.layout.fields import Message
from schemas.common import feedback

S = TypeVar("S")
T = TypeVar("T")

_MAX_SERVER_SORTED = 2000
_RATING_FLAGS = {feedback.HELPFUL: HELPFUL, feedback.UNHELPFUL: UNHELPFUL}


class Stats(NamedTuple):
    messages: int
    sessions: int
    feedback: int
    positive: int


def matching_keys(
    selection: Selection, sessions: Iterable[StoredSession] | None = None
) -> Iterator[Key]:
    """Yield the keys of the matching messages, session by session. Drupal is not asked."""
    keys = Scan(selection, selection.sessions() if sessions is None else sessions).messages()
    return _rated(keys, _rating_flags(selection)) if selection.filter.ratings else keys


def page_of_messages(selection: Selection, descending: bool, page: range | None) -> Iterator[Key]:
    """Yield the keys of the matching messages, or of one page of them, in order of time."""
    store, criteria = selection.store, selection.criteria
    needs_python = selection.filter.ratings or selection.actor.confirms_each_session
    if page is None or len(page) > _MAX_SERVER_SORTED or needs_python:
        keys = _by_time(matching_keys(selection), descending)
        # Drupal is asked only as far as the page goes.
        allowed = (key for key in keys if selection.allows(key.session_id))
        yield from allowed if page is None else islice(allowed, page.start, page.stop)
        return
    ids = history.sessions_with_metadata(store, criteria) if selection.filter.metadata else []
    ids = [session.id for session in _sessions(selection, ids)]
    yield from (
        Key(*row) for row in history.read_page_of_keys(store, criteria, ids, page, descending)
    )


def page_of_sessions(selection: Selection, descending: bool, page: range) -> Iterator[Key]:
    """As `page_of_messages`, but a page counts sessions, in order of their last match."""
    last: dict[int, int] = {}
    for key in matching_keys(selection):
        last[key.session_id] = max(key.time, last.get(key.session_id, key.time))
    in_order = sorted(last, key=lambda n: (last[n], n), reverse=descending)
    chosen = islice(filter(selection.allows, in_order), page.start, page.stop)
    yield from _by_time(matching_keys(selection, _sessions(selection, chosen)), descending)


def map_messages(
    selection: Selection,
    keys: Iterable[Key],
    describe: Callable[[StoredSession], S],
    convert: Callable[[S, Message], T],
) -> Iterator[T]:
    """Convert the messages of these keys, each with what `describe` makes of its session."""
    roles = {role.encode() for role in selection.filter.roles}
    recent: LRUCache[int, S] = LRUCache(CACHED_SESSIONS)

    def with_sessions() -> Iterator[tuple[S, Loaded]]:
        for batch in chunked(keys, LOADED_AT_ONCE):
            session_ids = {key.session_id for key in batch}
            described = {n: recent[n] for n in session_ids if n in recent}
            if missing := session_ids - described.keys():
                sessions = selection.sessions(missing, with_metadata=True)
                described |= {session.id: describe(session) for session in sessions}
                recent.update(described)
            for row in selection.load(batch):
                # Check the session and role again: the row may have changed since it was selected.
                if row.key.session_id in described and (not roles or row.message.role in roles):
                    yield described[row.key.session_id], row

    pairs = with_sessions()
    return paced_map(lambda pair: convert(pair[0], pair[1].message), pairs, lambda p: p[1].size())


def count_stats(selection: Selection) -> Stats:
    selection.actor.require_any_session()
    # The filter on ratings reads a hidden key, but the counts must not publish it.
    is_hidden = feedback.KEY in selection.hidden
    counted = 0 if is_hidden else _rating_flags(selection) or HAS_FEEDBACK
    messages = with_feedback = positive = 0
    sessions: set[int] = set()
    for key in matching_keys(selection):
        if selection.may_count(key.session_id):
            messages += 1
            sessions.add(key.session_id)
            if key.flags & counted:
                with_feedback += 1
                positive += bool(key.flags & HELPFUL)
    return Stats(messages, len(sessions), with_feedback, positive)


def _sessions(selection: Selection, ids: Iterable[int]) -> Iterator[StoredSession]:
    for batch in chunked(ids, history.SESSIONS_AT_ONCE):
        yield from selection.sessions(batch)


def _by_time(keys: Iterable[Key], descending: bool) -> Iterator[Key]:
    rows = ((key.time, key.session_id, key.number, key.id) for key in keys)
    for time, session_id, number, row_id in sort_on_disk(rows, width=4, descending=descending):
        yield Key(time, session_id, number, row_id)


def _rating_flags(selection: Selection) -> int:
    return sum({_RATING_FLAGS[rating] for rating in selection.filter.ratings})


def _rated(keys: Iterable[Key], ratings: int) -> Iterator[Key]:
    """Keep the replies that have one of these ratings, and the question before each."""
    question = None
    rows = ((key.session_id, key.time, key.number, key.id, key.flags) for key in keys)
    for session_id, time, number, row_id, flags in sort_on_disk(rows, width=5):
        key = Key(time, session_id, number, row_id, flags)
        if not key.flags & ASSISTANT:
            question = key
        elif key.flags & ratings:
            if question and question.session_id == key.session_id:
                yield question
            yield key
            question = None
