"""Sorts the keys of selected messages outside the database.

Drupal has no index by time, so paging its table in that order would sort the whole workflow for
each batch. The keys are sorted once instead, in a temporary SQLite file that is never linked into
a directory. It holds no message text, and memory stays flat however many there are. No single
statement touches many rows, so other requests run in between.
"""

import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing

from db.flowdrop.records import MessageKey

_COLUMNS = ", ".join(MessageKey._fields)
BY_TIME = ("time", "session_id", "number", "id")
BY_SESSION_AND_TIME = ("session_id", "time", "number", "id")
BY_SESSION_AND_NUMBER = ("session_id", "number", "id")
_BATCH = 200


class SortedMessageKeys:
    def __init__(self, order: tuple[str, ...] = BY_TIME) -> None:
        self._order = order
        self._db = sqlite3.connect("", check_same_thread=False)
        self._db.execute("PRAGMA journal_mode = OFF")
        self._db.execute(
            f"CREATE TABLE keys ({_COLUMNS}, PRIMARY KEY ({', '.join(self._order)})) WITHOUT ROWID"
        )
        self.count = 0

    def add(self, keys: Iterable[MessageKey]) -> None:
        insert = f"INSERT OR IGNORE INTO keys VALUES ({', '.join('?' * len(MessageKey._fields))})"
        self.count += self._db.executemany(insert, keys).rowcount

    def batches(
        self, descending: bool = False, page: range | None = None
    ) -> Iterator[list[MessageKey]]:
        direction = "DESC" if descending else "ASC"
        order = ", ".join(f"{name} {direction}" for name in self._order)
        bounds = (-1, 0) if page is None else (len(page), page.start)
        cursor = self._db.execute(f"SELECT * FROM keys ORDER BY {order} LIMIT ? OFFSET ?", bounds)
        while rows := cursor.fetchmany(_BATCH):
            yield list(map(MessageKey._make, rows))

    def close(self) -> None:
        self._db.close()


def sort_keys(
    batches: Iterable[Sequence[MessageKey]],
    order: tuple[str, ...],
    descending: bool = False,
    page: range | None = None,
) -> Iterator[Sequence[MessageKey]]:
    with closing(SortedMessageKeys(order)) as keys:
        for batch in batches:
            keys.add(batch)
        yield from keys.batches(descending, page)
