"""Avoids scanning a whole session on each poll, on a site without the advised index.

Drupal's own index on `session_id` is ordered by row id. So a worker remembers, for each session, a
row id and the highest sequence number at or below it, and a poll reads only the rows above that id.

The highest number is read uncommitted, so it covers a row that commits out of id order. A row that
is renumbered below the mark is found when the mark expires.
"""

import math
import random
import time
from collections import OrderedDict
from collections.abc import Sequence
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from sqlalchemy import ColumnElement, bindparam, func, literal_column, or_, select

from db.connection.semaphore import FairSemaphore
from db.layout.resolve import Layout
from db.layout.store import Store
from db.layout.tables import ZERO, AnySelect, TableFields, json_row

# A session's newest rows are always read, since they are the ones that change.
TAIL_ROWS = 128
MAX_TAIL_ROWS = 512
# Randomised, so that sessions are not all scanned at once.
LIFETIME_SECONDS = (105, 112)
MAX_MARKS = 50_000


class Tail(NamedTuple):
    """The rows above a mark."""

    rows: int = 0
    highest: int | None = None


class Watermark(NamedTuple):
    session_id: int
    # 0 for a short session, which is read whole.
    settled_id: int = 0
    highest: int | None = None
    expires: float = math.inf

    def fits(self, tail: Tail) -> bool:
        """An empty tail means that rows were deleted. A long one calls for a higher mark."""
        return tail.rows <= MAX_TAIL_ROWS and (tail.rows > 0 or not self.settled_id)

    def newest(self, tail: Tail) -> int | None:
        return max((n for n in (self.highest, tail.highest) if n is not None), default=None)


class Watermarks:
    def __init__(self) -> None:
        self._marks: OrderedDict[str, Watermark] = OrderedDict()
        self._scans: WeakValueDictionary[str, FairSemaphore] = WeakValueDictionary()

    def get(self, session_uuid: str) -> Watermark | None:
        mark = self._marks.get(session_uuid.lower())
        return mark if mark and time.monotonic() < mark.expires else None

    def renew(self, store: Store, session_id: int, session_uuid: str) -> tuple[Watermark, Tail]:
        """Return a mark that fits the session now, with its tail. One caller scans at a time."""
        key = session_uuid.lower()
        with self._scans.setdefault(key, FairSemaphore(1)):
            mark = self.get(key)
            start = Watermark(session_id)
            if mark and mark.session_id == session_id:
                tail = _read_tail(store, mark)
                if mark.fits(tail):
                    return mark, tail
                start = mark if tail.rows else start
            mark = self._marks[key] = _advance(store, start)
            self._marks.move_to_end(key)
            if len(self._marks) > MAX_MARKS:
                self._marks.popitem(last=False)
        return mark, _read_tail(store, mark)


def select_tail(layout: Layout) -> AnySelect:
    """Select a `Tail`. The statement takes a mark's `session_id` and `settled_id`."""
    message = TableFields(layout.message, "t")
    statement = json_row("tail", func.count(), _highest(message)).where(
        message["session_id"] == bindparam("session_id", None),
        message["id"] > bindparam("settled_id", None),
    )
    return message.using(layout.session_index, statement)


def read_tails(store: Store, marks: Sequence[Watermark]) -> dict[int, Tail]:
    """Return the tails that have rows, by session, in one statement."""
    message = TableFields(store.layout.message, "t")
    session, row_id = message["session_id"], message["id"]
    # Constant ranges, which the server reads straight from the index.
    ranges = (
        (session == literal_column(str(m.session_id)))
        & (row_id > literal_column(str(m.settled_id)))
        for m in marks
    )
    statement = select(session, func.count(), _highest(message)).where(or_(*ranges))
    rows = store.rows(message.using(store.layout.session_index, statement.group_by(session)))
    return {session_id: Tail(*tail) for session_id, *tail in rows}


def _read_tail(store: Store, mark: Watermark) -> Tail:
    return read_tails(store, [mark]).get(mark.session_id, Tail())


def _advance(store: Store, start: Watermark) -> Watermark:
    """Move a mark up to just below the session's newest rows."""
    expires = min(start.expires, time.monotonic() + random.uniform(*LIFETIME_SECONDS))
    message = TableFields(store.layout.message, "t")
    row_id = message["id"]

    def above_start(statement: AnySelect) -> AnySelect:
        statement = statement.where(
            message["session_id"] == start.session_id, row_id > start.settled_id
        )
        return message.using(store.layout.session_index, statement)

    found = store.rows(
        above_start(select(row_id)).order_by(row_id.desc()).offset(TAIL_ROWS).limit(1)
    )
    if not found:
        return start
    settled_id = found[0][0]
    scan = above_start(select(_highest(message))).where(row_id <= settled_id)
    highest = store.database.uncommitted_rows(scan)[0][0]
    return Watermark(start.session_id, settled_id, start.newest(Tail(1, highest)), expires)


def _highest(message: TableFields) -> ColumnElement[Any]:
    return func.max(func.coalesce(message["sequence_number"], ZERO))
