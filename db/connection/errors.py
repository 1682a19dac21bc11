"""Database errors, with text that is safe to log."""

import sqlite3

import pymysql
from sqlalchemy import exc

DRIVER_ERRORS = (OSError, pymysql.Error, sqlite3.OperationalError, exc.DBAPIError)

NO_SUCH_TABLE = 1146
_SYNTAX = 1064


class DatabaseError(Exception):
    """The database did not answer. `code` is the server's error number, or 0."""

    def __init__(self, reason: str, code: int = 0) -> None:
        super().__init__(reason)
        self.code = code
        self.connection_lost = code in {0, 1053, 1927, 2006, 2013, 4031}
        self.too_many_connections = code in {1040, 1203, 1226}
        self.login_refused = code in {1044, 1045, 1049, 1130, 1698, 2059, 3159}
        self.not_granted = code in {1142, 1143, 1227}
        self.schema_changed = code in {1054, NO_SUCH_TABLE, 1176}
        self.packet_too_large = code in {1153, 2020}
        # A row changed since MariaDB's snapshot, a lock time-out, a deadlock, and MySQL's NOWAIT.
        self.locked = code in {1020, 1205, 1213, 3572}

    @property
    def is_lasting(self) -> bool:
        """Whether it takes an operator to fix it, so that trying again will not help."""
        # An unknown variable, mixed collations, and a binary log that cannot take the statement.
        is_unsupported = self.code in {_SYNTAX, 1193, 1267, 1665}
        return self.login_refused or self.not_granted or self.schema_changed or is_unsupported


class LayoutError(DatabaseError):
    """FlowDrop's tables or columns are not as expected."""

    @property
    def is_lasting(self) -> bool:
        return True


def translate(error: BaseException) -> DatabaseError:
    """Convert a driver's error, leaving out any text that quotes the statement or its values."""
    if isinstance(error, exc.DBAPIError) and error.orig:
        error = error.orig
    if isinstance(error, OSError):
        return DatabaseError(str(error))
    match error.args:
        case (int(code), _) if code == _SYNTAX:
            return DatabaseError(f"the server could not parse a statement (error {code})", code)
        case (int(code), str(reason)):
            return DatabaseError(f"{reason} (error {code})", code)
    return DatabaseError(str(error), NO_SUCH_TABLE if "no such " in str(error) else 0)
