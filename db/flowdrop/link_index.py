"""An index of the links in FlowDrop's tables, in a temporary SQLite file.

Drupal has no index on a link that is stored as text, so each look-up would scan a whole table.
Each table is scanned once instead. The index only says where to look: the database decides.
"""

import json
import sqlite3
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence

from sqlalchemy import select

from db.flowdrop.links import Link, Tables, usable_links
from db.layout.store import Store
from db.layout.tables import TableFields

_SCANNED_AT_ONCE = 5000
# The newest rows of a table may still change, or be joined by one that was not yet committed.
RECENT_ROWS = 1000
_NO_LINK = (None, b"", b"0")
_MAX_UNREADABLE = 100


class LinkIndex:
    def __init__(self, store: Store, tables: Tables, check_cancelled: Callable[[], None]) -> None:
        self.links = usable_links(tables)
        # By kind: the row id above which the index may be incomplete.
        self.recent: dict[str, int] = {}
        # By kind: the first rows that have a link that cannot be read, and no other.
        self.unreadable: defaultdict[str, set[int]] = defaultdict(set)
        self._db = sqlite3.connect("")
        self._db.executescript(
            "PRAGMA journal_mode = OFF;"
            " CREATE TABLE links (link, target, id, PRIMARY KEY (link, target, id)) WITHOUT ROWID;"
            " CREATE TABLE excluded (kind, id, PRIMARY KEY (kind, id)) WITHOUT ROWID"
        )
        for kind in dict.fromkeys(link.kind for link in self.links):
            self._scan(store, kind, TableFields(tables[kind], "t"), check_cancelled)

    def find(self, link: Link, targets: Sequence[int]) -> list[int]:
        """Return the rows that referred to these targets, without the recent ones."""
        return self._ids(
            "SELECT id FROM links WHERE link = ? AND target IN (SELECT value FROM json_each(?))"
            " AND id <= ?",
            *(self.links.index(link), json.dumps(targets), self.recent[link.kind]),
        )

    def targets(self, link: Link, size: int) -> Iterator[list[int]]:
        """Yield every id that the link refers to, in lists of this size."""
        query = "SELECT DISTINCT target FROM links WHERE link = ? AND target > ? ORDER BY 1 LIMIT ?"
        after = 0
        while ids := self._ids(query, self.links.index(link), after, size):
            yield ids
            after = ids[-1]

    def exclude(self, kind: str, ids: Iterable[int]) -> None:
        insert = "INSERT OR IGNORE INTO excluded SELECT ?, value FROM json_each(?)"
        self._db.execute(insert, (kind, json.dumps(list(ids))))

    def without_excluded(self, kind: str, ids: Iterable[int]) -> set[int]:
        query = (
            "SELECT value FROM json_each(?)"
            " WHERE NOT EXISTS (SELECT 1 FROM excluded e WHERE e.kind = ? AND e.id = value)"
        )
        return set(self._ids(query, json.dumps(list(ids)), kind))

    def close(self) -> None:
        self._db.close()

    def _ids(self, query: str, *values: object) -> list[int]:
        return [row[0] for row in self._db.execute(query, values)]

    def _scan(
        self, store: Store, kind: str, table: TableFields, check_cancelled: Callable[[], None]
    ) -> None:
        links = [link for link in self.links if link.kind == kind]
        values = (table.raw(link.field) for link in links)
        statement = select(table["id"], table.raw("scope"), *values).order_by(table["id"])
        after = -1
        while rows := store.rows(statement.where(table["id"] > after).limit(_SCANNED_AT_ONCE)):
            check_cancelled()
            entries = [entry for row in rows for entry in self._entries(links, *row)]
            self._db.executemany("INSERT INTO links VALUES (?, ?, ?)", entries)
            after = rows[-1][0]
        self.recent[kind] = after - RECENT_ROWS

    def _entries(
        self, links: Sequence[Link], row_id: int, scope: bytes | None, *values: bytes | None
    ) -> list[tuple[int, int, int]]:
        """Return a row's entries for the index, and note it if its links cannot be read."""
        entries, has_unreadable = [], False
        for link, value in zip(links, values, strict=True):
            if value in _NO_LINK or (link.is_scoped and scope != link.target.encode()):
                continue
            target = link.parse(value)
            if target is None:
                has_unreadable = True
            elif (link.target, target) != (link.kind, row_id):  # Most runs are their own root.
                entries.append((self.links.index(link), target, row_id))
        unreadable = self.unreadable[links[0].kind]
        if has_unreadable and not entries and len(unreadable) < _MAX_UNREADABLE:
            unreadable.add(row_id)
        return entries
