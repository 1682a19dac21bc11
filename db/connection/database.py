"""Connections: a bounded pool in which every wait has an end."""

import sqlite3
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from math import ceil
from typing import Any, NamedTuple

import pymysql
from sqlalchemy import URL, ClauseElement, Connection, create_engine, exc

from db.connection.url import connect_arguments

Row = tuple[Any, ...]

POOL_WAIT_SECONDS = 1.0
NO_SUCH_TABLE = 1146

_CONNECTION_LOST = {1053, 1927, 2006, 2013, 4031}
_LOGIN_REFUSED = {1044, 1045, 1049, 1698}
_SCHEMA_CHANGED = {1054, NO_SUCH_TABLE, 1176}
_FAILURES = (OSError, pymysql.Error, sqlite3.OperationalError, exc.DBAPIError, exc.TimeoutError)

# A connection that was closed while idle fails at once; a slower failure is a time-out.
_RETRY_WITHIN_SECONDS = 0.4


class DatabaseError(Exception):
    """The database cannot answer now. The text is safe to log."""

    def __init__(self, reason: str, code: int = 0) -> None:
        super().__init__(reason)
        self.code = code

    @property
    def login_refused(self) -> bool:
        return self.code in _LOGIN_REFUSED

    @property
    def schema_changed(self) -> bool:
        return self.code in _SCHEMA_CHANGED


class Query(NamedTuple):
    """A statement compiled for one dialect, with the values that were bound in it."""

    sql: str
    values: Mapping[str, Any]


class Database:
    def __init__(
        self,
        url: URL,
        *,
        pool_size: int = 1,
        timeout: float = 30.0,
        pool_wait: float = POOL_WAIT_SECONDS,
        writable: bool = False,
    ) -> None:
        self.url = url
        self.is_sqlite = url.drivername == "sqlite"
        self._pool_size = pool_size
        self._timeout = timeout
        self._writable = writable
        driver = {"paramstyle": "named"} if self.is_sqlite else {"creator": self._connect}
        self._engine = create_engine(
            url.set(query={}),
            # A connection that kept its snapshot would go on seeing a logged-out session.
            isolation_level="AUTOCOMMIT",
            skip_autocommit_rollback=True,
            pool_reset_on_return=None,
            pool_size=pool_size,
            max_overflow=0,
            pool_timeout=pool_wait,
            pool_use_lifo=True,
            # Firewalls forget idle connections without telling either end.
            pool_recycle=240,
            **driver,
        )

    def _connect(self) -> "pymysql.Connection[Any]":
        socket_timeout = self._timeout + 0.5  # Lets the server's own time-out speak first.
        connection: pymysql.Connection[Any] = pymysql.connect(
            **connect_arguments(self.url),
            autocommit=True,
            connect_timeout=2,
            read_timeout=socket_timeout,
            write_timeout=socket_timeout,
        )
        cursor = connection.cursor()
        cursor.execute("SELECT VERSION()")
        statement_limit = (
            f"max_statement_time = {self._timeout}"
            if "MariaDB" in cursor.fetchall()[0][0]
            else f"max_execution_time = {round(self._timeout * 1000)}"
        )
        # MySQL cuts GROUP_CONCAT at 1 KB by default, which could turn one role into another.
        cursor.execute(
            f"SET SESSION {statement_limit}, lock_wait_timeout = {ceil(self._timeout)},"
            " innodb_lock_wait_timeout = 5, group_concat_max_len = 4194304"
        )
        if not self._writable:
            cursor.execute("SET SESSION TRANSACTION READ ONLY")
        return connection

    def prepare(self, statement: ClauseElement) -> Query:
        compiled = statement.compile(self._engine)
        values = dict(compiled.params or {})
        if "POSTCOMPILE" in compiled.string:  # An IN list: one placeholder per item.
            compiled = statement.compile(self._engine, compile_kwargs={"render_postcompile": True})
            values = dict(compiled.params or {})
        return Query(compiled.string, values)

    def rows(self, statement: Query | ClauseElement, **values: object) -> Sequence[Row]:
        """Runs one read, holding a connection for no longer than that."""
        query = statement if isinstance(statement, Query) else self.prepare(statement)
        retries = self._pool_size  # After a server restart, every pooled connection is dead.
        deadline = time.monotonic() + _RETRY_WITHIN_SECONDS
        while True:
            try:
                connection = self._engine.raw_connection()
            except _FAILURES as error:
                raise _unavailable(error) from None
            try:
                cursor = connection.cursor()
                cursor.execute(query.sql, {**query.values, **values})
                return cursor.fetchall()
            except _FAILURES as error:
                failure = _unavailable(error)
                if failure.code not in _CONNECTION_LOST and failure.code != 0:
                    raise failure from None
                connection.invalidate()
                retries -= 1
                if retries < 0 or time.monotonic() > deadline:
                    raise failure from None
                deadline = time.monotonic() + _RETRY_WITHIN_SECONDS
            except BaseException:
                connection.invalidate()  # Its answer may be half read.
                raise
            finally:
                connection.close()

    @contextmanager
    def transaction(self) -> Iterator[Connection]:
        # READ COMMITTED takes no gap locks, which would stall Drupal's own inserts.
        level = "SERIALIZABLE" if self.is_sqlite else "READ COMMITTED"
        try:
            with self._engine.connect() as connection:
                connection.execution_options(isolation_level=level)
                with connection.begin():
                    yield connection
        except _FAILURES as error:
            raise _unavailable(error) from None

    def close(self) -> None:
        self._engine.dispose()


def _unavailable(error: BaseException) -> DatabaseError:
    if isinstance(error, exc.TimeoutError):
        return DatabaseError("every pooled connection is busy")
    if isinstance(error, exc.DBAPIError) and error.orig:
        error = error.orig  # SQLAlchemy's own text quotes the statement and its values.
    match error.args:
        case (1064, _):
            return DatabaseError("the server could not parse a statement (error 1064)", 1064)
        case (int(code), str(reason)):
            return DatabaseError(f"{reason} (error {code})", code)
    return DatabaseError(str(error), NO_SUCH_TABLE if "no such " in str(error) else 0)
