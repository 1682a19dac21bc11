"""Reads sessions one after another, and yields the messages, turns or sessions that match."""

import math
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import chain, groupby
from typing import NamedTuple, TypeVar

from more_itertools import constrained_batches

from app.fairness import heavy_work
from app.history.keys import Chunk, KeyReader
from app.history.rows import ASSISTANT, QUESTION, Key
from app.history.search import holds_words, unmark_mismatches
from app.history.selection import Selection
from app.history.turns import Turn
from db.flowdrop.keys import MATCHES, Extent, sessions_with_matches
from db.flowdrop.records import StoredSession
from schemas.common.stored import text

T = TypeVar("T")

# A place in a scan that goes backwards: a session's time and row id and, if it is inside that
# session, a message's sequence number and row id. The scan goes on with what sorts below it.
Cursor = tuple[int, ...]

# A search looks at its deadline after loading about this many bytes.
SEARCHED_BYTES = 256 * 1024
_BYTES_PER_ROW = 2048


class _Item(NamedTuple):
    """A turn or a message. An item without keys only marks how far the scan has come."""

    session: StoredSession
    # The end of its cursor, which is empty once the session is done.
    place: tuple[int, ...]
    keys: list[Key]
    turn: Turn | None = None


class Scan:
    """One pass over some sessions. It holds the keys of a few thousand rows, or of one turn."""

    def __init__(self, selection: Selection, sessions: Iterable[StoredSession]) -> None:
        self._selection = selection
        self._sessions = sessions
        self._turn_tests = selection.filter.tests("turn")
        self._backwards = False
        self._below: Cursor = ()
        self._until: Cursor = ()
        self._deadline = math.inf
        self._skipped_id = 0
        # Where to go on, if the time ran out.
        self.stopped_at: Cursor = ()

    @classmethod
    def backwards(
        cls,
        selection: Selection,
        sessions: Iterable[StoredSession],
        below: Cursor = (),
        until: Cursor = (),
        seconds: float = math.inf,
    ) -> "Scan":
        """Return a scan of sessions that come newest first, which reads each from its end."""
        scan = cls(selection, sessions)
        scan._backwards, scan._below, scan._until = True, below, until
        scan._deadline = time.monotonic() + seconds
        return scan

    def turns(self, reads_ahead: bool = False) -> Iterator[Turn]:
        """Yield the turns that meet the conditions on turns. `Turn.matches` tells of the others.

        Without such conditions, the rows before a session's first question come too.
        """
        return (item.turn for item in self._items(True, reads_ahead) if item.turn)

    def messages(self) -> Iterator[Key]:
        """Yield the keys of the matching messages."""
        return chain.from_iterable(keys for _, keys in self._matches())

    def sessions(self) -> Iterator[tuple[StoredSession, Key | None]]:
        """Yield each matching session with a matching message, unless it matches without one."""
        if not self._selection.filter.tests("period", "message", "turn"):
            ends = (_Item(session, (), []) for session in self._sessions)
            yield from ((item.session, None) for item in self._in_range(ends))
            return
        for item, keys in self._matches():
            if keys or (not item.place and self._title_matches(item.session)):
                self._skipped_id = item.session.id
                yield item.session, max(keys, key=is_dialogue, default=None)

    def matched_by_title(self) -> set[int]:
        """Return the row ids of those sessions that match by their title alone."""
        titled = filter(self._title_matches, self._sessions)
        return {session.id for session, key in Scan(self._selection, titled).sessions() if not key}

    def _matches(self) -> Iterator[tuple[_Item, list[Key]]]:
        for item in self._items(by_turn=bool(self._turn_tests)):
            keys = item.turn.matching_keys() if item.turn else item.keys
            yield item, [key for key in keys if key.flags & MATCHES]

    def _title_matches(self, session: StoredSession) -> bool:
        """Return whether the session's name has the words. It never meets a role or an outcome."""
        selection, filters = self._selection, self._selection.filter
        if not filters.words or filters.roles or filters.tests("turn"):
            return False
        if not holds_words(text(session.name) or "", filters.words):
            return False
        in_period = selection.criteria._replace(filter=replace(filters, words=()))
        return bool(sessions_with_matches(selection.store, [session.id], in_period))

    def _items(self, by_turn: bool, reads_ahead: bool = False) -> Iterator[_Item]:
        reader = KeyReader(self._selection, not by_turn, self._backwards)
        chunks = reader.chunks(self._sessions, self._needs)
        split = _TurnSplitter(self._backwards, self._below).split if by_turn else _one_by_one

        def items_of(chunk: Chunk) -> Iterator[_Item]:
            keys, items = reader.keys(chunk), list[_Item]()
            with heavy_work():
                for session in chunk.sessions:
                    own = keys.get(session.id, [])
                    if self._below[:2] == (session.changed, session.id):
                        own = [key for key in own if (key.number, key.id) < self._below[2:]]
                    items += map(self._test_turn, split(session, own, chunk.place))
            return self._check_words(items)

        chunks = _read_ahead(chunks) if reads_ahead else chunks
        return self._in_range(chain.from_iterable(map(items_of, chunks)))

    def _needs(self, session: StoredSession, extent: Extent) -> bool:
        is_read = self._below and (session.changed or 0, session.id, *extent[:2]) >= self._below
        return not is_read and session.id != self._skipped_id

    def _test_turn(self, item: _Item) -> _Item:
        """Return the item or, if it is a turn that the filter leaves out, only its place."""
        tests = self._turn_tests
        if (
            item.turn
            and tests
            and not (item.turn.outcome and all(t(item.turn, v) for t, v in tests))
        ):
            return _Item(item.session, item.place, [])
        return item

    def _check_words(self, items: list[_Item]) -> Iterator[_Item]:
        """Yield the items, once Python has checked the messages that SQL could not rule out."""
        selection = self._selection
        if not selection.filter.words:
            yield from items
            return

        def candidates(item: _Item) -> list[Key]:
            is_skipped = item.session.id == self._skipped_id
            return [key for key in item.keys if key.flags & MATCHES and not is_skipped]

        def cost(item: _Item) -> int:
            return sum(key.size + _BYTES_PER_ROW for key in candidates(item))

        # Ask Drupal about one session at a time, so that the deadline is seen in between.
        one_by_one = selection.actor.confirms_each_session
        for _, run in groupby(items, lambda item: one_by_one and item.session.id):
            for group in constrained_batches(run, SEARCHED_BYTES, get_len=cost, strict=False):
                unmark_mismatches(selection, [key for item in group for key in candidates(item)])
                yield from group

    def _in_range(self, items: Iterable[_Item]) -> Iterator[_Item]:
        """Yield the items between the two cursors, until the time is up."""
        reached: Cursor = ()
        for item in items:
            session = item.session.changed or 0, item.session.id
            cursor = session + item.place
            if item.session.id == self._skipped_id or (self._below and cursor >= self._below):
                continue
            if cursor < self._until:
                return
            # Always make progress, and never stop just before the mark that ends a session.
            may_stop = reached and cursor != reached[:2]
            if may_stop and self._deadline < math.inf and self._selection.is_late(self._deadline):
                self.stopped_at = reached
                return
            yield item
            reached = session if item.session.id == self._skipped_id else cursor


