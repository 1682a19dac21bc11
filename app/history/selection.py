"""Reads the sessions and messages that a filter matches within an actor's scope."""

import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from copy import copy
from dataclasses import replace
from functools import cache, lru_cache, partial
from itertools import chain, islice
from typing import Any, NamedTuple, TypeVar

from cachetools import LRUCache

from app.fairness import paced_map
from app.history import session_check
from app.history.actor import Actor
from app.history.search import matching_messages, matching_texts
from app.history.turns import batched, read_ahead, read_rated_keys, to_turns
from db.flowdrop import history
from db.flowdrop.conversations import read_titles
from db.flowdrop.feedback import read_metadata
from db.flowdrop.filters import DIALOGUE, Criteria, HistoryFilter, MetadataMatch
from db.flowdrop.keys import KEYS_AT_ONCE, read_keys
from db.flowdrop.messages import load_messages
from db.flowdrop.packing import size_of
from db.flowdrop.records import MATCHES, RUN_FAILED, MessageKey, StoredSession, Turn
from db.flowdrop.runs import read_run_errors
from db.flowdrop.sorted_keys import (
    BY_SESSION_AND_NUMBER,
    BY_SESSION_AND_TIME,
    BY_TIME,
    SortedMessageKeys,
    sort_keys,
)
from db.layout.fields import Message
from db.layout.store import Store
from schemas.common.feedback import KEY as FEEDBACK_KEY
from schemas.common.feedback import Feedback, stored_feedback
from schemas.common.stored import read_json

S = TypeVar("S")
T = TypeVar("T")
KeyBatches = Iterator[Sequence[MessageKey]]

_CACHED_SESSIONS = 4096
_MAX_SERVER_SORTED = 2000
_CONFIRMED_AT_ONCE = 200
_BRIEF_FACTOR = 18
_SEARCHED_IF_CONFIRMED = 50


class TooManyMessages(Exception):
    pass


class Refinement(NamedTuple):
    """A filter that SQL cannot apply, since it depends on a message's neighbours."""

    # Takes the keys of whole sessions in order of time, and yields those to keep.
    keep: Callable[["Selection", KeyBatches], KeyBatches]
    # Its entries in the audit log.
    logged: Mapping[str, object]


