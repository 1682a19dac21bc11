"""Database errors, with text that is safe to log."""

import sqlite3

import pymysql
from sqlalchemy import exc

DRIVER_ERRORS = (OSError, pymysql.Error, sqlite3.OperationalError, exc.DBAPIError)

NO_SUCH_TABLE = 1146
NO_SUCH_DATABASE = 1049
ACCESS_DENIED = 1045
_SYNTAX = 1064

_CONNECTION_LOST = {0, 1053, 1927, 2006, 2013, 4031}
_TOO_MANY_CONNECTIONS = {1040, 1203, 1226}
_LOGIN_REFUSED = {1044, ACCESS_DENIED, NO_SUCH_DATABASE, 1130, 1698, 2059, 3159}
_NOT_GRANTED = {1142, 1143, 1227}
_SCHEMA_CHANGED = {1054, NO_SUCH_TABLE, 1176}
# A row changed since MariaDB's snapshot, a lock wait timeout, a deadlock, and MySQL's NOWAIT.
_LOCKED = {1020, 1205, 1213, 3572}
_PACKET_TOO_LARGE = {1153, 2020}
# Syntax, an unknown variable, mixed collations, and a binary log that cannot take the statement.
_UNSUPPORTED = {_SYNTAX, 1193, 1267, 1665}


class DatabaseError(Exception):
    """The database did not answer. `code` is the server's error number, or 0."""

    def __init__(self, reason: str, code: int = 0) -> None:
        super().__init__(reason)
        self.code = code

    @property
    def is_lasting(self) -> bool:
        """Whether it takes an operator to fix it, so that trying again will not help."""
        return self.code in _LOGIN_REFUSED | _NOT_GRANTED | _SCHEMA_CHANGED | _UNSUPPORTED

    @property
    def connection_lost(self) -> bool:
        return self.code in _CONNECTION_LOST

    @property
    def too_many_connections(self) -> bool:
        return self.code in _TOO_MANY_CONNECTIONS

    @property
    def login_refused(self) -> bool:
        return self.code in _LOGIN_REFUSED

    @property
    def not_granted(self) -> bool:
        return self.code in _NOT_GRANTED

    @property
    def schema_changed(self) -> bool:
        return self.code in _SCHEMA_CHANGED

    @property
    def locked(self) -> bool:
        return self.code in _LOCKED

    @property
    def packet_too_large(self) -> bool:
        return self.code in _PACKET_TOO_LARGE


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
