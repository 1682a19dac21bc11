"""Opens and sets up a connection to MySQL or MariaDB."""

import os
from collections.abc import Iterable
from math import ceil
from pathlib import Path
from typing import Any

import pymysql
from sqlalchemy import URL, Connection
from sqlalchemy.dialects import registry
from sqlalchemy.dialects.mysql.pymysql import MySQLDialect_pymysql

from db.connection.deadline import time_left
from db.connection.url import connect_arguments

DRIVER = "mysql+flowdrop"
_USUAL_SOCKETS = ("/run/mysqld/mysqld.sock", "/var/lib/mysql/mysql.sock")

# Not SELECT VERSION(), which ProxySQL answers itself, with a version that may not be the server's.
VERSION_QUERY = "SHOW VARIABLES LIKE 'version'"
READ_ONLY_QUERY = "SELECT @@global.read_only, @@global.innodb_read_only"


class Dialect(MySQLDialect_pymysql):
    supports_statement_cache = True

    def _get_server_version_info(self, connection: Connection) -> tuple[int, ...]:
        cursor = connection.connection.cursor()
        cursor.execute(VERSION_QUERY)
        return self._parse_server_version(cursor.fetchall()[0][1])


registry.register(DRIVER.replace("+", "."), __name__, Dialect.__name__)


class _Connection(pymysql.Connection):
    """Waits for an answer no longer than the request's deadline allows."""

    def __init__(self, timeout: float, **arguments: Any) -> None:
        self._timeout = timeout
        super().__init__(
            connect_timeout=time_left(2),
            read_timeout=time_left(timeout),
            write_timeout=timeout,
            **arguments,
        )

    def query(self, sql: Any, unbuffered: bool = False) -> int:
        self._read_timeout = time_left(self._timeout)  # The driver has no public way to change it.
        return super().query(sql, unbuffered)


class Connector:
    """Opens connections in autocommit mode, with `timeout` seconds for each statement."""

    def __init__(self, url: URL, timeout: float, writable: bool) -> None:
        self._url = url
        self._timeout = timeout
        self._writable = writable
        # Set once TCP to localhost has failed and the socket has worked.
        self._socket: str | None = None

    def __call__(self) -> "pymysql.Connection[Any]":
        try:
            connection = self._open(self._socket)
        except pymysql.OperationalError as error:
            socket = None if self._socket else _usual_socket(self._url)
            if socket is None:
                raise
            try:
                connection = self._open(socket)
            except pymysql.OperationalError:
                raise error from None
            self._socket = socket
        _set_up(connection, self._timeout, self._writable)
        return connection

    def _open(self, socket: str | None) -> "pymysql.Connection[Any]":
        socket_timeout = self._timeout + 0.5  # Lets the server's own time-out come first.
        arguments = connect_arguments(self._url)
        arguments["unix_socket"] = socket or arguments["unix_socket"]
        # Without autocommit, a connection would keep an old snapshot, and miss a user's logout.
        return _Connection(socket_timeout, autocommit=True, **arguments)


def says_read_only(flags: Iterable[object]) -> bool:
    """Return whether a row of READ_ONLY_QUERY has either flag set."""
    return not set(flags) <= {0, "OFF"}


def connection_hints(url: URL) -> list[str]:
    """Return remedies for a failed connection, beyond checking the URL."""
    if url.host not in ("localhost", "127.0.0.1", "::1") or "unix_socket" in url.query:
        return []
    return [
        "Under skip-name-resolve or skip-networking, an account at 'localhost' works only through"
        " the socket. Add ?unix_socket=PATH to the URL, or create the account at '127.0.0.1'."
    ]


def _usual_socket(url: URL) -> str | None:
    """Return the socket to try for `localhost`, as Drupal and the mysql client would use it."""
    if url.host != "localhost" or url.query.keys() & {"unix_socket", "ssl_mode"}:
        return None
    if named := os.environ.get("MYSQL_UNIX_PORT"):
        return named
    # With another port, the usual socket is probably another server's.
    usual = _USUAL_SOCKETS if url.port in (None, 3306) else ()
    return next((path for path in usual if Path(path).is_socket()), None)


def _set_up(connection: "pymysql.Connection[Any]", timeout: float, writable: bool) -> None:
    cursor = connection.cursor()
    cursor.execute(VERSION_QUERY)
    statement_limit = (
        f"max_statement_time = {timeout}"
        if "MariaDB" in cursor.fetchall()[0][1]
        else f"max_execution_time = {round(timeout * 1000)}"
    )
    # MySQL cuts GROUP_CONCAT at 1 KB by default, which could turn one role into another.
    cursor.execute(
        f"SET SESSION {statement_limit}, lock_wait_timeout = {ceil(timeout)},"
        " innodb_lock_wait_timeout = 5, group_concat_max_len = 4194304"
    )
    if not writable:
        cursor.execute("SET SESSION TRANSACTION READ ONLY")
