"""Sends a stream's newest rows again when they are edited."""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from app.live.listener import Listener
from app.live.registry import ListenerRegistry
from app.messages.reader import EncodedPage, EncodedRow, MessageReader
from db.flowdrop.messages import RowTooLarge, batches_by_size
from db.flowdrop.versions import MAX_OLDER_ROWS, Version
from schemas.flowdrop.envelopes import encode_rows

WATCHED_ROWS = 50
# How often unfinished rows are checked. Sessions are spread over a few moments in that interval,
# so that streams share statements but do not all wake at once.
CHECK_SECONDS, _MOMENTS = 1.0, 7


class _Sent(NamedTuple):
    number: int
    version: Version
    is_unfinished: bool
    # A hash of the published JSON, so that an edit to a hidden field sends nothing.
    digest: int


class Updates:
    """Remembers the versions of the rows that one stream has sent."""

    def __init__(
        self,
        reader: MessageReader,
        registry: ListenerRegistry,
        read_rows: Callable[[Sequence[int]], Sequence[EncodedRow]],
    ) -> None:
        self._versions = reader.versions
        self._newest = partial(reader.newest_versions, count=WATCHED_ROWS)
        self._registry = registry
        self._read_rows = read_rows
        self._sent: dict[int, _Sent] = {}
        self._unfinished: list[Version] = []
        self._missed: Sequence[Version] = ()

    def start(self, page: EncodedPage, cursor: int | None) -> None:
        """Note the rows that the client has already, whose edits it may have missed."""
        if cursor is not None and page.has_older:
            self._missed = self._newest(page.client, page.session.id, cursor)

    def remember(self, rows: Iterable[EncodedRow]) -> None:
        """Note rows as they were sent. Only the newest and the unfinished ones stay watched."""
        for row in rows:
            if version := row.version:
                self._sent[version.id] = _Sent(
                    row.number, version, row.is_unfinished, hash(row.json)
                )
        in_order = sorted(self._sent.values())
        older = [sent for sent in in_order[:-WATCHED_ROWS] if sent.is_unfinished]
        watched = older[-MAX_OLDER_ROWS:] + in_order[-WATCHED_ROWS:]
        self._sent = {sent.version.id: sent for sent in watched}
        self._unfinished = [sent.version for sent in watched if sent.is_unfinished]

    def seconds_until_check(self, listener: Listener) -> float:
        moment = CHECK_SECONDS * (listener.session_id % _MOMENTS) / _MOMENTS
        return (moment - time.monotonic()) % CHECK_SECONDS if self._unfinished else math.inf

    def missed(self, listener: Listener) -> Iterator[bytes]:
        missed, self._missed = self._missed, ()
        return self._events(listener, missed)

    def edited(self, listener: Listener, only_unfinished: bool) -> Iterator[bytes]:
        """Yield events for the rows that have changed since they were sent."""
        known = self._unfinished if only_unfinished else [s.version for s in self._sent.values()]
        current = self._versions(listener.client, known, only_unfinished) if known else {}
        if all(old.id in current for old in known):
            changed = [current[old.id] for old in known if current[old.id].checksum != old.checksum]
            return self._events(listener, changed)
        # Older rows take the place of those that were deleted.
        newest = self._newest(listener.client, listener.session_id, listener.cursor or 0)
        self._sent = {each.id: self._sent[each.id] for each in newest if each.id in self._sent}
        self.remember(())
        unchanged = {sent.version for sent in self._sent.values()}
        return self._events(listener, [each for each in newest if each not in unchanged])

    def _events(self, listener: Listener, versions: Sequence[Version]) -> Iterator[bytes]:
        for ids in batches_by_size((each.id, each.size) for each in versions):
            before = {n: self._sent.pop(n).digest for n in ids if n in self._sent}
            try:
                rows = self._registry.deliver(listener, partial(self._read_rows, ids))
            except RowTooLarge:
                rows = ()
            self.remember(rows)
            new = [r.json for r in rows if r.version and before.get(r.version.id) != hash(r.json)]
            if new:
                yield b"event: update\ndata: %s\n\n" % encode_rows(new)
