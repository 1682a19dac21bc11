"""Finds a session's newest sequence number without a scan, where the advised index is missing.

The scan would take 117 ms a poll for 100,000 rows. Drupal's own index on `session_id`
is ordered by row id. So a worker keeps a mark for each session: a row id, and the highest sequence
number at or below it. A poll reads only the tail, which is the rows above that id.

The highest number is read uncommitted, so it covers a row that commits out of id order. A row that
is renumbered or inserted below the mark is found when the mark expires.
"""

import math
import random
import time
from collections import OrderedDict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import orjson
from sqlalchemy import ColumnElement, bindparam, func, or_, select

from db.connection.deadline import time_left
from db.connection.errors import DatabaseError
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
# A scan goes in steps. Once a poll's time for it is up, the next poll goes on.
SCAN_ROWS, SCAN_SECONDS = 20_000, 2.0
# While such a scan is under way, the expired mark serves for up to this long.
_GRACE_SECONDS = 60

_STILL_SCANNING = "a long session is still being scanned, for want of the advised index"


class _Mark(NamedTuple):
    session_id: int
    # 0 for a short session, which is read whole.
    settled_id: int = 0
    highest: int | None = None
    expires: float = math.inf


@dataclass(slots=True)
class _Entry:
    mark: _Mark | None = None
    unfinished: _Mark | None = None
    scanning: FairSemaphore = field(default_factory=lambda: FairSemaphore(1))


# By session UUID, the least recently renewed first. They go with the store, if the layout changes.
_entries: WeakKeyDictionary[Store, OrderedDict[str, _Entry]] = WeakKeyDictionary()


class Tails:
    """One statement's reading of some sessions' tails: `select_tails(layout, size)`."""

    def __init__(self, marks: Sequence[_Mark]) -> None:
        self._marks = marks
        # A power of two, so that few statements are compiled.
        self.size = len(marks) and 1 << (len(marks) - 1).bit_length()
        self._max_rows = len(marks) * MAX_TAIL_ROWS + 1
        self.parameters = {"tail_rows": self._max_rows}
        for n in range(self.size):
            self.parameters[f"tail_{n}"], self.parameters[f"above_{n}"] = marks[n % len(marks)][:2]

    @classmethod
    def of(cls, store: Store, session_uuids: Iterable[str]) -> "Tails":
        """Cover those of the sessions that have a mark."""
        entries = _entries_of(store)
        marks = (_valid(entries[uuid].mark) for uuid in session_uuids if uuid in entries)
        return cls(list(filter(None, marks)))

    def newest(self, rows: Iterable[Sequence[Any]]) -> dict[int, int | None]:
        """Return the newest number of each session whose mark still fits, or None if it is empty.

        `rows` are the statement's, without their tag. An empty tail means that rows were deleted,
        and a long one calls for a higher mark.
        """
        tails = {session_id: (count, highest) for session_id, count, highest in rows}
        if sum(count for count, _ in tails.values()) >= self._max_rows:
            return {}
        found = {}
        for mark in self._marks:
            count, highest = tails.get(mark.session_id, (0, None))
            if count <= MAX_TAIL_ROWS and (count or not mark.settled_id):
                found[mark.session_id] = _higher(mark.highest, highest)
        return found

    def read(self, store: Store) -> dict[int, int | None]:
        rows = store.run(select_tails, self.size, **self.parameters) if self.size else ()
        return self.newest(orjson.loads(row)[1:] for (row,) in rows)


def select_tails(layout: Layout, size: int) -> AnySelect:
    """Select each tail's session, length and highest number. It takes `Tails.parameters`."""
    message = TableFields(layout.message, "t")
    session = message["session_id"]
    # Constant ranges, which the server reads straight from the index.
    ranges = (
        (session == bindparam(f"tail_{n}", None)) & (message["id"] > bindparam(f"above_{n}", None))
        for n in range(size)
    )
    tails = select(session.label("session"), _number(message)).where(or_(*ranges))
    # The limit keeps a session that has suddenly grown from slowing the others' statement.
    limited = tails.limit(bindparam("tail_rows", 1))
    rows = message.using(layout.session_index, limited).subquery("tails").c
    return json_row("tail", rows.session, func.count(), func.max(rows.number)).group_by(
        rows.session
    )


