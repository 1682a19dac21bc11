"""Opens and sets up a connection to MySQL or MariaDB."""

from math import ceil
from typing import Any

import pymysql
from sqlalchemy import URL, Connection
from sqlalchemy.dialects import registry
from sqlalchemy.dialects.mysql.pymysql import MySQLDialect_pymysql

from db.connection.url import connect_arguments

DRIVER = "mysql+flowdrop"

# Not SELECT VERSION(), which ProxySQL answers itself, with a version that may not be the server's.
VERSION_QUERY = "SHOW VARIABLES LIKE 'version'"


class Dialect(MySQLDialect_pymysql):
    supports_statement_cache = True

    def _get_server_version_info(self, connection: Connection) -> tuple[int, ...]:
        cursor = connection.connection.cursor()
        cursor.execute(VERSION_QUERY)
        return self._parse_server_version(cursor.fetchall()[0][1])


registry.register(DRIVER.replace("+", "."), __name__, Dialect.__name__)


def connect(url: URL, timeout: float, writable: bool) -> "pymysql.Connection[Any]":
    """Connect in autocommit mode, with `timeout` seconds for each statement."""
    socket_timeout = timeout + 0.5  # Lets the server's own time-out come first.
    connection: pymysql.Connection[Any] = pymysql.connect(
        **connect_arguments(url),
        # A connection that kept its snapshot would go on seeing a logged-out session.
        autocommit=True,
        connect_timeout=2,
        read_timeout=socket_timeout,
        write_timeout=socket_timeout,
    )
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
    return connection
