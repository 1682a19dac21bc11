"""Deletes rows of any of FlowDrop's entity types in one transaction, beside a live site.

Every save in Drupal writes to the cache tables. So a large transaction leaves those alone, and
short ones clear the cache before and after it.
"""

from collections import Counter
from collections.abc import Callable, Collection
from functools import partial
from typing import NamedTuple

from db.connection.locking import YieldingTransaction, retry_on_lock
from db.drupal.entities import EntityStorage, chunks
from db.flowdrop.links import Tables, dependent_tables
from db.flowdrop.retention import SessionState, read_states_by_id
from db.flowdrop.tracer import Rows
from db.layout.store import Store

# A transaction of up to this many rows is rolled back too quickly to delay Drupal.
SHORT_TRANSACTION_ROWS = 2500


class Deletion(NamedTuple):
    """What one transaction deletes. If either check raises, nothing is deleted."""

    rows: Rows
    # The sessions that the rows belong to.
    session_ids: Collection[int]
    # Runs once the rows are locked, except those of the sessions themselves.
    check_rows: Callable[[YieldingTransaction], None]
    # Runs once the rows are deleted, with those of the sessions that exist. These are locked.
    check_sessions: Callable[[YieldingTransaction, list[SessionState]], None]

    @property
    def is_large(self) -> bool:
        return count_rows(self.rows) > SHORT_TRANSACTION_ROWS


class Deleted(NamedTuple):
    # By kind.
    counts: Counter[str]
    session_ids: list[int]


class Deleter:
    """Deletes from these tables. If `check_cancelled` raises, the transaction is rolled back."""

    def __init__(self, store: Store, tables: Tables, check_cancelled: Callable[[], None]) -> None:
        self._store = store
        self._check_cancelled = check_cancelled
        self._storage = {
            kind: EntityStorage(store, table, dependent_tables(store, tables, kind))
            for kind, table in tables.items()
            if "id" in table.columns  # A run's list of jobs is no entity.
        }

    def delete(self, deletion: Deletion) -> Deleted:
        """Delete all of the rows or none. Follow with `clear_cache`."""
        if deletion.is_large:  # After a kill just past the commit, no later run knows these ids.
            self._invalidate_in_chunks(deletion.rows)
        return retry_on_lock(self._store.database, partial(self._delete, deletion=deletion))

    def clear_cache(self, deletion: Deletion) -> None:
        """Drop cached copies after the commit, since Drupal may have just cached them again."""

        def purge(transaction: YieldingTransaction) -> None:
            for kind, ids in deletion.rows.items():
                self._storage[kind].purge_entity_cache(transaction, ids)

        database = self._store.database
        if deletion.is_large:
            retry_on_lock(database, partial(self._invalidate_list_tags, rows=deletion.rows))
            self._invalidate_in_chunks(deletion.rows)
        else:
            retry_on_lock(database, purge)

    def _delete(self, transaction: YieldingTransaction, deletion: Deletion) -> Deleted:
        contents = {kind: ids for kind, ids in deletion.rows.items() if kind != "session"}
        deletes_sessions = "session" in deletion.rows
        self._check_cancelled()
        for kind, ids in contents.items():
            self._storage[kind].lock(transaction, ids)
        deletion.check_rows(transaction)
        counts = Counter({k: self._storage[k].delete(transaction, contents[k]) for k in contents})
        self._check_cancelled()

        if deletion.is_large:  # Check early too, so that Drupal does not wait for a slow rollback.
            states = read_states_by_id(transaction.read, self._store, deletion.session_ids)
            deletion.check_sessions(transaction, states)
        # Lock the sessions last, so that Drupal waits only for the commit.
        lock = transaction.lock if deletes_sessions else transaction.lock_shared
        states = read_states_by_id(lock, self._store, deletion.session_ids)
        deletion.check_sessions(transaction, states)

        session_ids = [state.id for state in states] if deletes_sessions else []
        if deletes_sessions:
            counts["session"] = self._storage["session"].delete(transaction, session_ids)
        if not deletion.is_large:
            for kind, ids in deletion.rows.items():
                self._storage[kind].invalidate(transaction, ids)
            self._invalidate_list_tags(transaction, deletion.rows)
        return Deleted(counts, session_ids)

    def _invalidate_in_chunks(self, rows: Rows) -> None:
        for kind, ids in rows.items():
            for chunk in chunks(ids):
                invalidate = partial(self._storage[kind].invalidate, ids=chunk)
                retry_on_lock(self._store.database, invalidate)

    def _invalidate_list_tags(self, transaction: YieldingTransaction, rows: Rows) -> None:
        for kind in rows:
            self._storage[kind].invalidate_list_tag(transaction)


def count_rows(rows: Rows) -> int:
    return sum(map(len, rows.values()))
