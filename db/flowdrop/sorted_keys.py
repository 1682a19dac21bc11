"""The keys of selected messages, in order.

Drupal has no index by time, so paging its table in that order would sort the whole workflow for
each batch. The keys are sorted once instead, in a temporary SQLite file that is never linked into
a directory. It holds no message text, and memory stays flat however many there are.
"""

import sqlite3
from collections.abc import Iterable, Iterator

from db.connection.database import Row

_TABLES = """
PRAGMA journal_mode = OFF;
CREATE TABLE chats (session INTEGER PRIMARY KEY, uuid, chat_type, memory_type, lead_email);
CREATE TABLE keys (session, id, time, number, is_reply, PRIMARY KEY (time, session, number, id))
    WITHOUT ROWID;
CREATE TABLE rated (id INTEGER PRIMARY KEY);
"""
_BATCH = 200


class SortedMessageKeys:
    def __init__(self) -> None:
        self._db = sqlite3.connect("")
        self._db.executescript(_TABLES)
        self.count = 0

    def add_chats(self, chats: Iterable[Row]) -> None:
        self._db.executemany("INSERT INTO chats VALUES (?, ?, ?, ?, ?)", chats)

    def add_keys(self, keys: Iterable[Row]) -> None:
        self.count += self._db.executemany("INSERT INTO keys VALUES (?, ?, ?, ?, ?)", keys).rowcount

    def replies(self) -> Iterator[list[int]]:
        for rows in self._batches("SELECT id FROM keys WHERE is_reply"):
            yield [row[0] for row in rows]

    def keep_with_previous(self, ids: Iterable[int]) -> None:
        """Drops all but these rows, and the one before each in its own session."""
        self._db.executemany("INSERT OR IGNORE INTO rated VALUES (?)", zip(ids))
        self.count -= self._db.execute(
            """DELETE FROM keys WHERE id NOT IN rated AND id NOT IN (
                SELECT id FROM (
                    SELECT id, lead(id) OVER (PARTITION BY session ORDER BY time, number, id) next
                    FROM keys
                ) WHERE next IN rated
            )"""
        ).rowcount

    def batches(
        self, descending: bool = False, skip: int = 0, limit: int = -1
    ) -> Iterator[list[Row]]:
        """Rows of (row id, session id, and what `add_chats` was given for that session)."""
        order = "time {0}, keys.session {0}, number {0}, id {0}".format("DESC" * descending)
        # CROSS JOIN keeps `keys` as the outer table, whose own order is the one asked for.
        joined = "SELECT id, chats.* FROM keys CROSS JOIN chats ON chats.session = keys.session"
        return self._batches(f"{joined} ORDER BY {order} LIMIT ? OFFSET ?", limit, skip)

    def close(self) -> None:
        self._db.close()

    def _batches(self, statement: str, *values: int) -> Iterator[list[Row]]:
        cursor = self._db.execute(statement, values)
        while rows := cursor.fetchmany(_BATCH):
            yield rows
