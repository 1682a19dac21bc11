"""Opens the tables that sessions are taken from: the current ones, and the older pair."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

from app.deletion.policy import Policy
from app.history.selection import Selection
from app.history.service import History
from db.flowdrop.filters import HistoryFilter
from db.flowdrop.links import Tables, traceable
from db.flowdrop.retention import (
    SelectedSession,
    read_states,
    sessions_of_deleted_users,
    with_activity,
)
from db.flowdrop.tracer import Tracer
from db.layout.resolve import read_linked_tables
from db.layout.store import Store

_OLDER_PAIR = ("playground_session", "playground_message")


class Source(NamedTuple):
    """A table of sessions, with the tables that hang on it."""

    tracer: Tracer
    selection: Selection
    # Whether it is the pair from before FlowDrop renamed its tables. No run refers to its ids.
    is_older: bool

    def due_sessions(
        self, policy: Policy, reader: Store, on_sessions: Callable[[int], object]
    ) -> Iterator[list[SelectedSession]]:
        """Yield the selected sessions that are due, in groups. Only `reader` can see accounts."""
        store = self.tracer.store
        for group in read_states(store, self.selection.criteria):
            self.selection.actor.check_cancelled()
            # A session that was saved lately is not due, so its messages need not be read.
            states = [s for s in group if policy.before is None or (s.changed or 0) < policy.before]
            if policy.deleted_users:
                states = sessions_of_deleted_users(Store(reader.database, store.layout), states)
            yield list(filter(policy.is_due, with_activity(store.rows, store, states)))
            if not self.is_older:
                on_sessions(len(group))


@contextmanager
def open_sources(selection: Selection, linked: Tables) -> Iterator[list[Source]]:
    """Yield the older pair, if `linked` has it, and then the current tables."""
    store, check_cancelled = selection.store, selection.actor.check_cancelled
    sources = []
    if older := _older_pair(store, linked):
        sources.append(Source(Tracer(older, {}, check_cancelled), selection, is_older=True))
    others = {kind: table for kind, table in linked.items() if kind not in _OLDER_PAIR}
    sources.append(Source(Tracer(store, others, check_cancelled), selection, is_older=False))
    try:
        yield sources
    finally:
        for source in sources:
            source.tracer.index.close()


def is_older_session(history: History, uuid: str) -> bool:
    selection = history.select(HistoryFilter(session_uuid=uuid))
    store = selection.store
    older = _older_pair(store, traceable(read_linked_tables(store.database, store.layout)))
    return older is not None and any(read_states(older, selection.criteria))


def _older_pair(store: Store, linked: Tables) -> Store | None:
    if _OLDER_PAIR[0] not in linked:
        return None
    session, message = (linked[kind] for kind in _OLDER_PAIR)
    layout = replace(store.layout, session=session, message=message, session_index=None)
    return Store(store.database, layout)
