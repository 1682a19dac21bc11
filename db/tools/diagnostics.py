"""Queries for `doctor`, `compare` and receipts. Serving needs none of them."""

from collections.abc import Iterator

from sqlalchemy import exists, func, or_, select, text

from db.connection.database import Database
from db.connection.mysql import READ_ONLY_QUERY, VERSION_QUERY, says_read_only
from db.flowdrop.filters import SessionScope
from db.flowdrop.messages import load_messages
from db.layout.fields import Message
from db.layout.resolve import Layout
from db.layout.store import Store
from db.layout.tables import TableFields, core_table, in_list, named_table
from db.tools.grants import GrantStatus, RequiredGrant, check

_INDEX_NAME = "flowdrop_sidecar_sequence"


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


def newest_of_each_workflow(store: Store, scope: SessionScope) -> list[str]:
    """Return the UUID of each workflow's newest session that has messages."""
    session, message = (
        TableFields(store.layout.session, "s"),
        TableFields(store.layout.message, "m"),
    )
    has_messages = exists().where(message["session_id"] == session["id"])
    newest = select(func.max(session["id"])).where(has_messages, *scope.conditions(session))
    ids = [row[0] for row in store.rows(newest.group_by(session["workflow_id"]))]
    return [
        row[0] for row in store.rows(select(session["uuid"]).where(in_list(session["id"], ids)))
    ]


def login_address(store: Store, sid: str) -> str | None:
    """Return the address from which a login last came, or None if the account cannot read it."""
    logins = core_table(store.layout.prefix, "sessions")
    grant = RequiredGrant("SELECT", logins.name, ("hostname",))
    if check(store.database, grant) is not GrantStatus.GRANTED:
        return None
    rows = store.rows(select(logins.c.hostname).where(logins.c.sid == sid))
    return str(rows[0][0]) if rows else ""


def read_route_paths(store: Store) -> list[str] | None:
    """Return the paths of all Drupal's routes, or None if the account cannot read them."""
    router = named_table(store.layout.prefix + "router", ["path"])
    status = check(store.database, RequiredGrant("SELECT", router.name, ("path",)))
    if status is GrantStatus.DENIED:
        return None
    return [row[0] for row in store.rows(select(router))] if status is GrantStatus.GRANTED else []


def is_galera(database: Database) -> bool:
    wsrep_on = text("SHOW GLOBAL VARIABLES LIKE 'wsrep_on'")
    return not database.is_sqlite and any(value == "ON" for _, value in database.rows(wsrep_on))


def is_read_only(database: Database) -> bool:
    return not database.is_sqlite and says_read_only(database.rows(text(READ_ONLY_QUERY))[0])


def index_ddl(layout: Layout) -> str:
    """Return the statement that adds the advised index. Only the operator runs it."""
    columns = layout.message.columns
    return (
        f"ALTER TABLE `{layout.message.name}` ADD INDEX {_INDEX_NAME}"
        f" (`{columns['session_id']}`, `{columns['sequence_number']}`), LOCK=NONE;"
    )


def drop_index_ddl(database: str, table: str) -> str:
    return f"ALTER TABLE `{database}`.`{table}` DROP INDEX {_INDEX_NAME};"
