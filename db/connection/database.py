"""Runs statements and transactions on a pool of connections. Every wait has an end."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from sqlalchemy import URL, ClauseElement, Connection, Engine, Executable, NullPool, create_engine

from db.connection import deadline, mysql, sqlite
from db.connection.errors import DRIVER_ERRORS, DatabaseError, translate
from db.connection.pool import Pool
from db.connection.raw_cursor import CompiledQuery
from db.connection.semaphore import FairSemaphore

Row = tuple[Any, ...]

POOL_WAIT_SECONDS = 4.0

# A connection that was closed while idle fails at once; a slower failure is a time-out.
_RETRY_WITHIN_SECONDS = 0.4


def _engine(url: URL, timeout: float, writable: bool) -> Engine:
    """Return an engine that compiles statements and opens connections, but keeps none."""
    options = {
        "isolation_level": "AUTOCOMMIT",
        "skip_autocommit_rollback": True,
        "poolclass": NullPool,
    }
    if url.drivername == "sqlite":
        connect = partial(sqlite.connect, str(url.database))
        return create_engine(url, creator=connect, paramstyle="named", **options)
    connector = mysql.Connector(url, timeout, writable)
    return create_engine(URL.create(mysql.DRIVER), creator=connector, **options)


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
        self._engine = _engine(url, timeout, writable)
        self._pool = Pool(self._engine, pool_size, pool_wait, writable)
        self._quarter = FairSemaphore(max(1, pool_size // 4))

    def prepare(self, statement: ClauseElement) -> CompiledQuery:
        compiled = statement.compile(dialect=self._engine.dialect)
        return CompiledQuery(compiled.string, dict(compiled.params or {}))

    def rows(self, statement: CompiledQuery | Executable, **values: object) -> Sequence[Row]:
        """Run one read, holding a connection for no longer than that."""
        may_retry = True
        while True:
            pooled = self._pool.acquire()
            started = time.monotonic()
            try:
                rows: Sequence[Any] = (
                    statement.run(pooled.driver, values)
                    if isinstance(statement, CompiledQuery)
                    else pooled.connection.execute(statement, values).all()
                )
            except DRIVER_ERRORS as driver_error:
                error = translate(driver_error)
                if not (error.connection_lost or error.packet_too_large):
                    self._pool.release(pooled)
                    raise error from None
                self._pool.close_idle()  # After a server restart, every idle connection is dead.
                self._pool.discard(pooled)
                if not may_retry or time.monotonic() - started > _RETRY_WITHIN_SECONDS:
                    raise error from None
                may_retry = False
            except BaseException:
                self._pool.discard(pooled)
                raise
            else:
                self._pool.release(pooled)
                return rows

    @contextmanager
    def quarter_of_pool(self) -> Iterator[None]:
        """Limit the reads in such blocks, so that a locked table cannot take every connection."""
        if not self._quarter.acquire(deadline.time_left(POOL_WAIT_SECONDS)):
            raise DatabaseError("earlier reads of this kind are still waiting")
        try:
            yield
        finally:
            self._quarter.release()

    @contextmanager
    def transaction(self) -> Iterator[Connection]:
        """Commit if the block ends normally. Otherwise roll back, by closing the connection."""
        pooled = self._pool.acquire()
        try:
            self._begin(pooled.connection)
            yield pooled.connection
            pooled.connection.exec_driver_sql("COMMIT")
        except BaseException as error:
            self._pool.discard(pooled)
            if isinstance(error, DRIVER_ERRORS):
                raise translate(error) from None
            raise
        self._pool.release(pooled)

    def close(self) -> None:
        self._pool.close()

    def _begin(self, connection: Connection) -> None:
        if self.is_sqlite:
            connection.exec_driver_sql("BEGIN IMMEDIATE")
            return
        # READ COMMITTED takes no gap locks, but cannot write to a log of statements.
        log = connection.exec_driver_sql("SELECT @@log_bin, @@binlog_format").one()
        level = "READ COMMITTED"
        if tuple(log) == (1, "STATEMENT"):
            level = "REPEATABLE READ"
            # Snapshot isolation would abort a delete on each of Drupal's saves. Locks suffice.
            if connection.exec_driver_sql("SHOW VARIABLES LIKE 'innodb_snapshot_isolation'").all():
                connection.exec_driver_sql("SET SESSION innodb_snapshot_isolation = OFF")
        connection.exec_driver_sql(f"SET TRANSACTION ISOLATION LEVEL {level}")
        connection.exec_driver_sql("START TRANSACTION")
