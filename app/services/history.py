"""Selects messages across sessions. Routes, pages and commands all select through this module."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from itertools import islice
from typing import NamedTuple, TypeVar

from app.services.fairness import paced_map
from db.flowdrop import history
from db.flowdrop.history import HistoryFilter, MessageKey, MetadataMatch, StoredSession
from db.flowdrop.messages import load_messages
from db.flowdrop.packing import size_of
from db.flowdrop.sorted_keys import BY_SESSION_AND_TIME, SortedMessageKeys
from db.layout.fields import Message
from db.layout.store import Store
from schemas.common.metadata import published_feedback, rating
from schemas.common.stored import json_value

T = TypeVar("T")

_CACHED_SESSIONS = 4096
_MAX_SERVER_SORTED = 2000


class TooManyMessages(Exception):
    pass


class FeedbackCounts(NamedTuple):
    messages: int
    sessions: int
    feedback: int
    positive: int


class History:
    def __init__(self, store: Store, wanted: HistoryFilter) -> None:
        self.store = store
        self.filter = wanted

    def sessions(self, with_metadata_only: bool = False) -> Iterator[StoredSession]:
        """Yield the sessions that meet the filter's conditions on sessions, by row id."""
        for session in history.read_sessions(self.store, self.filter, None, with_metadata_only):
            if _metadata_matches(session.metadata, self.filter.metadata):
                yield session

    def session_groups(self) -> Iterator[list[StoredSession]]:
        """Yield the same sessions a few hundred at a time, without their metadata."""
        sessions = (session._replace(metadata=None) for session in self.sessions())
        while group := list(islice(sessions, history.SESSIONS_AT_ONCE)):
            yield group

    def keys(self, find_feedback: bool = False) -> Iterator[Sequence[MessageKey]]:
        """Yield the keys of the matching messages in batches."""
        for group in self.session_groups():
            yield from self._keys_of(group, find_feedback)

    def ordered_keys(
        self, group: Sequence[StoredSession], order: tuple[str, ...]
    ) -> Iterator[Sequence[MessageKey]]:
        """Yield the keys of the matching messages of these sessions, in batches and in order."""
        return _sorted(self._keys_of(group, find_feedback=False), order)

    def sorted_keys(self, max_rows: int | None = None) -> SortedMessageKeys:
        """Return the sorted keys of the matching messages. The caller must close the result."""
        with ExitStack() as on_failure:
            keys = on_failure.enter_context(closing(SortedMessageKeys()))
            for batch in self.keys():
                keys.add(batch)
                if max_rows is not None and keys.count > max_rows:
                    raise TooManyMessages
            on_failure.pop_all()
        return keys

    def key_batches(
        self, descending: bool = False, page: range | None = None
    ) -> Iterator[Sequence[MessageKey]]:
        """Yield the keys of the matching messages, or of one page of them, in order of time."""
        if page is None or len(page) > _MAX_SERVER_SORTED or self.filter.ratings:
            with closing(self.sorted_keys()) as keys:
                yield from keys.batches(descending, page)
            return
        matching = self.sessions(with_metadata_only=True) if self.filter.metadata else ()
        ids = [session.id for session in matching]
        yield history.read_page_of_keys(self.store, self.filter, ids, page, descending)

    def messages(
        self, batches: Iterable[Sequence[MessageKey]], describe: Callable[[StoredSession], T]
    ) -> Iterator[tuple[T, Message]]:
        """Yield the messages of these keys, each with what `describe` makes of its session."""
        described: dict[int, T] = {}
        for batch in batches:
            if len(described) > _CACHED_SESSIONS:
                described.clear()
            if missing := {key.session_id for key in batch} - described.keys():
                sessions = history.read_sessions(self.store, self.filter, missing)
                described |= {session.id: describe(session) for session in sessions}
            for message in load_messages(self.store, [key.id for key in batch]):
                # The row may have changed since it was selected.
                roles = self.filter.roles
                if message.session_id in described and (roles is None or message.role in roles):
                    yield described[message.session_id], message

    def count_feedback(self, hidden: frozenset[str]) -> FeedbackCounts:
        messages = feedback = positive = 0
        sessions: set[int] = set()
        for batch in self.keys(find_feedback=True):
            messages += len(batch)
            sessions.update(key.session_id for key in batch)
            rows = load_messages(self.store, [key.id for key in batch if key.may_have_feedback])
            for given in paced_map(
                lambda row: published_feedback(row.metadata, hidden), rows, size_of
            ):
                feedback += bool(given)
                positive += given.get("rating") == "THUMBS_UP"
        return FeedbackCounts(messages, len(sessions), feedback, positive)

    def _keys_of(
        self, group: Sequence[StoredSession], find_feedback: bool
    ) -> Iterator[Sequence[MessageKey]]:
        by_rating = bool(self.filter.ratings)
        ids = [session.id for session in group]
        batches = history.read_keys(self.store, ids, self.filter, find_feedback or by_rating)
        return self._rated_with_previous(batches) if by_rating else batches

    def _rated_with_previous(
        self, batches: Iterable[Sequence[MessageKey]]
    ) -> Iterator[Sequence[MessageKey]]:
        previous: MessageKey | None = None
        for batch in _sorted(batches, BY_SESSION_AND_TIME):
            ids = [key.id for key in batch if key.is_reply and key.may_have_feedback]
            replies = load_messages(self.store, ids)
            ratings = dict(paced_map(lambda row: (row.id, rating(row.metadata)), replies, size_of))
            kept = []
            for key in batch:
                is_rated = ratings.get(key.id) in self.filter.ratings
                if is_rated and previous and previous.session_id == key.session_id:
                    kept.append(previous)
                if is_rated:
                    kept.append(key)
                previous = None if is_rated else key
            yield kept


def _sorted(
    batches: Iterable[Sequence[MessageKey]], order: tuple[str, ...]
) -> Iterator[Sequence[MessageKey]]:
    with closing(SortedMessageKeys(order)) as keys:
        for batch in batches:
            keys.add(batch)
        yield from keys.batches()


def _metadata_matches(stored: bytes | None, matches: Sequence[MetadataMatch]) -> bool:
    """Compare stored values, hidden keys included. Unreadable metadata matches nothing."""
    if not matches:
        return True
    values = {} if stored is None or stored in history.EMPTY_METADATA else json_value(stored)
    if values == []:
        values = {}
    if not isinstance(values, dict):
        return False
    found = (m.default if values.get(m.key) in (None, "") else values[m.key] for m in matches)
    return all(isinstance(v, str) and v in m.values for v, m in zip(found, matches, strict=True))
