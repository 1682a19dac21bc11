"""The least privileges that the sidecar needs, and whether an account has them."""

from collections.abc import Collection, Iterable, Mapping
from enum import Enum
from typing import NamedTuple

from sqlalchemy import func, select, text

from db.connection.database import Database
from db.connection.errors import DatabaseError
from db.layout.resolve import PIPELINE_TABLE, TABLE_PAIRS, Layout
from db.layout.tables import CORE_COLUMNS, OAUTH_COLUMNS

_ALWAYS_READ = ("config", "key_value", "users_field_data", "user__roles")
# EXPLAIN checks the privilege and writes nothing. Only `cachetags` needs the last two.
_TRIALS = {
    "SELECT": "SELECT {columns} FROM `{table}` LIMIT 0",
    "DELETE": "EXPLAIN DELETE FROM `{table}` WHERE 0",
    "INSERT": "EXPLAIN INSERT INTO `{table}` (tag, invalidations) VALUES ('', 0)",
    "UPDATE": "EXPLAIN UPDATE `{table}` SET invalidations = 0 WHERE 0",
}
# The only tables with columns that the sidecar must not see: password hashes, session data and
# client secrets.
_BY_COLUMN = ("users_field_data", "sessions", "consumer_field_data")


class RequiredGrant(NamedTuple):
    privilege: str
    table: str
    columns: tuple[str, ...] = ()
    # Whether the sidecar can work where the table does not exist.
    optional: bool = False


class GrantStatus(Enum):
    GRANTED = "granted"
    DENIED = "denied"
    NO_TABLE = "no such table or column"


def select_grant(prefix: str, name: str, optional: bool = False) -> RequiredGrant:
    """Return the least grant for reading a table."""
    columns = (CORE_COLUMNS | OAUTH_COLUMNS)[name] if name in _BY_COLUMN else ()
    return RequiredGrant("SELECT", prefix + name, columns, optional)


def mail_grant(prefix: str) -> RequiredGrant:
    """Return the grant for finding a user by their email address."""
    return RequiredGrant("SELECT", prefix + "users_field_data", ("uid", "mail"))


def read_grants(prefix: str, layout: Layout | None, further: Iterable[str]) -> list[RequiredGrant]:
    """Return the grants without which reading fails. `further` has the credentials' tables."""
    names = (*_ALWAYS_READ, *further)
    required = [select_grant(prefix, name) for name in names if name != "sessions"]
    if "sessions" in names:  # Only `doctor` and `compare` read its `hostname`.
        columns = ("sid", "uid", "timestamp")
        required.append(RequiredGrant("SELECT", prefix + "sessions", columns, optional=True))
    default_names = [prefix + name for name in TABLE_PAIRS[0]]
    flowdrop = [layout.session.name, layout.message.name] if layout else default_names
    required += (RequiredGrant("SELECT", name) for name in flowdrop)
    return [*required, RequiredGrant("SELECT", prefix + PIPELINE_TABLE, optional=True)]


def entity_delete_grants(
    prefix: str, table: str, field_tables: Mapping[str, str]
) -> list[RequiredGrant]:
    """Return the least grants for deleting entities. Each field table comes with its key column."""
    required = [RequiredGrant("SELECT", table), RequiredGrant("DELETE", table)]
    verbs = ("SELECT", "INSERT", "UPDATE")
    required += (RequiredGrant(verb, prefix + "cachetags", optional=True) for verb in verbs)
    for name, key in {prefix + "cache_entity": "cid", **field_tables}.items():
        required.append(RequiredGrant("SELECT", name, (key,), optional=True))
        required.append(RequiredGrant("DELETE", name, optional=True))
    return required


def denied(database: Database, required: Iterable[RequiredGrant]) -> list[RequiredGrant]:
    return [g for g in dict.fromkeys(required) if check(database, g) is GrantStatus.DENIED]


def check(database: Database, grant: RequiredGrant) -> GrantStatus:
    """Test a grant by running a statement that touches no row.

    Reading the account's grants would not do, since privileges can come in too many ways.
    """
    trial = _TRIALS[grant.privilege].format(
        table=grant.table, columns=", ".join(grant.columns) or "*"
    )
    try:
        database.rows(text(trial))
    except DatabaseError as error:
        if error.schema_changed:
            return GrantStatus.NO_TABLE
        if error.not_granted:
            return GrantStatus.DENIED
        raise
    return GrantStatus.GRANTED


def grant_statements(database: Database, required: Iterable[RequiredGrant]) -> list[str]:
    """Return the statements that give these grants to the connected account."""
    user, _, host = database.rows(select(func.current_user()))[0][0].rpartition("@")
    return _grant_statements(str(database.url.database), _account(user, host), required)


def account_statements(
    database: str,
    user: str,
    host: str,
    password: str,
    required: Iterable[RequiredGrant],
    existing_tables: Collection[str],
) -> list[str]:
    """Return the statements that create an account with these grants, or renew its password."""
    account = _account(user, host)
    identified = f"{account} IDENTIFIED BY {_quoted(password)};"
    grants, revoked = [], {}
    for grant in required:
        if grant.table in existing_tables:
            grants.append(grant)
            continue
        # Without a grant, the account could not tell that the table is absent. The server grants
        # on an absent table only together with CREATE, and not by column.
        if grant.table not in revoked:
            grants.append(RequiredGrant("CREATE", grant.table))
        grants.append(grant._replace(columns=()))
        revoked[grant.table] = f"REVOKE CREATE ON {_table(database, grant.table)} FROM {account};"
    return [
        f"CREATE USER IF NOT EXISTS {identified}",
        f"ALTER USER {identified}",
        *_grant_statements(database, account, grants),
        *revoked.values(),
    ]


def drop_statement(user: str, host: str) -> str:
    return f"DROP USER IF EXISTS {_account(user, host)};"


def _grant_statements(database: str, account: str, required: Iterable[RequiredGrant]) -> list[str]:
    privileges: dict[str, list[str]] = {}
    for grant in required:
        columns = f" ({', '.join(grant.columns)})" if grant.columns else ""
        privileges.setdefault(grant.table, []).append(grant.privilege + columns)
    return [
        f"GRANT {', '.join(listed)} ON {_table(database, table)} TO {account};"
        for table, listed in privileges.items()
    ]


def _table(database: str, table: str) -> str:
    return f"{_quoted(database, '`')}.{_quoted(table, '`')}"


def _account(user: str, host: str) -> str:
    return f"{_quoted(user)}@{_quoted(host)}"


def _quoted(text: str, quote: str = "'") -> str:
    return quote + text.replace(quote, quote * 2) + quote
