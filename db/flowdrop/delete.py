"""Deletes messages and sessions beside a live site."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, column, func, or_, select

from db.connection.locking import YieldingTransaction, retry_on_lock
from db.drupal.entities import EntityStorage, chunks
from db.flowdrop.records import StoredSession
from db.flowdrop.retention import Activity, select_activity, to_activity
from db.layout.store import Store
from db.layout.tables import AnySelect, TableFields, in_ids

RUNNING = b"running"
# A transaction of up to this many messages is rolled back too quickly to delay Drupal.
SHORT_TRANSACTION_ROWS = 1000


class SessionRunning(Exception):
    def __init__(self, uuid: str) -> None:
        super().__init__(uuid)
        self.uuid = uuid


class SessionsChanged(Exception):
    """Nothing was deleted. `statuses` has the sessions that changed, by row id."""

    def __init__(self, statuses: Mapping[int, bytes | None]) -> None:
        super().__init__()
        self.statuses = statuses


class SessionState(NamedTuple):
    """The fields of `StoredSession` that decide whether to delete it."""

    id: int
    uuid: str
    status: bytes | None
    owner: int | None
    workflow: bytes | None
    changed: int | None


class SelectedSession(NamedTuple):
    """A session as it was when it was selected."""

    session: StoredSession
    activity: Activity

    @property
    def state(self) -> SessionState:
        return SessionState._make(getattr(self.session, name) for name in SessionState._fields)


class Batch(NamedTuple):
    """The sessions and messages that one transaction deletes.

    A large batch clears its messages from Drupal's cache tables in separate short transactions,
    since every save in Drupal writes to those tables.
    """

    sessions: Sequence[SelectedSession]
    message_ids: Sequence[int]
    # False if these are only some messages of one session, whose own row then stays.
    is_whole: bool = True

    @property
    def is_large(self) -> bool:
        """Only a batch of one session can be large."""
        return len(self.sessions) == 1 and len(self.message_ids) > SHORT_TRANSACTION_ROWS


class MessageDeleter:
    """Deletes messages. If `check_cancelled` raises, the transaction is rolled back."""

    def __init__(self, store: Store, check_cancelled: Callable[[], None]) -> None:
        self._store = store
        self._check_cancelled = check_cancelled
        self._messages = EntityStorage(store, store.layout.message)

    def delete_messages(self, ids: Sequence[int], session_ids: Collection[int]) -> int:
        """Delete all of the messages or none. Raises SessionRunning."""
        for chunk in chunks(sorted(session_ids)):
            _require_idle(self._store.rows(self._select_states(chunk)))
        return self._delete_if(ids, session_ids, _require_idle)

    def delete_orphans(self, ids: Sequence[int], session_ids: Collection[int], newest: int) -> int:
        """Delete the messages, unless one of their sessions exists. Raises SessionsChanged."""
        in_sessions, is_old = self._as_selected(session_ids, newest)
        has_none = column(self._store.layout.message.columns["session_id"]).is_(None)
        return self._delete_if(
            ids, session_ids, _require_absent, or_(in_sessions, has_none), is_old
        )

    def purge_entity_cache(self, ids: Sequence[int]) -> None:
        """Drop cached messages after the commit, since Drupal may have just cached them again."""
        self._in_short_transactions(self._messages.purge_entity_cache, ids)

    def _delete_if(
        self,
        ids: Sequence[int],
        session_ids: Collection[int],
        require: Callable[[Sequence[Any]], None],
        *only_if: ColumnElement[bool],
    ) -> int:
        def work(transaction: YieldingTransaction) -> int:
            self._check_cancelled()
            deleted = self._messages.delete(transaction, ids, *only_if)
            self._check_cancelled()
            # Lock the sessions last, so that Drupal waits only for the commit. A shared lock keeps
            # a turn from starting, and needs no grant beyond SELECT.
            for chunk in chunks(sorted(session_ids)):
                require(transaction.lock(self._select_states(chunk), shared=True))
            self._messages.invalidate_list_tag(transaction)
            return deleted

        return retry_on_lock(self._store.database, work)

    def _as_selected(self, session_ids: Iterable[int], newest: int) -> list[ColumnElement[bool]]:
        """Return the conditions that spare a message which has since been moved or dated anew."""
        columns = self._store.layout.message.columns
        return [
            in_ids(column(columns["session_id"]), session_ids),
            func.coalesce(column(columns["timestamp"]), newest) <= newest,
        ]

    def _in_short_transactions(self, work: Callable[..., None], ids: Sequence[int]) -> None:
        for chunk in chunks(ids):
            retry_on_lock(self._store.database, partial(work, ids=chunk))

    def _select_states(self, session_ids: Iterable[int]) -> AnySelect:
        session = TableFields(self._store.layout.session, "s")
        columns = session.raw("status"), session["uid"], session.raw("workflow_id")
        statement = select(session["id"], session["uuid"], *columns, session["changed"])
        return session.using("PRIMARY", statement.where(in_ids(session["id"], session_ids)))


class SessionDeleter(MessageDeleter):
    def __init__(self, store: Store, check_cancelled: Callable[[], None]) -> None:
        super().__init__(store, check_cancelled)
        self._sessions = EntityStorage(store, store.layout.session)

    def delete_batch(self, batch: Batch) -> tuple[int, list[int]]:
        """Delete all of the batch or none. Raises SessionsChanged. Follow with `finish_batch`.

        Returns how many messages went, and the ids of the sessions that did.
        """
        selected = {each.session.id: each for each in batch.sessions}
        above_id = 0 if batch.is_whole else batch.sessions[0].activity.highest_id
        states = self._select_states(selected)
        activity = select_activity(self._store.layout, selected, above_id)
        delete_messages = self._messages.delete_rows if batch.is_large else self._messages.delete
        newest = max(each.activity.newest_time or 0 for each in batch.sessions)
        as_selected = self._as_selected(selected, newest)

        def require_unchanged(rows: Sequence[Any], grown: Iterable[int]) -> None:
            now = {row[0]: SessionState._make(row) for row in rows}
            changed = {n for n, state in now.items() if state != selected[n].state}.union(grown)
            if changed:
                raise SessionsChanged({n: now[n].status if n in now else None for n in changed})

        def work(transaction: YieldingTransaction) -> tuple[int, list[int]]:
            self._check_cancelled()
            current = to_activity(transaction.read(activity))
            grown = {n for n in current if current[n].exceeds(selected[n].activity)}
            require_unchanged(transaction.read(states), grown)
            deleted = delete_messages(transaction, batch.message_ids, *as_selected)
            self._check_cancelled()
            checked_id = above_id
            if batch.is_large:
                # A large batch is slow to roll back. Check for changes before locking the session,
                # so that Drupal does not wait for that rollback.
                grown = self._with_messages(transaction, selected, above_id)
                require_unchanged(transaction.read(states), grown)
                checked_id = batch.sessions[0].activity.highest_id
                transaction.stop_waiting()
            # Lock the sessions last, so that Drupal seldom has to wait for them.
            locked = transaction.lock(states)
            require_unchanged(locked, self._with_messages(transaction, selected, checked_id))
            session_ids = sorted(row[0] for row in locked) if batch.is_whole else []
            self._sessions.delete(transaction, session_ids)
            if not batch.is_large:
                self._invalidate_list_tags(batch, transaction)
            return deleted, session_ids

        if batch.is_large:
            # Invalidate first. If we are killed after the commit, no later run knows these ids.
            self._in_short_transactions(self._messages.invalidate, batch.message_ids)
        return retry_on_lock(self._store.database, work)

    def finish_batch(self, batch: Batch) -> None:
        """Bring Drupal's cache up to date after the commit."""
        if batch.is_large:
            retry_on_lock(self._store.database, partial(self._invalidate_list_tags, batch))
        self.purge_entity_cache(batch.message_ids)
        if batch.is_whole:
            session_ids = [each.session.id for each in batch.sessions]
            self._in_short_transactions(self._sessions.purge_entity_cache, session_ids)

    def _invalidate_list_tags(self, batch: Batch, transaction: YieldingTransaction) -> None:
        if batch.message_ids:
            self._messages.invalidate_list_tag(transaction)
        if batch.is_whole:
            self._sessions.invalidate_list_tag(transaction)

    def _with_messages(
        self, transaction: YieldingTransaction, session_ids: Iterable[int], above_id: int
    ) -> set[int]:
        """Return the sessions with a message above that row id, even one not yet committed."""
        message = TableFields(self._store.layout.message, "m")
        session = message["session_id"]
        statement = select(session).where(in_ids(session, session_ids))
        if above_id:
            statement = statement.where(message["id"] > above_id)
        statement = message.using(self._store.layout.session_index, statement)
        return {row[0] for row in transaction.lock(statement, shared=True)}


def _require_idle(rows: Sequence[Any]) -> None:
    for state in map(SessionState._make, rows):
        if state.status == RUNNING:
            raise SessionRunning(state.uuid)


def _require_absent(rows: Sequence[Any]) -> None:
    if rows:
        raise SessionsChanged({state.id: state.status for state in map(SessionState._make, rows)})
