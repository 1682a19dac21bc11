"""Finds the Drupal user behind a credential, and a chat session in the same statement."""

from typing import Any, Literal, NamedTuple

import orjson
from sqlalchemy import (
    ColumnElement,
    FromClause,
    Join,
    TableClause,
    and_,
    bindparam,
    func,
    null,
    select,
)

from db.flowdrop.sessions import Session, SessionPrefetch, session_columns
from db.layout.resolve import Layout
from db.layout.tables import ONE, ZERO, AnySelect, TableFields, core_table
from db.site import Store

LookupKind = Literal["sid", "jti", "uid", "uuid", "name"]


class UserLookup(NamedTuple):
    """Names a user by session id, OAuth token id, or one of the user's own keys."""

    kind: LookupKind
    value: str | int


class Account(NamedTuple):
    """An active user. The lists are as SQL returns them, joined by commas."""

    uid: int
    zone: str | None
    roles: str | None
    # Only for OAuth tokens, where the scopes are never None.
    scopes: str | None = None
    is_client: bool = False


class Identity(NamedTuple):
    account: Account | None = None
    session: Session | None = None
    # For a cookie: when Drupal last saw it, in epoch seconds.
    login_time: int | None = None


def find_account(
    store: Store,
    lookup: UserLookup,
    session_uuid: str | None = None,
    prefetch: SessionPrefetch = SessionPrefetch.NOTHING,
) -> Identity:
    """Return the active user and, only if there is one, the chat session."""
    layout = store.layout
    if not {"sid": layout.has_logins, "jti": layout.has_oauth}.get(lookup.kind, True):
        return Identity()
    rows = store.run(_statement, lookup.kind, prefetch, lookup=lookup.value, session=session_uuid)
    if len(rows) != 1:  # Two rows: translations let two users share a name.
        return Identity()
    login_time, *values = orjson.loads(rows[0][0])
    session, account = values[: len(Session._fields)], values[len(Session._fields) :]
    return Identity(
        Account(*account), None if session[0] is None else Session(*session), login_time
    )


def _statement(layout: Layout, kind: LookupKind, prefetch: SessionPrefetch) -> AnySelect:
    user = core_table(layout.prefix, "users_field_data")
    roles = core_table(layout.prefix, "user__roles")
    session = TableFields(layout.session, "s")
    source, matches, token_columns = _lookup(layout.prefix, kind, user)
    # Packed into one value: PyMySQL spends longer on describing a column than on reading it.
    logins = source.left if isinstance(source, Join) else source
    packed = func.json_array(
        logins.c.timestamp if kind == "sid" and layout.has_login_times else null(),
        *session_columns(layout, session, prefetch),
        user.c.uid,
        user.c.timezone,
        _field_values(roles, "roles_target_id", user.c.uid),
        *token_columns,
    )
    statement = (
        select(packed)
        .select_from(source.outerjoin(session.table, session["uuid"] == bindparam("session", None)))
        .where(matches, user.c.default_langcode == ONE, user.c.status == ONE, user.c.uid > ZERO)
    )
    # Weighing the table's other indexes takes the server a fifth of this statement's time.
    return (
        statement if kind == "name" else statement.with_hint(user, "FORCE INDEX (PRIMARY)", "mysql")
    )


def _lookup(
    prefix: str, kind: LookupKind, user: TableClause
) -> tuple[FromClause, ColumnElement[bool], list[ColumnElement[Any]]]:
    """Return the tables that lead to the user, the condition on them, and any further columns."""
    lookup: ColumnElement[Any] = bindparam("lookup", None)
    if kind in ("uid", "name"):
        return user, user.c[kind] == lookup, []
    if kind in ("sid", "uuid"):
        keys = core_table(prefix, "sessions" if kind == "sid" else "users")
        return keys.join(user, user.c.uid == keys.c.uid), keys.c[kind] == lookup, []

    token = core_table(prefix, "oauth2_token")
    client = core_table(prefix, "consumer_field_data")
    scopes = _field_values(
        core_table(prefix, "oauth2_token__scopes"), "scopes_scope_id", token.c.id
    )
    source = token.join(
        client, and_(client.c.id == token.c.client, client.c.default_langcode == ONE)
    ).join(user, user.c.uid == func.coalesce(token.c.auth_user_id, client.c.user_id))
    matches = and_(token.c.value == lookup, token.c.bundle == "access_token", token.c.status == ONE)
    return source, matches, [func.coalesce(scopes, ""), token.c.auth_user_id.is_(None)]


def _field_values(field: TableClause, name: str, entity: ColumnElement[Any]) -> ColumnElement[Any]:
    return (
        select(func.group_concat(field.c[name]))
        .where(field.c.entity_id == entity, field.c.deleted == ZERO)
        .scalar_subquery()
    )
