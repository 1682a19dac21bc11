"""Deletes entities as Drupal would: with their field rows, cached copies and cache tags."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

from sqlalchemy import ColumnElement, TableClause, and_, delete, func, literal_column, select
from sqlalchemy.dialects import mysql, sqlite

from db.connection.errors import NO_SUCH_TABLE, DatabaseError
from db.connection.locking import YieldingTransaction
from db.drupal.config import unserialize
from db.layout.resolve import TableLayout
from db.layout.store import Store
from db.layout.tables import ONE, AnySelect, core_table, in_ids, named_table

T = TypeVar("T")

# From 1,000 values, MariaDB turns a list into a join, which may scan the table.
_CHUNK = 500


class EntityStorage:
    """The tables of one entity type. Raises DatabaseError if one is out of the account's reach."""

    def __init__(self, store: Store, table: TableLayout) -> None:
        prefix = store.layout.prefix
        self._type = table.name.removeprefix(prefix)
        self._id = table.columns["id"]
        self._table = named_table(table.name, [self._id])
        self._fields = [
            named_table(name, ["entity_id"])
            for name in field_tables(store, table)
            if _exists(store, name, "entity_id")
        ]
        self._cache = self._tags = None
        if _exists(store, prefix + "cache_entity", "cid"):
            self._cache = named_table(prefix + "cache_entity", ["cid"])
        if _exists(store, prefix + "cachetags", "tag"):
            self._tags = named_table(prefix + "cachetags", ["tag", "invalidations"])

    def delete(
        self, transaction: YieldingTransaction, ids: Sequence[int], *only_if: ColumnElement[bool]
    ) -> int:
        """Delete entities. Then call `invalidate_list_tag`, commit, and `purge_entity_cache`."""
        deleted = self.delete_rows(transaction, ids, *only_if)
        for chunk in chunks(ids):
            self.invalidate(transaction, chunk)
        return deleted

    def delete_rows(
        self, transaction: YieldingTransaction, ids: Sequence[int], *only_if: ColumnElement[bool]
    ) -> int:
        """Delete entities and their field rows, but leave Drupal's cache as it is.

        An entity stays if, once it is locked, its row does not meet the conditions.
        """
        deleted, row_id = 0, self._table.c[self._id]
        for chunk in chunks(ids):
            counted = _count(self._table, and_(in_ids(row_id, chunk), *only_if))
            # Counting is far cheaper than reading the ids, and nearly always finds them all.
            if transaction.lock(counted)[0][0] != len(chunk):
                chunk = [row[0] for row in transaction.lock(counted.with_only_columns(row_id))]
            if chunk:
                deleted += transaction.change(delete(self._table).where(in_ids(row_id, chunk)))
                for field in self._fields:
                    _delete(transaction, field, in_ids(field.c.entity_id, chunk))
        return deleted

    def invalidate(self, transaction: YieldingTransaction, ids: Sequence[int]) -> None:
        """Drop the entities' cached copies, and outdate whatever was built from them."""
        self.purge_entity_cache(transaction, ids)
        self._invalidate_tags(transaction, [f"{self._type}:{row_id}" for row_id in ids])

    def invalidate_list_tag(self, transaction: YieldingTransaction) -> None:
        """Invalidate the list cache tag. Call this last: every save in Drupal needs its lock."""
        self._invalidate_tags(transaction, [f"{self._type}_list"])

    def purge_entity_cache(self, transaction: YieldingTransaction, ids: Sequence[int]) -> None:
        if self._cache is not None:
            cached = (f"values:{self._type}:{row_id}" for row_id in ids)
            _delete(transaction, self._cache, _in_keys(self._cache.c.cid, cached))

    def _invalidate_tags(self, transaction: YieldingTransaction, tags: list[str]) -> None:
        counters = self._tags
        if counters is None:
            return
        transaction.lock(_count(counters, _in_keys(counters.c.tag, tags)))
        raised = {"invalidations": counters.c.invalidations + ONE}
        transaction.change(
            sqlite.insert(counters).on_conflict_do_update(["tag"], set_=raised)
            if transaction.is_sqlite
            else mysql.insert(counters).on_duplicate_key_update(raised),
            [{"tag": tag, "invalidations": 1} for tag in tags],
        )


def field_tables(store: Store, table: TableLayout) -> list[str]:
    """Return the entity's field tables, as Drupal's storage schema records them.

    Their names cannot be guessed: Drupal hashes long ones, and an unrelated table may look alike.
    """
    prefix = store.layout.prefix
    schema = core_table(prefix, "key_value")
    statement = select(schema.c.value).where(
        schema.c.collection == "entity.storage_schema.sql",
        schema.c.name.startswith(
            f"{table.name.removeprefix(prefix)}.field_schema_data.", autoescape=True
        ),
    )
    recorded = {
        prefix + name
        for (blob,) in store.rows(statement)
        for name, definition in unserialize(blob).items()
        if "entity_id" in definition.get("fields", ())
    }
    return sorted(recorded - {table.name})


def chunks(items: Sequence[T]) -> Iterator[Sequence[T]]:
    return (items[start : start + _CHUNK] for start in range(0, len(items), _CHUNK))


def _in_keys(column: ColumnElement[str], keys: Iterable[str]) -> ColumnElement[bool]:
    """As `in_ids`, for cache keys. These hold only our own table names and numbers."""
    listed = ",".join(f"'{key}'" for key in keys)
    return column.op("IN", is_comparison=True)(literal_column(f"({listed})"))


def _delete(
    transaction: YieldingTransaction, table: TableClause, which: ColumnElement[bool]
) -> int:
    locked = transaction.lock(_count(table, which))[0][0]
    return transaction.change(delete(table).where(which)) if locked else 0


def _count(table: TableClause, which: ColumnElement[bool]) -> AnySelect:
    statement = select(func.count(table.c[0])).where(which)
    if "entity_id" in table.c:
        return statement
    # Left alone, the optimiser may scan a small table, and so ask for every row's lock.
    return statement.with_hint(table, "FORCE INDEX (PRIMARY)", "mysql")


def _exists(store: Store, table: str, key: str) -> bool:
    """Return whether the table exists. One that the account may not read is an error."""
    try:
        store.database.rows(select(named_table(table, [key])).limit(0))
    except DatabaseError as error:
        if error.code == NO_SUCH_TABLE:
            return False
        raise
    return True
