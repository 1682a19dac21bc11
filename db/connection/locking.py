"""Transactions that give way to Drupal's.

InnoDB ends a deadlock by rolling back the smaller transaction, which would be Drupal's. So ours
never wait in the server for a lock. They ask with NOWAIT, try again briefly, and otherwise roll
back and start over.
"""

import random
import time
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from sqlalchemy import Connection, Executable, Select
from sqlalchemy.exc import DBAPIError

from db.connection.database import Database
from db.connection.errors import DatabaseError, translate

T = TypeVar("T")

GIVE_UP_SECONDS = 60
# How long a transaction keeps its locks while it asks for another.
_HOLD_SECONDS = 0.1
_ASK_AGAIN_SECONDS = 0.005
_MAX_PAUSE_SECONDS = 1.0


class YieldingTransaction:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        dialect: Any = connection.dialect
        self.is_sqlite = dialect.name == "sqlite"
        self._has_nowait = self.is_sqlite or dialect.server_version_info >= (8,)
        self._waited_seconds = 0.0
        if not self.is_sqlite and dialect.is_mariadb:  # MySQL refuses a time-out below 1 s.
            connection.exec_driver_sql("SET SESSION innodb_lock_wait_timeout = 0")
        connection.exec_driver_sql("SAVEPOINT alive")

    def read(self, statement: Executable) -> Sequence[Any]:
        return list(self._run(statement))

    def lock(self, statement: Select[*tuple[Any, ...]]) -> Sequence[Any]:
        """Lock the selected rows, and return them."""
        return list(self._run(statement.with_for_update(nowait=self._has_nowait)))

    def lock_shared(self, statement: Select[*tuple[Any, ...]]) -> Sequence[Any]:
        """Keep the selected rows from changing, and return them. It needs no grant but SELECT.

        Unlike `read`, it does not pass over a row that Drupal has yet to commit.
        """
        return list(self._run(statement.with_for_update(read=True, nowait=self._has_nowait)))

    def change(self, statement: Executable) -> int:
        """Change rows, which `lock` must have locked if they exist. Returns how many."""
        return int(self._run(statement).rowcount)

    def _run(self, statement: Executable) -> Any:
        while True:
            try:
                return self._connection.execute(statement)
            except DBAPIError as error:
                if not (
                    translate(error).locked
                    and self._waited_seconds < _HOLD_SECONDS
                    and self._is_alive()
                ):
                    raise
            time.sleep(_ASK_AGAIN_SECONDS)
            self._waited_seconds += _ASK_AGAIN_SECONDS

    def _is_alive(self) -> bool:
        """Return whether the transaction is still open.

        A refused lock may have rolled back the whole transaction, and its savepoint with it.
        """
        try:
            self._connection.exec_driver_sql("RELEASE SAVEPOINT alive")
        except DBAPIError:
            return False
        self._connection.exec_driver_sql("SAVEPOINT alive")
        return True


def retry_on_lock(database: Database, work: Callable[[YieldingTransaction], T]) -> T:
    """Run `work` in one transaction, and retry on a lock conflict for up to GIVE_UP_SECONDS."""
    deadline = time.monotonic() + GIVE_UP_SECONDS
    pause = 0.05
    while True:
        try:
            with database.transaction() as connection:
                return work(YieldingTransaction(connection))
        except DatabaseError as error:
            if not error.locked or time.monotonic() > deadline:
                raise
        time.sleep(random.uniform(pause / 2, pause))
        pause = min(2 * pause, _MAX_PAUSE_SECONDS)
