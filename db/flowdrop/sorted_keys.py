"""Sorts the keys of selected messages outside the database.

Drupal has no index by time, so paging its table in that order would sort the whole workflow for
each batch. The keys are sorted once instead, in a temporary SQLite file that is never linked into
a directory. It holds no message text, and memory stays flat however many there are.
"""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing

Row = tuple[int, ...]


def sort_on_disk(keys: Iterable[Row], width: int, descending: bool = False) -> Iterator[Row]:
    """Yield the keys in order. Each is a tuple of `width` numbers."""
    columns = [f"c{n}" for n in range(width)]
    names, marks = ", ".join(columns), ", ".join("?" * width)
    order = ", ".join(f"{name} {'DESC' if descending else 'ASC'}" for name in columns)
    with closing(sqlite3.connect("", check_same_thread=False)) as db:
        db.execute("PRAGMA journal_mode = OFF")
        # The primary key sorts the rows as they arrive, so no single step holds up the worker.
        db.execute(f"CREATE TABLE keys ({names}, PRIMARY KEY ({names})) WITHOUT ROWID")
        db.executemany(f"INSERT OR IGNORE INTO keys VALUES ({marks})", keys)
        yield from db.execute(f"SELECT * FROM keys ORDER BY {order}")
