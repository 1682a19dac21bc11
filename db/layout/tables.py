"""SQLAlchemy handles on Drupal's tables and FlowDrop's."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any, TypeVar

import orjson
from sqlalchemy import (
    ColumnElement,
    FromClause,
    LargeBinary,
    Select,
    TableClause,
    bindparam,
    cast,
    column,
    func,
    literal_column,
    null,
    select,
    table,
)
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement

from db.layout.resolve import TableLayout

# Every column that is read outside FlowDrop's tables; `doctor` derives the least grants from it.
CORE_COLUMNS = {
    "config": ("collection", "name", "data"),
    "key_value": ("collection", "name", "value"),
    "sessions": ("sid", "uid", "timestamp", "hostname"),
    "ban_ip": ("ip",),
    "users": ("uid", "uuid"),
    "users_field_data": ("uid", "name", "status", "timezone", "default_langcode"),
    "user__roles": ("entity_id", "deleted", "roles_target_id"),
}
OAUTH_COLUMNS = {
    "oauth2_token": ("id", "bundle", "value", "status", "auth_user_id", "client"),
    "oauth2_token__scopes": ("entity_id", "deleted", "scopes_scope_id"),
    "consumer_field_data": ("id", "default_langcode", "user_id"),
}

AnySelect = Select[*tuple[Any, ...]]
_Select = TypeVar("_Select", bound=AnySelect)

ZERO: ColumnElement[int] = literal_column("0")
ONE: ColumnElement[int] = literal_column("1")


def named_table(name: str, columns: Iterable[str]) -> TableClause:
    return table(name, *map(column, columns))


@lru_cache(64)
def core_table(prefix: str, name: str) -> TableClause:
    return named_table(prefix + name, (CORE_COLUMNS | OAUTH_COLUMNS)[name])


class _ListParameter(FunctionElement[Any]):
    inherit_cache = True


@compiles(_ListParameter)
def _as_the_driver_writes_it(element: _ListParameter, compiler: SQLCompiler, **options: Any) -> str:
    return compiler.process(element.clauses, **options)


@compiles(_ListParameter, "sqlite")
def _as_json(element: _ListParameter, compiler: SQLCompiler, **options: Any) -> str:
    return f"(SELECT value FROM json_each({compiler.process(element.clauses, **options)}))"


def in_list(subject: ColumnElement[Any], values: str | Iterable[int | str]) -> ColumnElement[bool]:
    """Return an IN test against some values, or against the list parameter of this name.

    The driver gets the list as one value. SQLAlchemy's `in_` takes longer than the query itself.
    """
    parameter: ColumnElement[Any] = (
        bindparam(values, None)
        if isinstance(values, str)
        else bindparam(None, [*values] or [None])  # An empty list is no valid SQL.
    )
    return subject.op("IN", is_comparison=True)(_ListParameter(parameter))


def literal_bytes(value: bytes) -> ColumnElement[Any]:
    return literal_column(f"X'{value.hex()}'")


def json_row(tag: str, *columns: ColumnElement[Any]) -> AnySelect:
    """Select one JSON array, since PyMySQL spends longer describing a column than reading it."""
    return select(cast(func.json_array(literal_column(f"'{tag}'"), *columns), LargeBinary))


def json_rows(*columns: ColumnElement[Any]) -> AnySelect:
    """Select all rows as one value, in no order: PyMySQL takes longer over a row than the server.

    They must be short, and few enough for `group_concat_max_len`.
    """
    return select(func.group_concat(func.json_array(*columns)))


def read_json_rows(result: Sequence[Sequence[Any]]) -> Any:
    return orjson.loads(f"[{result[0][0] or ''}]")


@lru_cache(64)
def _aliased(name: str, columns: tuple[str, ...], alias: str) -> FromClause:
    return named_table(name, dict.fromkeys(columns)).alias(alias)


class TableFields:
    """One of FlowDrop's tables, addressed by field. A field that the site lacks reads as NULL."""

    def __init__(self, layout: TableLayout, alias: str) -> None:
        self._columns = layout.columns
        self.table = _aliased(layout.name, tuple(layout.columns.values()), alias)

    def __contains__(self, field: str) -> bool:
        return field in self._columns

    def __getitem__(self, field: str) -> ColumnElement[Any]:
        return self.table.c[self._columns[field]] if field in self else null()

    def raw(self, field: str) -> ColumnElement[Any]:
        """Return the field as bytes: compared exactly, and read without failing on damaged text."""
        return cast(self[field], LargeBinary) if field in self else null()

    def using(self, index: str | None, statement: _Select) -> _Select:
        """Force the index. Left alone, the optimiser often sorts a whole session instead."""
        if index is None:
            return statement
        return statement.with_hint(self.table, f"FORCE INDEX (`{index}`)", "mysql")