def read_newest(store: Store, session_uuids: Mapping[int, str]) -> dict[int, int | None]:
    """Return the newest numbers that one statement can tell. The others need `find_newest`."""
    entries = _entries_of(store)
    marks = (
        _valid(entries[uuid.lower()].mark) if uuid.lower() in entries else _Mark(session_id)
        for session_id, uuid in session_uuids.items()
    )
    return Tails(list(filter(None, marks))).read(store)


def find_newest(store: Store, session_id: int, session_uuid: str) -> int | None:
    """Return the session's newest number, and make a mark that fits. One caller scans at a time."""
    entries = _entries_of(store)
    entry = entries[session_uuid.lower()] = entries.pop(session_uuid.lower(), _Entry())
    if len(entries) > MAX_MARKS:
        entries.popitem(last=False)
    if not entry.scanning.acquire(time_left(SCAN_SECONDS * 2)):
        raise DatabaseError(_STILL_SCANNING)
    try:
        return _renew(store, entry, session_id)
    finally:
        entry.scanning.release()


def settled_below(store: Store, session_id: int, session_uuid: str, number: int) -> int | None:
    """Return a row id at or below which the session has no sequence number above `number`."""
    entry = _entries_of(store).get(session_uuid.lower())
    mark = _valid(entry.mark if entry else None, session_id)
    return mark.settled_id if mark and mark.highest is not None and mark.highest <= number else None


def _entries_of(store: Store) -> OrderedDict[str, _Entry]:
    return _entries.setdefault(store, OrderedDict())


def _renew(store: Store, entry: _Entry, session_id: int) -> int | None:
    def read_with(mark: _Mark | None) -> dict[int, int | None]:
        return Tails([mark]).read(store) if mark else {}

    ends_at = time.monotonic() + SCAN_SECONDS
    found = {} if entry.unfinished else read_with(_valid(entry.mark, session_id))
    while not found:
        start = _valid(entry.unfinished, session_id) or _valid(entry.mark, session_id)
        mark, is_done = _advance(store, start or _Mark(session_id))
        entry.mark, entry.unfinished = (mark, None) if is_done else (entry.mark, mark)
        is_late = time.monotonic() > ends_at
        if is_done or is_late:
            found = read_with(_valid(entry.mark, session_id, _GRACE_SECONDS))
        if is_late and not found:
            raise DatabaseError(_STILL_SCANNING)
    return found[session_id]


def _advance(store: Store, start: _Mark) -> tuple[_Mark, bool]:
    """Move a mark a step towards the session's newest rows, and say whether it has reached them."""
    # From the first step, or the mark of a growing session would never expire.
    expires = min(start.expires, time.monotonic() + random.uniform(*LIFETIME_SECONDS))
    message = TableFields(store.layout.message, "t")
    row_id = message["id"].label("id")

    def in_session(*columns: ColumnElement[Any]) -> AnySelect:
        statement = select(*columns).where(message["session_id"] == start.session_id)
        return message.using(store.layout.session_index, statement)

    edge = store.rows(in_session(row_id).order_by(row_id.desc()).offset(TAIL_ROWS).limit(1))
    target = edge[0][0] if edge else 0
    if target <= start.settled_id:  # The session is short, or has lost rows.
        is_done = target == start.settled_id
        return (start if is_done else _Mark(start.session_id)), is_done
    step = in_session(row_id, _number(message)).where(row_id > start.settled_id, row_id <= target)
    rows = step.order_by(row_id).limit(SCAN_ROWS).subquery().c
    scan = select(func.max(rows.id), func.max(rows.number))
    reached, highest = store.database.uncommitted_rows(scan)[0]
    mark = _Mark(start.session_id, reached or target, _higher(start.highest, highest), expires)
    return mark, mark.settled_id == target


def _valid(mark: _Mark | None, session_id: int | None = None, grace: float = 0) -> _Mark | None:
    is_valid = mark and time.monotonic() < mark.expires + grace
    return mark if mark and is_valid and session_id in (None, mark.session_id) else None


def _higher(first: int | None, second: int | None) -> int | None:
    return second if first is None else first if second is None else max(first, second)


def _number(message: TableFields) -> ColumnElement[Any]:
    return func.coalesce(message["sequence_number"], ZERO).label("number")
