"""Sends a stream's newest rows again when they are edited."""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from app.live.listener import Listener
from app.live.registry import ListenerRegistry
from app.services.messages import EncodedPage, EncodedRow, MessageService
from db.flowdrop.messages import RowTooLarge, batches_by_size
from db.flowdrop.versions import Version
from schemas.flowdrop.envelopes import encode_rows

WATCHED_ROWS = 50
# For unfinished rows. All streams check at the same moments, and so share their statements.
CHECK_SECONDS = 1.0


class _Sent(NamedTuple):
    number: int
    version: Version
    is_unfinished: bool
    # Of its JSON. An edit to what is not published sends nothing.
    digest: int


class Updates:
    """Remembers the versions of the rows that one stream has sent."""

    def __init__(
        self,
        messages: MessageService,
        registry: ListenerRegistry,
        read_rows: Callable[[Sequence[int]], Sequence[EncodedRow]],
    ) -> None:
        self._versions = messages.versions
        self._newest = partial(messages.newest_versions, count=WATCHED_ROWS)
        self._registry = registry
        self._read_rows = read_rows
        self._sent: dict[int, _Sent] = {}
        self._missed: Sequence[Version] = ()

    def start(self, page: EncodedPage, cursor: int | None) -> None:
        """Note the rows that the client has already, whose edits it may have missed."""
        if cursor is not None and page.has_older:
            self._missed = self._newest(page.client, page.session.id, cursor)

    def remember(self, rows: Iterable[EncodedRow]) -> None:
        for json, number, is_unfinished, version in rows:
            if version:
                self._sent[version.id] = _Sent(number, version, is_unfinished, hash(json))
        for old in sorted(self._sent.values())[:-WATCHED_ROWS]:
            del self._sent[old.version.id]

    def seconds_until_check(self) -> float:
        if any(sent.is_unfinished for sent in self._sent.values()):
            return CHECK_SECONDS - time.monotonic() % CHECK_SECONDS
        return math.inf

    def missed(self, listener: Listener) -> Iterator[bytes]:
        missed, self._missed = self._missed, ()
        return self._events(listener, missed)

    def edited(self, listener: Listener, only_unfinished: bool) -> Iterator[bytes]:
        """Yield events for the rows that have changed since they were sent."""
        rows = sorted(s for s in self._sent.values() if s.is_unfinished or not only_unfinished)
        known = [row.version for row in rows]
        current = self._versions(listener.client, known, only_unfinished) if known else {}
        versions = [current[old.id] for old in known if old.id in current]
        if len(versions) < len(known):  # Older rows take the place of those that were deleted.
            versions = self._newest(listener.client, listener.session_id, listener.cursor or 0)
            self._sent = {
                each.id: self._sent[each.id] for each in versions if each.id in self._sent
            }
        checksums = {row_id: sent.version.checksum for row_id, sent in self._sent.items()}
        return self._events(listener, [v for v in versions if v.checksum != checksums.get(v.id)])

    def _events(self, listener: Listener, versions: Sequence[Version]) -> Iterator[bytes]:
        for ids in filter(None, batches_by_size((each.id, each.size) for each in versions)):
            before = {n: self._sent.pop(n).digest for n in ids if n in self._sent}
            try:
                rows = self._registry.deliver(listener, partial(self._read_rows, ids))
            except RowTooLarge:
                continue
            self.remember(rows)
            new = [r.json for r in rows if r.version and before.get(r.version.id) != hash(r.json)]
            if new:
                yield b"event: update\ndata: %s\n\n" % encode_rows(new)
