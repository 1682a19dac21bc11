"""Removes whole sessions for `prune` and `erase`, and keeps the receipt."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TypedDict

from app.deletion.batches import Batch, BatchChanged, orphan_batches, session_batches
from app.deletion.external_cache import warn_of_cache
from app.deletion.policy import Policy
from app.deletion.reach import Reach
from app.deletion.sources import Source, open_sources
from app.history.selection import Selection
from db.connection.errors import DatabaseError
from db.connection.locking import GIVE_UP_SECONDS
from db.flowdrop.delete import Deleted, Deleter
from db.flowdrop.filters import HistoryFilter
from db.flowdrop.retention import SelectedSession, read_states_by_id
from db.layout.store import Store

PARTLY_REMOVED = "partly removed"
MISSING_GRANTS = "missing grants"


class StillLocked(Exception):
    """A delete gave way to another transaction until its time was up."""


class SessionIds(TypedDict):
    id: int
    uuid: str


@dataclass
class Receipt:
    removed: list[SessionIds] = field(default_factory=list)
    # The removed sessions that were awaiting input, if their paused runs stay in Drupal.
    awaiting_input: list[SessionIds] = field(default_factory=list)
    # By kind: the rows of the removed sessions, and the rows whose session was gone already.
    counts: Counter[str] = field(default_factory=Counter)
    orphans: Counter[str] = field(default_factory=Counter)
    # All of these, and those of the older pair, by table.
    tables: Counter[str] = field(default_factory=Counter)
    # Why each session stays, by its UUID: "running", "active", PARTLY_REMOVED or MISSING_GRANTS.
    skipped: dict[str, str] = field(default_factory=dict)
    complete: bool = False


class SessionRemoval:
    """Removes the selected sessions that the policy takes. A dry run only fills in the receipt."""

    def __init__(self, selection: Selection, reader: Store, policy: Policy, reach: Reach) -> None:
        self._selection = selection
        self._reader = reader
        self._policy = policy
        self._reach = reach
        # None in a dry run.
        self._deleter: Deleter | None = None
        self.audit = selection.audit.bind(
            before_second=policy.before,
            deleted_users=policy.deleted_users,
            include_running=policy.include_running,
            keep_runs=policy.keep_runs,
        )
        self.receipt = Receipt()

    def count(self, on_sessions: Callable[[int], object]) -> None:
        self._run(on_sessions, deletes=False)

    def remove(self, on_sessions: Callable[[int], object]) -> None:
        """Remove the sessions. The receipt and the log record them even after an error."""
        receipt = self.receipt
        try:
            if lacks := self._reach.lacks:  # Stop before a large session loses a part.
                listed = ", ".join(f"{grant.privilege} on {grant.table}" for grant in lacks)
                raise DatabaseError(f"the writing account lacks {listed}")
            self._run(on_sessions, deletes=True)
        except DatabaseError as error:
            if not error.locked:
                raise
            raise StillLocked(
                f"Another transaction kept rows locked for {GIVE_UP_SECONDS} s."
                " Run the command again once it has ended."
            ) from None
        finally:
            self.audit.info(
                "deleted",
                rows=receipt.counts["message"],
                sessions=len(receipt.removed),
                complete=receipt.complete,
                orphans=receipt.orphans["message"],
                tables=receipt.tables,
            )

    def _run(self, on_sessions: Callable[[int], object], deletes: bool) -> None:
        policy, check_cancelled = self._policy, self._selection.actor.check_cancelled
        # A row without a session has no workflow or owner, so no filter could match it.
        takes_orphans = self._selection.filter == HistoryFilter() and not policy.deleted_users
        with open_sources(self._selection, self._reach.linked) as sources:
            for source in sources:
                tracer = source.tracer
                if deletes:
                    self._deleter = Deleter(tracer.store, tracer.tables, check_cancelled)
                for group in source.due_sessions(policy, self._reader, on_sessions):
                    self._take_sessions(source, self._without_skipped(group))
                if takes_orphans and policy.before is not None:
                    for batch in orphan_batches(tracer, policy.before):
                        self._take(source, batch)
                self._reach.add_leftovers(tracer)
        self.receipt.complete = True

    def _without_skipped(self, sessions: list[SelectedSession]) -> list[SelectedSession]:
        ready = []
        for session in sessions:
            if self._reach.holds_sessions_back:
                self.receipt.skipped[session.state.uuid] = MISSING_GRANTS
            elif self._policy.must_wait_for(session):
                self.receipt.skipped[session.state.uuid] = "running"
            else:
                ready.append(session)
        return ready

    def _take_sessions(self, source: Source, sessions: Sequence[SelectedSession]) -> None:
        changed: set[int] = set()
        for batch in session_batches(source.tracer, sessions):
            if changed.intersection(batch.session_ids) or self._take(source, batch):
                continue
            if len(batch.sessions) > 1:  # Find out which of them has changed.
                for session in batch.sessions:
                    self._take_sessions(source, [session])
            else:
                changed.update(batch.session_ids)
                self._settle_changed(source, batch.sessions[0])

    def _settle_changed(self, source: Source, session: SelectedSession) -> None:
        """Skip a session that has changed. If it is gone, take the rows that it has left."""
        store, then = source.tracer.store, session.state
        now = read_states_by_id(store.rows, store, [then.id])
        if not now:
            leftovers = session_batches(source.tracer, [session])
            if all(self._take(source, batch) for batch in leftovers):
                return
        has_started = not then.is_running and any(state.is_running for state in now)
        self.receipt.skipped.setdefault(then.uuid, "running" if has_started else "active")

    def _take(self, source: Source, batch: Batch) -> bool:
        """Delete or count one batch. Return False if it has changed, and so stays."""
        if not batch.rows:
            return True
        if self._deleter is None:
            counts = Counter({kind: len(ids) for kind, ids in batch.rows.items()})
            self._record(source, batch, Deleted(counts, list(batch.rows.get("session", ()))))
            return True
        try:
            deleted = self._deleter.delete(batch.deletion)
        except BatchChanged:
            return False
        except DatabaseError:
            # Log the attempt: the commit may have succeeded although its reply was lost.
            selected, named = len(batch.rows.get("message", ())), _ids(batch.sessions)
            self.audit.warning("delete_failed", selected=selected, sessions=named)
            raise
        try:
            # The log comes first, so that a kill is unlikely to leave a delete unrecorded.
            self.audit.info("removed", **self._record(source, batch, deleted))
        finally:
            try:
                self._deleter.clear_cache(batch.deletion)
            except DatabaseError as error:
                warn_of_cache(self.audit, str(error))
                raise
        return True

    def _record(self, source: Source, batch: Batch, deleted: Deleted) -> dict[str, object]:
        """Add a batch to the receipt, and return its entry for the log."""
        receipt, tracer = self.receipt, source.tracer
        tracer.forget(batch.rows)
        tables = {tracer.tables[kind].name: count for kind, count in deleted.counts.items()}
        receipt.tables.update(tables)
        removed = [each for each in batch.sessions if each.state.id in deleted.session_ids]
        parts = [] if batch.is_whole else batch.sessions
        for session in batch.sessions:
            if parts:
                receipt.skipped[session.state.uuid] = PARTLY_REMOVED
            elif receipt.skipped.get(session.state.uuid) == PARTLY_REMOVED:
                del receipt.skipped[session.state.uuid]
        if source.is_older:  # Its ids would be taken for those of current sessions.
            return {"rows": 0, "sessions": [], "older_sessions": _ids(removed), "tables": tables}
        messages = deleted.counts["message"]
        if not batch.sessions:
            receipt.orphans += deleted.counts
            session_ids = [n for n in batch.session_ids if n >= 0]
            return {"orphans": messages, "session_ids": session_ids, "tables": tables}
        receipt.counts += deleted.counts
        receipt.removed += _ids(removed)
        if "pipeline" not in tracer.tables:
            paused = [each for each in removed if each.state.status == b"awaiting_input"]
            receipt.awaiting_input += _ids(paused)
        partly = {"partly_removed": _ids(parts)} if parts else {}
        return {"rows": messages, "sessions": _ids(removed), "tables": tables, **partly}


def _ids(sessions: Sequence[SelectedSession]) -> list[SessionIds]:
    return [{"id": each.state.id, "uuid": each.state.uuid} for each in sessions]
