"""Divides sessions into batches, each of which one transaction deletes.

A batch holds whole sessions. Only a session above MAX_ROWS takes several. Its own row and its
newest message go in the last, so that the next run finds whatever an interrupted one has left.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from math import ceil

from more_itertools import chunked

from db.connection.locking import YieldingTransaction
from db.drupal.entities import chunks
from db.flowdrop import delete
from db.flowdrop.delete import Deletion, count_rows
from db.flowdrop.retention import (
    SelectedSession,
    SessionState,
    read_earlier_messages,
    read_first_roles,
    with_activity,
)
from db.flowdrop.tracer import Rows, Tracer
from db.layout.store import Read

MAX_ROWS = 50_000
# A run brings about this many rows along, most of them jobs.
_ROWS_PER_RUN = 25


class BatchChanged(Exception):
    """Drupal has changed a session or its rows since the batch was planned."""


@dataclass(frozen=True)
class Batch:
    tracer: Tracer
    # Empty for rows whose sessions are gone.
    sessions: Sequence[SelectedSession]
    session_ids: Sequence[int]
    rows: Rows
    # Finds `rows` again.
    find: Callable[[Read], Rows]
    # Whether to count the sessions' messages again. That is too slow for each part of a session.
    recounts: bool = False

    @property
    def is_whole(self) -> bool:
        return "session" in self.rows

    @property
    def deletion(self) -> Deletion:
        return Deletion(self.rows, self.session_ids, self._check_rows, self._check_sessions)

    def _check_rows(self, transaction: YieldingTransaction) -> None:
        if self.find(transaction.read) != self.rows:
            raise BatchChanged
        if self.recounts:
            states = [each.state for each in self.sessions]
            current = with_activity(transaction.read, self.tracer.store, states)
            pairs = zip(current, self.sessions, strict=True)
            if any(now.activity.exceeds(then.activity) for now, then in pairs):
                raise BatchChanged

    def _check_sessions(self, transaction: YieldingTransaction, states: list[SessionState]) -> None:
        if not {each.state for each in self.sessions}.issuperset(states):
            raise BatchChanged
        if self.sessions:
            known_id = 0 if self.is_whole else self.sessions[0].activity.highest_id
            store = self.tracer.store
            if read_first_roles(transaction.lock_shared, store, self.session_ids, known_id):
                raise BatchChanged
        if self.tracer.trace(transaction.read, self.rows) != self.rows:
            raise BatchChanged


def session_batches(tracer: Tracer, sessions: Sequence[SelectedSession]) -> Iterator[Batch]:
    """Yield batches that hold these sessions. Each is planned once the one before it is done."""
    if len(sessions) <= 1:
        for session in sessions:
            yield from _one_session(tracer, session)
        return
    limit = delete.SHORT_TRANSACTION_ROWS
    # Estimate first, since tracing too many sessions would be wasted.
    runs = tracer.rows_of(tracer.store.rows, "pipeline", [each.state.id for each in sessions])
    size = sum(each.activity.messages for each in sessions) + _ROWS_PER_RUN * len(runs)
    if size <= limit:
        batch = _whole(tracer, sessions)
        size = count_rows(batch.rows)
        if size <= limit:
            yield batch
            return
    step = max(len(sessions) * limit // size, 1)
    for group in chunked(sessions, step):
        yield from session_batches(tracer, group)


def orphan_batches(tracer: Tracer, before: int) -> Iterator[Batch]:
    """Yield batches of the old rows whose session is gone."""
    for kind, session_ids in tracer.missing_sessions():
        ids = tracer.rows_of(tracer.store.rows, kind, session_ids, before)
        for chunk in chunks(ids, _part_size(kind)):
            yield _part(tracer, [], session_ids, kind, chunk, before)


def _one_session(tracer: Tracer, session: SelectedSession) -> Iterator[Batch]:
    if session.activity.messages <= MAX_ROWS:
        batch = _whole(tracer, [session])
        if count_rows(batch.rows) - 1 <= MAX_ROWS:
            yield batch
            return
    parts = (part for part in _parts(tracer, session) if part.rows)
    for index, part in enumerate(parts):
        yield replace(part, recounts=index == 0)
    yield _whole(tracer, [session])


def _whole(tracer: Tracer, sessions: Sequence[SelectedSession]) -> Batch:
    ids = [each.state.id for each in sessions]

    def find(read: Read) -> Rows:
        return tracer.trace(read, {"session": set(ids)})

    rows = find(tracer.store.rows)
    tracer.note_named_runs(rows)
    return Batch(tracer, sessions, ids, rows, find, recounts=True)


def _parts(tracer: Tracer, session: SelectedSession) -> Iterator[Batch]:
    ids = [session.state.id]
    for runs in chunks(tracer.rows_of(tracer.store.rows, "pipeline", ids), _part_size("pipeline")):
        yield _part(tracer, [session], ids, "pipeline", runs)
    for messages in read_earlier_messages(tracer.store, session, _part_size("message")):
        yield _part(tracer, [session], ids, "message", messages)


def _part(
    tracer: Tracer,
    sessions: Sequence[SelectedSession],
    session_ids: Sequence[int],
    kind: str,
    ids: Sequence[int],
    before: int | None = None,
) -> Batch:
    """Return a batch of some rows of one kind, with what belongs to them."""

    def find(read: Read) -> Rows:
        return tracer.trace(read, {kind: tracer.rows_of(read, kind, session_ids, before, ids)})

    rows = find(tracer.store.rows)
    if sessions:
        tracer.note_named_runs(rows)
    return Batch(tracer, sessions, session_ids, rows, find)


def _part_size(kind: str) -> int:
    return ceil(delete.SHORT_TRANSACTION_ROWS / (_ROWS_PER_RUN if kind == "pipeline" else 1))
