"""Deletes messages as Drupal would: with their field rows, cached copies and cache tags."""

from collections.abc import Collection, Iterator, Sequence
from typing import TypeVar

from sqlalchemy import Connection, delete, select
from sqlalchemy.dialects import mysql, sqlite

from db.connection.errors import DatabaseError
from db.drupal.config import unserialize
from db.layout.catalog import table_names
from db.layout.tables import TableFields, core_table, in_ids, named_table
from db.site import Store
from db.tools.grants import GrantStatus, RequiredGrant, check

T = TypeVar("T")

_CHUNK = 1000


class SessionRunning(Exception):
    def __init__(self, uuid: str) -> None:
        super().__init__(uuid)
        self.uuid = uuid


def write_grants(store: Store) -> list[RequiredGrant]:
    """The least grants for deleting, and so for selecting what to delete."""
    layout = store.layout
    cache, tags = layout.prefix + "cache_entity", layout.prefix + "cachetags"
    required = [
        RequiredGrant("SELECT", layout.prefix + "key_value"),
        RequiredGrant("SELECT", layout.session.name),
        RequiredGrant("SELECT", layout.message.name),
        RequiredGrant("DELETE", layout.message.name),
        *([RequiredGrant("SELECT", layout.pipeline.name)] if layout.pipeline else []),
        *(RequiredGrant(verb, tags, optional=True) for verb in ("SELECT", "INSERT", "UPDATE")),
    ]
    for table, key in [(cache, "cid"), *((name, "entity_id") for name in _field_tables(store))]:
        required += (
            RequiredGrant("SELECT", table, (key,), optional=True),
            RequiredGrant("DELETE", table, optional=True),
        )
    return required


def erase(store: Store, ids: Sequence[int], session_ids: Collection[int]) -> int:
    """All or nothing. Follow it with `forget`: Drupal may cache a row again before the commit."""
    field_tables = [name for name in _field_tables(store) if _exists(store, name, "entity_id")]
    has_cache = _exists(store, store.layout.prefix + "cache_entity", "cid")
    has_tags = _exists(store, store.layout.prefix + "cachetags", "tag")
    id_column = store.layout.message.columns["id"]
    messages = named_table(store.layout.message.name, [id_column])
    deleted = 0
    with store.database.transaction() as connection:
        _lock_idle_sessions(store, connection, sorted(session_ids))
        for chunk in _chunks(ids):
            selected = in_ids(messages.c[id_column], chunk)
            deleted += connection.execute(delete(messages).where(selected)).rowcount
            for name in field_tables:
                field = named_table(name, ["entity_id"])
                connection.execute(delete(field).where(in_ids(field.c.entity_id, chunk)))
        if has_cache:
            _drop_cached(store, connection, ids)
        if has_tags:
            entity = _entity_type(store)
            # The list tag goes last, since every save in Drupal waits for its lock.
            _raise_tags(store, connection, [*(f"{entity}:{n}" for n in ids), f"{entity}_list"])
    return deleted


def purge_entity_cache(store: Store, ids: Sequence[int]) -> None:
    if _exists(store, store.layout.prefix + "cache_entity", "cid"):
        with store.database.transaction() as connection:
            _drop_cached(store, connection, ids)


def _lock_idle_sessions(store: Store, connection: Connection, session_ids: Sequence[int]) -> None:
    """A shared lock is enough to keep a turn from starting, and needs no grant beyond SELECT."""
    session = TableFields(store.layout.session, "s")
    for chunk in _chunks(session_ids):
        statement = select(session["uuid"], session["status"]).where(in_ids(session["id"], chunk))
        for uuid, status in connection.execute(statement.with_for_update(read=True)).all():
            if status == "running":
                raise SessionRunning(uuid)


def _drop_cached(store: Store, connection: Connection, ids: Sequence[int]) -> None:
    cache = named_table(store.layout.prefix + "cache_entity", ["cid"])
    for chunk in _chunks(ids):
        cached = [f"values:{_entity_type(store)}:{row_id}" for row_id in chunk]
        connection.execute(delete(cache).where(cache.c.cid.in_(cached)))


def _raise_tags(store: Store, connection: Connection, tags: Sequence[str]) -> None:
    counters = named_table(store.layout.prefix + "cachetags", ["tag", "invalidations"])
    raised = {"invalidations": counters.c.invalidations + 1}
    for chunk in _chunks(tags):
        rows = [{"tag": tag, "invalidations": 1} for tag in chunk]
        connection.execute(
            sqlite.insert(counters).values(rows).on_conflict_do_update(["tag"], set_=raised)
            if store.database.is_sqlite
            else mysql.insert(counters).values(rows).on_duplicate_key_update(raised)
        )


def _entity_type(store: Store) -> str:
    return store.layout.message.name.removeprefix(store.layout.prefix)


def _field_tables(store: Store) -> list[str]:
    """Long names are hashed, so only Drupal's own record of its schema has them all."""
    prefix = store.layout.prefix
    schema = core_table(prefix, "key_value")
    statement = select(schema.c.value).where(
        schema.c.collection == "entity.storage_schema.sql",
        schema.c.name.startswith(f"{_entity_type(store)}.field_schema_data.", autoescape=True),
    )
    recorded = {
        prefix + name
        for (blob,) in store.rows(statement)
        for name, table in unserialize(blob).items()
        if "entity_id" in table.get("fields", ())
    }
    start = f"{store.layout.message.name}__"
    return sorted(recorded | {n for n in table_names(store.database) if n.startswith(start)})


def _exists(store: Store, table: str, key: str) -> bool:
    """A table that is merely out of reach must not pass for an absent one."""
    held = check(store.database, RequiredGrant("SELECT", table, (key,)))
    if held is GrantStatus.DENIED:
        raise DatabaseError(f"the writing account has no grant on {table}; run doctor")
    return held is GrantStatus.GRANTED


def _chunks(items: Sequence[T]) -> Iterator[Sequence[T]]:
    return (items[start : start + _CHUNK] for start in range(0, len(items), _CHUNK))
