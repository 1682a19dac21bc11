"""Deletes entities as Drupal would: with their field rows, cached copies and cache tags."""

from collections.abc import Iterable, Iterator, Mapping

from more_itertools import chunked
from sqlalchemy import ColumnElement, TableClause, delete, func, select, text

from db.connection.database import Row
from db.connection.errors import NO_SUCH_TABLE, DatabaseError
from db.connection.locking import YieldingTransaction
from db.drupal.config import unserialize
from db.layout.resolve import TableLayout
from db.layout.store import Read, Store
from db.layout.tables import AnySelect, core_table, in_list, named_table

# From 1,000 values, MariaDB turns a list into a join, which may scan the table.
_CHUNK = 500


class EntityStorage:
    """The tables of one entity type. Raises DatabaseError if one is out of the account's reach.

    `fields` has its field tables, each with the column that holds the entity's id.
    """

    def __init__(self, store: Store, table: TableLayout, fields: Mapping[str, str]) -> None:
        prefix = store.layout.prefix
        self._type = table.name.removeprefix(prefix)
        self._table = named_table(table.name, [table.columns["id"]])
        self._fields = [
            named_table(name, [key]) for name, key in fields.items() if _exists(store, name, key)
        ]
        self._cache = self._tags = None
        if _exists(store, prefix + "cache_entity", "cid"):
            self._cache = named_table(prefix + "cache_entity", ["cid"])
        if _exists(store, prefix + "cachetags", "tag"):
            self._tags = named_table(prefix + "cachetags", ["tag", "invalidations"])

    def lock(self, transaction: YieldingTransaction, ids: Iterable[int]) -> None:
        for chunk in chunks(ids):
            transaction.lock(_count_by_key(self._table, in_list(self._table.c[0], chunk)))

    def delete(self, transaction: YieldingTransaction, ids: Iterable[int]) -> int:
        """Delete locked entities with their field rows, and return how many. The cache stays."""
        deleted = 0
        for chunk in chunks(ids):
            entities = in_list(self._table.c[0], chunk)
            deleted += transaction.change(delete(self._table).where(entities))
            for field in self._fields:
                rows = in_list(field.c[0], chunk)
                if transaction.lock(select(func.count(field.c[0])).where(rows))[0][0]:
                    transaction.change(delete(field).where(rows))
        return deleted

    def invalidate(self, transaction: YieldingTransaction, ids: Iterable[int]) -> None:
        """Drop the entities' cached copies, and outdate whatever was built from them."""
        for chunk in chunks(ids):
            self.purge_entity_cache(transaction, chunk)
            self._invalidate_tags(transaction, [f"{self._type}:{row_id}" for row_id in chunk])

    def invalidate_list_tag(self, transaction: YieldingTransaction) -> None:
        """Invalidate the list cache tag. Call this last: every save in Drupal needs its lock."""
        self._invalidate_tags(transaction, [f"{self._type}_list"])

    def purge_entity_cache(self, transaction: YieldingTransaction, ids: Iterable[int]) -> None:
        if self._cache is None:
            return
        for chunk in chunks(ids):
            copies = in_list(self._cache.c.cid, (f"values:{self._type}:{n}" for n in chunk))
            if transaction.lock(_count_by_key(self._cache, copies))[0][0]:
                transaction.change(delete(self._cache).where(copies))

    def _invalidate_tags(self, transaction: YieldingTransaction, tags: list[str]) -> None:
        counters = self._tags
        if counters is None:
            return
        transaction.lock(_count_by_key(counters, in_list(counters.c.tag, tags)))
        # The tags are written out, since binding them takes longer than the statement.
        values = ",".join(f"('{tag}',1)" for tag in tags)
        insert = f"INSERT INTO `{counters.name}` (tag, invalidations) VALUES {values}"
        upsert = "CONFLICT (tag) DO UPDATE SET" if transaction.is_sqlite else "DUPLICATE KEY UPDATE"
        transaction.change(text(f"{insert} ON {upsert} invalidations = invalidations + 1"))


def recorded_tables(store: Store, start: str) -> dict[str, set[str]]:
    """Return the tables, with their columns, in those schema records whose names start so.

    Drupal names each record after its entity type. They also list tables that the account cannot
    see.
    """
    prefix = store.layout.prefix
    schema = core_table(prefix, "key_value")
    statement = select(schema.c.value).where(
        schema.c.collection == "entity.storage_schema.sql",
        schema.c.name.startswith(start, autoescape=True),
    )
    tables: dict[str, set[str]] = {}
    for (blob,) in store.rows(statement):
        for name, definition in unserialize(blob).items():
            tables.setdefault(prefix + name, set()).update(definition.get("fields", ()))
    return tables


def field_tables(store: Store, table: str, id_column: str) -> dict[str, str]:
    """Return an entity type's further tables, each with the column that holds the entity's id.

    Their names cannot be guessed: Drupal hashes long ones, and an unrelated table may look alike.
    """
    recorded = recorded_tables(store, f"{table.removeprefix(store.layout.prefix)}.")
    # Tables of revisions and translations repeat the entity's own id column.
    keys = {name: "entity_id" if "entity_id" in recorded[name] else id_column for name in recorded}
    return {name: key for name, key in keys.items() if name != table and key in recorded[name]}


def chunks(ids: Iterable[int], size: int = _CHUNK) -> Iterator[list[int]]:
    """Yield the ids in order, in lists that are short enough for one statement."""
    return chunked(sorted(ids), size)


def read_in_chunks(
    read: Read, statement: AnySelect, column: ColumnElement[int], ids: Iterable[int]
) -> Iterator[Row]:
    """Yield the statement's rows in which the column holds one of the ids."""
    for chunk in chunks(ids):
        yield from read(statement.where(in_list(column, chunk)))


def _count_by_key(table: TableClause, which: ColumnElement[bool]) -> AnySelect:
    # Left alone, the optimiser may scan a small table, and so ask for every row's lock.
    statement = select(func.count(table.c[0])).where(which)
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
