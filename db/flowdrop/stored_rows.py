"""Reads entities exactly as they are stored: every column, and their field rows."""

from collections.abc import Iterator
from typing import NamedTuple

from sqlalchemy import LargeBinary, case, cast, select

from db.connection.errors import DatabaseError
from db.drupal.entities import chunks
from db.flowdrop.links import Tables, dependent_tables
from db.flowdrop.tracer import Rows
from db.layout.catalog import read_columns
from db.layout.resolve import is_integer
from db.layout.store import Store
from db.layout.tables import ONE, ZERO, in_list, named_table

# A job can hold megabytes.
_ROWS_AT_ONCE = 50


class StoredRow(NamedTuple):
    table: str
    # Every value but an integer is read as bytes, since the driver refuses damaged text.
    values: dict[str, int | bytes | None]


class StoredRows:
    def __init__(self, store: Store, tables: Tables) -> None:
        self._store = store
        # By kind: its tables, each with the column that holds the entity's id.
        self._keys = {
            kind: {table.name: table.columns["id"], **dependent_tables(store, tables, kind)}
            for kind, table in tables.items()
            if "id" in table.columns
        }
        names = (name for keys in self._keys.values() for name in keys)
        self._types = read_columns(store.database, names)

    def read(self, rows: Rows) -> Iterator[StoredRow]:
        for kind, ids in rows.items():
            for name, key in self._keys[kind].items():
                if name in self._types:  # Drupal's record may name a table that is gone.
                    yield from self._read(name, key, ids)

    def _read(self, name: str, key: str, ids: set[int]) -> Iterator[StoredRow]:
        types = self._types[name]
        table = named_table(name, types)
        columns = (c if is_integer(types[c.name]) else cast(c, LargeBinary) for c in table.c)
        # The server casts a value above max_allowed_packet to NULL, so count the true ones.
        nulls = sum((case((c.is_(None), ONE), else_=ZERO) for c in table.c), ZERO)
        statement = select(nulls, *columns).order_by(table.c[key])
        for chunk in chunks(ids, _ROWS_AT_ONCE):
            for null_count, *row in self._store.rows(statement.where(in_list(table.c[key], chunk))):
                values = dict(zip(types, row, strict=True))
                if row.count(None) != null_count:
                    raise DatabaseError(
                        f"Row {values[key]} of {name} has a value above the database's"
                        " max_allowed_packet. Raise that limit, and export again."
                    )
                yield StoredRow(name, values)
