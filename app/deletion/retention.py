"""Removes whole sessions: old ones, or one person's.

A session is deleted in one transaction, and is skipped if it has changed since it was selected. One
with more than MAX_ROWS messages takes several transactions, oldest messages first. The session's
own row is deleted in the last, so that the next run finds whatever an interrupted one has left.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, islice
from typing import TypedDict

from app.deletion.external_cache import warn_of_cache
from app.deletion.messages import MAX_ROWS
from app.history.selection import Selection
from app.history.timeline import page_of_messages
from db.connection.errors import DatabaseError
from db.flowdrop.delete import (
    RUNNING,
    SHORT_TRANSACTION_ROWS,
    Batch,
    SelectedSession,
    SessionDeleter,
    SessionsChanged,
)
from db.flowdrop.filters import EVERY_SESSION, Criteria, HistoryFilter
from db.flowdrop.records import StoredSession
from db.flowdrop.retention import Activity, read_activity, read_message_ids, read_orphans
from db.tools.write_grants import require_delete_grants

# How long a running session must have been silent to count as crashed.
SILENT_SECONDS = 3600
PARTLY_REMOVED = "partly removed"


class SessionIds(TypedDict):
    id: int
    uuid: str


@dataclass
class Receipt:
    removed: list[SessionIds] = field(default_factory=list)
    # The removed sessions that were awaiting input. Their paused runs stay in Drupal.
    awaiting_input: list[SessionIds] = field(default_factory=list)
    messages: int = 0
    # Messages whose session was gone already. They are not among `messages`.
    orphans: int = 0
    # Why each session stays, by its UUID: "running", "active" or PARTLY_REMOVED.
    skipped: dict[str, str] = field(default_factory=dict)
    complete: bool = False


class SessionRemoval:
    """Removes the selected sessions or, with `before`, those last active before that second."""

    def __init__(self, selection: Selection, before: int | None, include_running: bool) -> None:
        self._selection = selection
        self._store = selection.store
        self._before = before
        self._crashed_before = int(time.time()) - SILENT_SECONDS if include_running else None
        self.audit = selection.audit.bind(before_second=before, include_running=include_running)
        self.receipt = Receipt()

    def count(self, on_sessions: Callable[[int], object]) -> None:
        """Fill in the receipt as `remove` would, but remove nothing."""
        for selected in chain.from_iterable(self._groups(on_sessions)):
            self._record(selected.session)
            self.receipt.messages += selected.activity.messages
        self.receipt.orphans = sum(map(len, self._orphans()))
        self.receipt.complete = True

    def remove(self, on_sessions: Callable[[int], object]) -> None:
        """Remove the sessions. The receipt and the log record them even after an error."""
        receipt = self.receipt
        try:
            for sessions in chain.from_iterable(map(_batches, self._groups(on_sessions))):
                if sessions[0].activity.messages > MAX_ROWS:
                    self._remove_in_parts(sessions[0])
                else:
                    self._remove_whole(sessions)
            for orphans in self._orphans():
                self._remove_orphans(orphans)
            receipt.complete = True
        finally:
            self.audit.info(
                "deleted",
                rows=receipt.messages,
                sessions=len(receipt.removed),
                complete=receipt.complete,
                orphans=receipt.orphans,
            )

    @cached_property
    def _deleter(self) -> SessionDeleter:
        require_delete_grants(self._store)
        return SessionDeleter(self._store, self._selection.actor.check_cancelled)

    def _groups(self, on_sessions: Callable[[int], object]) -> Iterator[list[SelectedSession]]:
        """Yield the sessions to remove, and put the running ones in the receipt."""
        for group in self._selection.session_groups():
            self._selection.actor.check_cancelled()
            candidates = [s for s in group if s.changed is None or self._is_due(s.changed)]
            activities = read_activity(self._store, [session.id for session in candidates])
            selected = []
            for session in candidates:
                activity = activities.get(session.id, Activity())
                times = [t for t in (session.changed, activity.newest_time) if t is not None]
                last = max(times, default=None)
                if not self._is_due(last):
                    continue
                if session.status == RUNNING and not _is_before(last, self._crashed_before):
                    self.receipt.skipped[session.uuid] = "running"
                else:
                    selected.append(SelectedSession(session, activity))
            yield selected
            on_sessions(len(group))

    def _is_due(self, last_activity: int | None) -> bool:
        return self._before is None or _is_before(last_activity, self._before)

    def _orphans(self) -> Iterator[dict[int, int | None]]:
        """Yield batches of old messages whose session is gone, if no filter is set.

        Such a message has no workflow or owner, so no filter could match it.
        """
        is_unfiltered = self._selection.criteria == Criteria(EVERY_SESSION, HistoryFilter())
        if is_unfiltered and self._before is not None:
            yield from read_orphans(self._store, self._before)

    def _remove_whole(self, sessions: list[SelectedSession]) -> None:
        while sessions:
            ids = read_message_ids(self._store, [each.session.id for each in sessions])
            if self._commit(Batch(sessions, sorted(ids))):
                return
            sessions = [each for each in sessions if each.session.uuid not in self.receipt.skipped]

    def _remove_in_parts(self, selected: SelectedSession) -> None:
        own = self._selection.with_filter(HistoryFilter(session_uuid=selected.session.uuid))
        ids = (key.id for key in page_of_messages(own, descending=False, page=None))
        part = list(islice(ids, SHORT_TRANSACTION_ROWS))
        while following := list(islice(ids, SHORT_TRANSACTION_ROWS)):
            if not self._commit(Batch([selected], part, is_whole=False)):
                return
            part = following
        self._commit(Batch([selected], part))

    def _commit(self, batch: Batch) -> bool:
        """Run one transaction and record it. Return False if a session had changed."""
        sessions = {each.session.id: each.session for each in batch.sessions}
        named = list(map(_ids, sessions.values()))
        try:
            with self._logging_failure(selected=len(batch.message_ids), sessions=named):
                rows, removed_ids = self._deleter.delete_batch(batch)
        except SessionsChanged as changed:
            for session_id, status in changed.statuses.items():
                reason = "running" if status == RUNNING else "active"
                self.receipt.skipped.setdefault(sessions[session_id].uuid, reason)
            return False
        self.receipt.messages += rows
        for session in sessions.values():
            self.receipt.skipped.pop(session.uuid, None)
            if session.id in removed_ids:
                self._record(session)
            elif not batch.is_whole:
                self.receipt.skipped[session.uuid] = PARTLY_REMOVED
        removed = [each for each in named if each["id"] in removed_ids]
        partly = {} if batch.is_whole else {"partly_removed": named}
        self._after_commit(
            lambda: self._deleter.finish_batch(batch), rows=rows, sessions=removed, **partly
        )
        return True

    def _remove_orphans(self, orphans: dict[int, int | None]) -> None:
        ids, session_ids = sorted(orphans), sorted({n for n in orphans.values() if n is not None})
        if not ids:
            return
        try:
            with self._logging_failure(selected=len(ids)):
                rows = self._deleter.delete_orphans(ids, session_ids, (self._before or 0) - 1)
        except SessionsChanged as changed:  # As during an import that writes messages first.
            self._remove_orphans({m: s for m, s in orphans.items() if s not in changed.statuses})
            return
        self.receipt.orphans += rows
        self._after_commit(
            lambda: self._deleter.purge_entity_cache(ids), orphans=rows, session_ids=session_ids
        )

    def _record(self, session: StoredSession) -> None:
        self.receipt.removed.append(_ids(session))
        if session.status == b"awaiting_input":
            self.receipt.awaiting_input.append(_ids(session))

    @contextmanager
    def _logging_failure(self, **selected: object) -> Iterator[None]:
        try:
            yield
        except DatabaseError:
            # Log the attempt: the commit may have succeeded although its reply was lost.
            self.audit.warning("delete_failed", **selected)
            raise

    def _after_commit(self, clear_cache: Callable[[], None], **removed: object) -> None:
        """Log a committed delete, and then clear Drupal's cache, even if logging fails.

        The log comes first, so that a killed process is unlikely to leave a delete unrecorded.
        """
        try:
            self.audit.info("removed", **removed)
        finally:
            try:
                clear_cache()
            except DatabaseError as error:
                warn_of_cache(self.audit, str(error))
                raise


def _batches(sessions: Sequence[SelectedSession]) -> Iterator[list[SelectedSession]]:
    """Group sessions into short transactions. A session too large for one is alone."""
    batch: list[SelectedSession] = []
    rows = 0
    for selected in sessions:
        if batch and rows + selected.activity.messages > SHORT_TRANSACTION_ROWS:
            yield batch
            batch, rows = [], 0
        batch.append(selected)
        rows += selected.activity.messages
    if batch:
        yield batch


def _is_before(second: int | None, limit: int | None) -> bool:
    """Return whether `second` is before `limit`. If either is unknown, the session is kept."""
    return second is not None and limit is not None and second < limit


def _ids(session: StoredSession) -> SessionIds:
    return {"id": session.id, "uuid": session.uuid}
