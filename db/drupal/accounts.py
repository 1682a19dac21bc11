"""Selects the active Drupal users behind credentials."""

from typing import Any, Literal, NamedTuple

from sqlalchemy import ColumnElement, FromClause, TableClause, and_, func, null, select

from db.layout.resolve import Layout
from db.layout.tables import ONE, ZERO, AnySelect, core_table, in_list, json_row

LookupKind = Literal["sid", "jti", "uid", "uuid", "name"]


class UserLookup(NamedTuple):
    """Names a user by a login's key, an OAuth token's id, or one of the user's own keys."""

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


def can_look_up(layout: Layout, kind: LookupKind) -> bool:
    return {"sid": layout.has_logins, "jti": layout.has_oauth}.get(kind, True)


def select_accounts(layout: Layout, kind: LookupKind) -> AnySelect:
    """Select rows of: the key that matched, when Drupal last saw a login, and an `Account`.

    The statement takes the list `keys`.
    """
    prefix = layout.prefix
    user = core_table(prefix, "users_field_data")
    source: FromClause = user
    login_time: ColumnElement[Any] = null()
    conditions = [user.c.default_langcode == ONE, user.c.status == ONE, user.c.uid > ZERO]
    columns = [
        user.c.uid,
        user.c.timezone,
        _values(prefix, "user__roles", "roles_target_id", user.c.uid),
    ]
    if kind in ("uid", "name"):
        key = user.c[kind]
    elif kind in ("sid", "uuid"):
        keys = core_table(prefix, "sessions" if kind == "sid" else "users")
        source, key = keys.join(user, user.c.uid == keys.c.uid), keys.c[kind]
        if kind == "sid":
            login_time = keys.c.timestamp
    else:
        token = core_table(prefix, "oauth2_token")
        source, key = _token_source(prefix, token, user), token.c.value
        conditions += token.c.bundle == "access_token", token.c.status == ONE
        scopes = _values(prefix, "oauth2_token__scopes", "scopes_scope_id", token.c.id)
        columns += func.coalesce(scopes, ""), token.c.auth_user_id.is_(None)
    statement = json_row("account", key, login_time, *columns).select_from(source)
    statement = statement.where(in_list(key, "keys"), *conditions)
    if kind == "name":
        return statement
    # Force the index, since choosing one takes the optimiser a fifth of this statement's time.
    return statement.with_hint(user, "FORCE INDEX (PRIMARY)", "mysql")


def _token_source(prefix: str, token: TableClause, user: TableClause) -> FromClause:
    """Join a token to its consumer and user. A token with no user acts as the consumer's user."""
    client = core_table(prefix, "consumer_field_data")
    return token.join(
        client, and_(client.c.id == token.c.client, client.c.default_langcode == ONE)
    ).join(user, user.c.uid == func.coalesce(token.c.auth_user_id, client.c.user_id))


def _values(prefix: str, table: str, name: str, entity: ColumnElement[Any]) -> ColumnElement[Any]:
    field = core_table(prefix, table)
    return (
        select(func.group_concat(field.c[name]))
        .where(field.c.entity_id == entity, field.c.deleted == ZERO)
        .scalar_subquery()
    )
