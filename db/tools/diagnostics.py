"""Queries for `doctor` and `compare`. Serving needs none of them."""

import re
from collections.abc import Iterator

from sqlalchemy import func, or_, select, text

from db.connection.database import Database
from db.connection.mysql import VERSION_QUERY
from db.flowdrop.messages import load_messages
from db.layout.catalog import table_names
from db.layout.fields import Message
from db.layout.resolve import Layout
from db.layout.store import Store
from db.layout.tables import TableFields


def server_version(database: Database) -> str:
    version = select(func.sqlite_version()) if database.is_sqlite else text(VERSION_QUERY)
    return str(database.rows(version)[0][-1])


def connection_limit(database: Database) -> tuple[str, int] | None:
    """Return the server's lowest limit on this account's connections, with its name."""
    if database.is_sqlite:
        return None
    names = ("max_user_connections", "max_connections")
    values = database.rows(text(f"SELECT @@{names[0]}, @@{names[1]}"))[0]
    return min(
        (pair for pair in zip(names, values, strict=True) if pair[1] > 0), key=lambda p: p[1]
    )


def recent_messages(store: Store, count: int) -> Iterator[Message]:
    row_id = TableFields(store.layout.message, "m")["id"]
    rows = store.rows(select(row_id).order_by(row_id.desc()).limit(count))
    return load_messages(store, [row[0] for row in rows])


def recent_sessions(store: Store, uid: int, own: bool, count: int) -> list[str]:
    """Return the UUIDs of one user's newest sessions, or of everybody else's."""
    session = TableFields(store.layout.session, "s")
    owner = session["uid"]
    whose = owner == uid if own else or_(owner != uid, owner.is_(None))
    statement = select(session["uuid"]).where(whose).order_by(session["id"].desc()).limit(count)
    return [row[0] for row in store.rows(statement)]


def tables_that_may_hold_text(store: Store) -> list[str]:
    """Return FlowDrop's other tables, and the copies that a Drupal schema update leaves."""
    layout = store.layout
    pattern = rf"({layout.prefix})?old_[0-9a-f]{{6}}({layout.prefix})?flowdrop_.*"
    pattern += rf"|{layout.prefix}flowdrop_.*(pipeline|job|interrupt|memory).*"
    return sorted(name for name in table_names(store.database) if re.fullmatch(pattern, name))


def index_ddl(layout: Layout) -> str:
    """Return the statement that adds the advised index. Only the operator runs it."""
    columns = layout.message.columns
    return (
        f"ALTER TABLE `{layout.message.name}` ADD INDEX flowdrop_sidecar_sequence"
        f" (`{columns['session_id']}`, `{columns['sequence_number']}`), LOCK=NONE;"
    )
