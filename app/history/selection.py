"""The sessions that a filter selects within an actor's scope, and the one way to their text.

History is read in stages: sessions (here), their keys, their turns, and then `load`. Keys and
turns hold no text, so counts can go by permissions alone. `load` asks Drupal first.
"""

import math
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from copy import copy
from functools import lru_cache

from more_itertools import chunked

from app.errors import DrupalUnavailable
from app.history import session_check
from app.history.actor import Actor
from app.history.rows import Key, Loaded
from db.flowdrop import history
from db.flowdrop.filters import Criteria, HistoryFilter, MetadataMatch
from db.flowdrop.messages import load_messages
from db.flowdrop.records import StoredSession
from db.layout.store import Store
from schemas.common.stored import read_json

LOADED_AT_ONCE = 200
CACHED_SESSIONS = 4096


class Selection:
    def __init__(
        self, store: Store, actor: Actor, filters: HistoryFilter, hidden: frozenset[str]
    ) -> None:
        self.store = store
        self.actor = actor
        self.filter = filters
        # The metadata keys that are never published.
        self.hidden = hidden
        self.audit = actor.audit.bind(filters=filters.logged())
        # Says whether Drupal lets the actor see a session's name and text, or delete it.
        self.allows: Callable[[int], bool] = lambda _: True
        if actor.confirms_each_session:
            self.allows = lru_cache(CACHED_SESSIONS)(self._ask_drupal)
        else:
            actor.require_any_session()

    @property
    def criteria(self) -> Criteria:
        return Criteria(self.actor.scope, self.filter)

    def with_filter(self, filters: HistoryFilter) -> "Selection":
        """Return a selection with another filter, and with the same answers from Drupal."""
        other = copy(self)
        other.filter = filters
        return other

    def count_sessions(self) -> int:
        return history.count_sessions(self.store, self.criteria)

    def sessions(
        self, ids: Collection[int] | None = None, with_metadata: bool = False
    ) -> Iterator[StoredSession]:
        """Yield the sessions that meet the filter's conditions on sessions, by row id."""
        matches = self.filter.metadata
        needs_metadata = with_metadata or bool(matches)
        for session in history.read_sessions(self.store, self.criteria, ids, needs_metadata):
            if _metadata_matches(session.metadata, matches):
                yield session if with_metadata else session._replace(metadata=None)

    def session_groups(self) -> Iterator[list[StoredSession]]:
        return chunked(self.sessions(), history.SESSIONS_AT_ONCE)

    def newest_sessions(
        self, start: tuple[int, ...], by_last_message: bool = False
    ) -> Iterator[StoredSession]:
        """Yield `sessions()` in the order of `sort_sessions`, with its time as their `changed`."""
        places = history.sort_sessions(self.store, self.criteria, start, by_last_message)
        for batch in chunked(places, history.SESSIONS_AT_ONCE):
            sessions = {session.id: session for session in self.sessions([n for _, n in batch])}
            yield from (sessions[n]._replace(changed=time) for time, n in batch if n in sessions)

    def first_allowed(self, session_ids: Iterable[int]) -> int | None:
        """Return the first of the sessions that Drupal confirms. Raises DrupalUnavailable."""
        for session_id in session_ids:
            if self.is_late(math.inf):  # The verdicts are remembered, so a retry gets further.
                raise DrupalUnavailable
            if self.allows(session_id):
                return session_id
        return None

    def may_count(self, session_id: int) -> bool:
        """Return whether a count may include a session. Call `require_any_session` first.

        Permissions alone decide for broad totals. A count for one session or one person includes
        only the sessions that Drupal confirms.
        """
        is_broad = self.filter.owner is None and self.filter.session_uuid is None
        return is_broad or self.allows(session_id)

    def load(self, keys: Iterable[Key]) -> Iterator[Loaded]:
        """Yield the messages of the keys, in order, without those of sessions that Drupal refuses.

        A message that has been deleted or moved since its key was read is left out too.
        """
        allowed = (key for key in keys if self.allows(key.session_id))
        for batch in chunked(allowed, LOADED_AT_ONCE):
            by_id = {key.id: key for key in batch}
            for message in load_messages(self.store, list(by_id)):
                if message.session_id == by_id[message.id].session_id:
                    yield Loaded(by_id[message.id], message, self.hidden)

    def is_late(self, ends_at: float) -> bool:
        """Return whether the deadline has passed. Time spent on Drupal has a separate limit."""
        waited = self.actor.drupal.seconds if self.actor.drupal else 0
        return time.monotonic() - waited > ends_at or waited > session_check.MAX_SECONDS

    def _ask_drupal(self, session_id: int) -> bool:
        self.actor.check_cancelled()
        drupal = self.actor.drupal
        return drupal is None or any(drupal.allows(s.uuid) for s in self.sessions([session_id]))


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
