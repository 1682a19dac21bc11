"""The least privileges that the sidecar needs, and whether an account has them."""

from collections.abc import Iterable
from enum import Enum
from typing import NamedTuple

from sqlalchemy import func, select, text

from db.connection.database import Database
from db.connection.errors import NO_SUCH_TABLE, DatabaseError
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
    NO_TABLE = "no such table"


def read_grants(prefix: str, layout: Layout | None, further: Iterable[str]) -> list[RequiredGrant]:
    """Return the least grants for reading. `further` names the tables that credentials need."""
    required = [
        RequiredGrant(
            "SELECT",
            prefix + name,
            (CORE_COLUMNS | OAUTH_COLUMNS)[name] if name in _BY_COLUMN else (),
            optional=name == "sessions",
        )
        for name in (*_ALWAYS_READ, *further)
    ]
    default_names = [prefix + name for name in TABLE_PAIRS[0]]
    names = [layout.session.name, layout.message.name] if layout else default_names
    required += (RequiredGrant("SELECT", name) for name in names)
    return [*required, RequiredGrant("SELECT", prefix + PIPELINE_TABLE, optional=True)]


def check(database: Database, grant: RequiredGrant) -> GrantStatus:
    """Try a statement that touches no row. Grants come by too many paths to work them out."""
    trial = _TRIALS[grant.privilege].format(
        table=grant.table, columns=", ".join(grant.columns) or "*"
    )
    try:
        database.rows(text(trial))
    except DatabaseError as error:
        if error.code == NO_SUCH_TABLE:
            return GrantStatus.NO_TABLE
        if error.not_granted:
            return GrantStatus.DENIED
        raise
    return GrantStatus.GRANTED


def grant_statements(database: Database, required: Iterable[RequiredGrant]) -> list[str]:
    user, _, host = database.rows(select(func.current_user()))[0][0].rpartition("@")
    privileges: dict[str, list[str]] = {}
    for grant in required:
        columns = f" ({', '.join(grant.columns)})" if grant.columns else ""
        privileges.setdefault(grant.table, []).append(grant.privilege + columns)
    return [
        f"GRANT {', '.join(listed)} ON `{database.url.database}`.`{table}` TO '{user}'@'{host}';"
        for table, listed in privileges.items()
    ]
