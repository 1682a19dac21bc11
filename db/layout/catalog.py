"""Asks the server which tables, columns and indexes exist."""

from collections.abc import Iterable

from sqlalchemy import column, func, select, table, text

from db.connection.database import Database

# Table name -> column name -> SQL type, the last two in lower case.
Catalog = dict[str, dict[str, str]]


def read_columns(database: Database, tables: Iterable[str]) -> Catalog:
    """Return the tables' columns. A table that is absent or not granted is left out."""
    names = list(tables)
    if database.is_sqlite:
        rows = database.rows(
            text("SELECT t.name, c.name, c.type FROM sqlite_master t, pragma_table_info(t.name) c")
        )
    else:
        columns = table("columns", schema="information_schema")
        rows = database.rows(
            select(column("table_name"), column("column_name"), column("data_type"))
            .select_from(columns)
            .where(column("table_schema") == func.database(), column("table_name").in_(names))
            .order_by(column("ordinal_position"))
        )
    catalog: Catalog = {}
    for table_name, name, sql_type in rows:
        if table_name in names:
            catalog.setdefault(table_name, {})[name.lower()] = sql_type.lower()
    return catalog


def table_names(database: Database) -> set[str]:
    rows = database.rows(
        text("SELECT name FROM sqlite_master WHERE type = 'table'")
        if database.is_sqlite
        else text("SHOW TABLES")
    )
    return {name for (name,) in rows}


def read_indexes(database: Database, table_name: str) -> dict[tuple[str, ...], str]:
    """Return the names of a table's usable indexes, by their columns."""
    if database.is_sqlite:
        parts = database.rows(
            text("SELECT i.name, c.name FROM pragma_index_list(:t) i, pragma_index_info(i.name) c"),
            t=table_name,
        )
    else:
        # The last column but one says Visible in MySQL 8; the last says Ignored in MariaDB 10.6.
        parts = [
            (row[2], row[4])
            for row in database.rows(text(f"SHOW INDEX FROM `{table_name}`"))
            if row[13:] != ("YES",) and row[13:-1] != ("NO",)
        ]
    indexes: dict[str, tuple[str, ...]] = {}
    for name, column_name in parts:
        indexes[name] = (*indexes.get(name, ()), str(column_name).lower())
    return {columns: name for name, columns in indexes.items()}