class Selection:
    def __init__(
        self,
        store: Store,
        actor: Actor,
        filters: HistoryFilter,
        hidden: frozenset[str],
        refinement: Refinement | None,
    ) -> None:
        self.store = store
        self.actor = actor
        self.filter = filters
        self.criteria = Criteria(actor.scope, filters)
        # The metadata keys that are never published.
        self.hidden = hidden
        self.audit = actor.audit.bind(
            filters={**filters.logged(), **(refinement.logged if refinement else {})}
        )
        self._refinement = refinement
        self.confirms_each_session = actor.confirms_each_session
        if not self.confirms_each_session:
            actor.require_any_session()

    def may_show(self, session_id: int) -> bool:
        """Return whether Drupal lets the actor see this session's name and text, or delete it."""
        drupal = self.actor.drupal
        if drupal is None or not self.confirms_each_session:
            return True
        self.actor.check_cancelled()
        return any(drupal.allows(session.uuid) for session in self.sessions([session_id]))

    def may_count(self) -> Callable[[int], bool]:
        """Return a function that says whether a count may include a session, by its row id.

        Permissions alone decide for broad totals. A count for one session or one person includes
        only the sessions that Drupal confirms.
        """
        self.actor.require_any_session()
        is_narrow = self.filter.owner is not None or self.filter.session_uuid is not None
        return cache(self.may_show) if is_narrow else lambda _: True

    def is_late(self, ends_at: float) -> bool:
        """Return whether the deadline has passed. Time spent on Drupal has a separate limit."""
        waited = self.actor.drupal.seconds if self.actor.drupal else 0
        return time.monotonic() - waited > ends_at or waited > session_check.MAX_SECONDS

    def count_sessions(self) -> int:
        return history.count_sessions(self.store, self.criteria)

    def sessions(
        self, ids: Collection[int] | None = None, with_metadata_only: bool = False
    ) -> Iterator[StoredSession]:
        """Yield the sessions that meet the filter's conditions on sessions, by row id."""
        for session in history.read_sessions(self.store, self.criteria, ids, with_metadata_only):
            if _metadata_matches(session.metadata, self.filter.metadata):
                yield session

    def session_ids(self) -> list[int]:
        """Return the ids of those sessions that may be active in the period, newest first."""
        return history.read_session_ids(self.store, self.criteria)

    def session_groups(self) -> Iterator[list[StoredSession]]:
        """Yield `sessions()` in groups of a few hundred, without their metadata."""
        sessions = (session._replace(metadata=None) for session in self.sessions())
        return batched(sessions, history.SESSIONS_AT_ONCE)

    def brief_sessions(self, ids: Iterable[int]) -> Iterator[list[StoredSession]]:
        """Yield these sessions in groups, without names. A filter on metadata is not applied."""
        # A search gets smaller groups, since it checks its deadline only between them.
        size = history.SESSIONS_AT_ONCE * (1 if self.filter.words else _BRIEF_FACTOR)
        if self.filter.words and self.confirms_each_session:
            size = min(size, _SEARCHED_IF_CONFIRMED)
        read = partial(history.read_brief_sessions, self.store, self.criteria)
        return filter(None, map(read, batched(ids, size)))

    def matching_sessions(self, group: Sequence[StoredSession]) -> list[StoredSession]:
        """Return those with a matching message or, if only sessions are filtered, all of them."""
        if self.filter.tests("period", "message", "turn"):
            matching = {key.session_id for batch in self.keys_of(group) for key in batch}
            matching |= self.matching_titles([session.id for session in group])
            group = [session for session in group if session.id in matching]
        return [session for session in group if self.may_show(session.id)]

    def matching_titles(self, session_ids: Collection[int]) -> set[int]:
        """Return the sessions whose name has the words. A filter on roles or turns gives none."""
        words = self.filter.words
        if not words or self.filter.roles or self.filter.tests("turn"):
            return set()
        matching = matching_texts(read_titles(self.store, session_ids, words), words)
        if self.filter.tests("period"):
            keys = read_keys(self.store, matching, self.changed(words=()).criteria)
            return {key.session_id for batch in keys for key in batch}
        return matching

    def turns(self, group: Sequence[StoredSession]) -> Iterator[Turn]:
        """Yield the turns of these sessions that meet the filter's conditions on turns."""
        return chain.from_iterable(to_turns(self._turn_keys(group), group, self.filter))

    def candidate_turns(self, group: Sequence[StoredSession]) -> Iterator[Turn]:
        """Yield the turns that may match. The caller must still check the search words."""
        keys = read_rated_keys(self.store, self.criteria, [s.id for s in group], self.feedback)
        turns = chain.from_iterable(to_turns(keys, group, self.filter))
        return (turn for turn in turns if turn.matches)

    def turns_to_count(self, group: Sequence[StoredSession]) -> Iterator[list[Turn]]:
        """Yield `turns()` in batches, reading ahead. Run no statement between two batches."""
        return to_turns(read_ahead(self._turn_keys(group)), group, self.filter)

    def matching_turns(self, group: Sequence[StoredSession]) -> Iterator[Turn]:
        """Yield the turns that the whole filter selects. Drupal is not asked about them."""
        return (turn for turn in self.turns(group) if turn.matches)

    def changed(self, **fields: Any) -> "Selection":
        """Return a selection whose filter differs in these fields."""
        other = copy(self)
        other.filter = replace(self.filter, **fields)
        other.criteria = self.criteria._replace(filter=other.filter)
        return other

    def confirmed_turns(self, group: Sequence[StoredSession]) -> Iterator[Turn]:
        may_show = lru_cache(1)(self.may_show)
        return (turn for turn in self.matching_turns(group) if may_show(turn.session.id))

    def run_errors(self, turns: Iterable[Turn]) -> dict[int, bytes | None]:
        """Return the error of each turn's failed run, by its question's row id.

        Drupal has an access rule of its own for runs, so only an administrator gets any.
        """
        failed = {
            key.id: turn.question.id
            for turn in (turns if self.actor.administers else ())
            for key in islice((key for key in turn.keys if key.flags & RUN_FAILED), 1)
        }
        errors = read_run_errors(self.store, failed) if failed else {}
        return {failed[row_id]: error for row_id, error in errors.items()}

    def audit_list(self, sessions: Sequence[StoredSession]) -> None:
        """Log a search, or a list that shows other people's text. Takes each row's session."""
        others = dict.fromkeys(each.uuid for each in sessions if not self.actor.owns(each.owner))
        audit = self.audit.bind(rows=len(sessions), listed=list(others))
        if self.filter.words:
            audit.info("searched")
        elif others:
            audit.info("viewed")

    def keys_to_count(self) -> KeyBatches:
        """Yield the keys of the matching messages in batches, and mark those with feedback."""
        may_count = self.may_count()
        for batch in self._keys(find_feedback=True):
            yield [key for key in batch if may_count(key.session_id)]

    def ordered_keys(
        self, group: Sequence[StoredSession], order: tuple[str, ...] = BY_SESSION_AND_NUMBER
    ) -> KeyBatches:
        """Yield the keys of the matching messages of these sessions, in batches and in order."""
        return self._confirmed(sort_keys(self.keys_of(group), order))

    def dialogue_keys(self, group: Sequence[StoredSession]) -> KeyBatches:
        """Yield the keys of all their questions and replies, in order, whatever the filter."""
        criteria = self.criteria._replace(filter=DIALOGUE)
        keys = read_keys(self.store, [session.id for session in group], criteria)
        return sort_keys(keys, BY_SESSION_AND_NUMBER)

    def keys_of(self, group: Sequence[StoredSession], find_feedback: bool = False) -> KeyBatches:
        """Yield the keys of the matching messages of these sessions. Drupal is not asked."""
        refinement, ids = self._refinement, [session.id for session in group]
        keys: KeyBatches
        if self.filter.tests("turn"):
            matching = (key for turn in self.turns(group) for key in turn.matching_keys())
            keys = batched(matching, KEYS_AT_ONCE)
        else:
            keys = read_keys(self.store, ids, self.criteria, find_feedback or bool(refinement))
            keys = map(self._holding_words, keys)
        return refinement.keep(self, sort_keys(keys, BY_SESSION_AND_TIME)) if refinement else keys

    def sorted_keys(self, max_rows: int) -> SortedMessageKeys:
        """Return the sorted keys of the matching messages. The caller must close the result."""
        with ExitStack() as on_failure:
            keys = on_failure.enter_context(closing(SortedMessageKeys()))
            for batch in self._confirmed(self._keys()):
                keys.add(batch)
                if keys.count > max_rows:
                    raise TooManyMessages
            on_failure.pop_all()
        return keys

    def key_batches(self, descending: bool = False, page: range | None = None) -> KeyBatches:
        """Yield the keys of the matching messages, or of one page of them, in order of time."""
        needs_python = self._refinement or self.filter.tests("turn")
        if self.confirms_each_session:
            yield from self._confirmed(sort_keys(self._keys(), BY_TIME, descending), page)
        elif page is None or len(page) > _MAX_SERVER_SORTED or needs_python:
            yield from sort_keys(self._keys(), BY_TIME, descending, page)
        else:
            matching = self.sessions(with_metadata_only=True) if self.filter.metadata else ()
            ids = [session.id for session in matching]
            yield history.read_page_of_keys(self.store, self.criteria, ids, page, descending)

    def page_of_sessions(self, descending: bool, page: range) -> KeyBatches:
        """As `key_batches`, but a page counts sessions, in order of their last matching message."""
        last: dict[int, int] = {}
        for key in chain.from_iterable(self._keys()):
            last[key.session_id] = max(key.time, last.get(key.session_id, key.time))
        in_order = sorted(last, key=lambda n: (last[n], n), reverse=descending)
        chosen = islice(filter(self.may_show, in_order), page.start, page.stop)
        groups = (list(self.sessions(ids)) for ids in batched(chosen, history.SESSIONS_AT_ONCE))
        yield from sort_keys(chain.from_iterable(map(self.keys_of, groups)), BY_TIME, descending)

    def map_messages(
        self,
        batches: KeyBatches,
        describe: Callable[[StoredSession], S],
        convert: Callable[[S, Message], T],
    ) -> Iterator[T]:
        """Convert the messages of these keys, each with what `describe` makes of its session."""
        described = self._with_sessions(batches, describe)
        return paced_map(lambda pair: convert(*pair), described, lambda pair: size_of(pair[1]))

    def feedback(self, ids: Collection[int], as_stored: bool = False) -> dict[int, Feedback]:
        """Return these messages' feedback, by row id. `as_stored` also reads a hidden key."""
        if FEEDBACK_KEY in self.hidden and not as_stored:
            return {}
        rows = read_metadata(self.store, ids)
        pairs = paced_map(lambda row: (row[0], stored_feedback(*row)), rows, lambda r: len(r[1]))
        return {row_id: feedback for row_id, feedback in pairs if feedback}

    def _turn_keys(self, group: Sequence[StoredSession]) -> Iterator[list[MessageKey]]:
        for keys in read_rated_keys(
            self.store, self.criteria, [s.id for s in group], self.feedback
        ):
            self.actor.check_cancelled()
            yield self._mark_matches(keys) if self.filter.words else keys

    def _mark_matches(self, keys: list[MessageKey]) -> list[MessageKey]:
        matching = set(self._holding_words([key for key in keys if key.flags & MATCHES]))
        return [key if key in matching else key.without_match() for key in keys]

    def _holding_words(self, keys: Sequence[MessageKey]) -> Sequence[MessageKey]:
        if not self.filter.words:
            return keys
        matching = matching_messages(self.store, [key.id for key in keys], self.filter.words)
        return [key for key in keys if key.id in matching]

    def _with_sessions(
        self, batches: KeyBatches, describe: Callable[[StoredSession], S]
    ) -> Iterator[tuple[S, Message]]:
        roles = {role.encode() for role in self.filter.roles}
        recent: LRUCache[int, S] = LRUCache(_CACHED_SESSIONS)
        for batch in batches:
            session_ids = {key.session_id for key in batch}
            described = {n: recent[n] for n in session_ids if n in recent}
            if missing := session_ids - described.keys():
                described |= {session.id: describe(session) for session in self.sessions(missing)}
                recent.update(described)
            for message in load_messages(self.store, [key.id for key in batch]):
                # Check the session and role again: the row may have changed since it was selected.
                if message.session_id in described and (not roles or message.role in roles):
                    yield described[message.session_id], message

    def _confirmed(self, batches: KeyBatches, page: range | None = None) -> KeyBatches:
        """Leave out the sessions that Drupal refuses. It is asked only as far as the page goes."""
        if not self.confirms_each_session:
            return batches
        may_show = lru_cache(_CACHED_SESSIONS)(self.may_show)
        keys = (key for key in chain.from_iterable(batches) if may_show(key.session_id))
        on_page = keys if page is None else islice(keys, page.start, page.stop)
        return batched(on_page, _CONFIRMED_AT_ONCE)

    def _keys(self, find_feedback: bool = False) -> KeyBatches:
        for group in self.session_groups():
            yield from self.keys_of(group, find_feedback)


def _metadata_matches(stored: bytes | None, matches: Sequence[MetadataMatch]) -> bool:
    """Return whether stored metadata meets every match, hidden keys included.

    Unreadable metadata matches nothing.
    """
    if not matches:
        return True
    values = {} if stored is None or stored in history.EMPTY_METADATA else read_json(stored)[0]
    if values == []:
        values = {}
    if not isinstance(values, dict):
        return False
    actual = (m.default if values.get(m.key) in (None, "") else values[m.key] for m in matches)
    return all(isinstance(v, str) and v in m.values for v, m in zip(actual, matches, strict=True))
