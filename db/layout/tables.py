"""SQLAlchemy handles on Drupal's tables and FlowDrop's."""

from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

import orjson
from sqlalchemy import (
    ColumnElement,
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


def core_table(prefix: str, name: str) -> TableClause:
    return named_table(prefix + name, (CORE_COLUMNS | OAUTH_COLUMNS)[name])


def in_ids(subject: ColumnElement[Any], ids: Iterable[int]) -> ColumnElement[bool]:
    """Return an IN list with the ids written out. Binding thousands costs more than the query."""
    return subject.op("IN", is_comparison=True)(
        literal_column(f"({','.join(str(int(row_id)) for row_id in ids) or 'NULL'})")
    )


def in_keys(subject: ColumnElement[Any], keys: Iterable[str]) -> ColumnElement[bool]:
    """As `in_ids`, for keys that hold only our own words and numbers. They are not escaped."""
    listed = ",".join(f"'{key}'" for key in keys)
    return subject.op("IN", is_comparison=True)(literal_column(f"({listed})"))


class _ListParameter(FunctionElement[Any]):
    inherit_cache = True


@compiles(_ListParameter)
def _as_the_driver_writes_it(element: _ListParameter, compiler: SQLCompiler, **options: Any) -> str:
    return compiler.process(element.clauses, **options)


@compiles(_ListParameter, "sqlite")
def _as_json(element: _ListParameter, compiler: SQLCompiler, **options: Any) -> str:
    return f"(SELECT value FROM json_each({compiler.process(element.clauses, **options)}))"


def in_list(subject: ColumnElement[Any], name: str) -> ColumnElement[bool]:
    """Return an IN test against a list parameter, for a statement that is compiled only once."""
    return subject.op("IN", is_comparison=True)(_ListParameter(bindparam(name, None)))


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


class TableFields:
    """One of FlowDrop's tables, addressed by field. A field that the site lacks reads as NULL."""

    def __init__(self, layout: TableLayout, alias: str) -> None:
        self._columns = layout.columns
        self.table = named_table(layout.name, dict.fromkeys(layout.columns.values())).alias(alias)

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