def is_dialogue(key: Key) -> bool:
    return bool(key.flags & (QUESTION | ASSISTANT))


def _one_by_one(session: StoredSession, keys: list[Key], place: tuple[int, ...]) -> Iterator[_Item]:
    yield from (_Item(session, (key.number, key.id), [key]) for key in keys)
    yield _Item(session, place, [])


class _TurnSplitter:
    """Splits keys into turns, and keeps an incomplete turn for the next chunk."""

    def __init__(self, backwards: bool, below: Cursor) -> None:
        self._backwards = backwards
        self._pending: list[Key] = []
        # Going backwards, the session whose last turn has been read.
        self._begun_id = below[1] if below else 0

    def split(
        self, session: StoredSession, keys: list[Key], place: tuple[int, ...]
    ) -> Iterator[_Item]:
        for key in keys:
            if key.flags & QUESTION and self._pending and not self._backwards:
                yield self._take(session, is_last=False)
            self._pending.append(key)
            if key.flags & QUESTION and self._backwards:
                yield self._take(session, is_last=session.id != self._begun_id)
                self._begun_id = session.id
        if not place:
            if self._pending:
                yield self._take(session, is_last=True)
            yield _Item(session, (), [])

    def _take(self, session: StoredSession, is_last: bool) -> _Item:
        keys = self._pending[::-1] if self._backwards else self._pending
        self._pending = []
        return _Item(session, (keys[0].number, keys[0].id), keys, Turn(session, keys, is_last))


def _read_ahead(items: Iterator[T]) -> Iterator[T]:
    """Read the next item while the caller works on this one, so that the server is kept busy."""
    with ThreadPoolExecutor(1) as reader:
        item = next(items, None)
        while item is not None:
            coming = reader.submit(next, items, None)
            time.sleep(1e-6)  # Lets the reader send its statement.
            yield item
            item = coming.result()
