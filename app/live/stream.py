"""Server-sent events, each of which is one poll's answer, or holds edited rows."""

import random
import time
from collections.abc import Callable, Iterator
from wsgiref.types import WSGIEnvironment

from flask import Response

from app.http.error_handlers import to_problem
from app.http.middleware import ROUTE
from app.http.streaming import streamed
from app.live.listener import Listener
from app.live.registry import ListenerRegistry
from app.live.updates import Updates
from app.messages.reader import EncodedPage
from app.observability.logs import REQUEST_ID
from db.flowdrop.messages import RowTooLarge
from db.flowdrop.pages import PageOverflow, PageRequest

EVENT_ROWS = 50
EVENT_BYTES = 2**20
HEARTBEAT_SECONDS = 15
# Randomised, like the retry, so that clients do not come back all at once.
LIFETIME_SECONDS = (300, 600)

_CONTENT_TYPE = "text/event-stream"
_HEARTBEAT = b":\n\n"

Poll = Callable[[PageRequest, int], EncodedPage]


def open_stream(
    registry: ListenerRegistry,
    environ: WSGIEnvironment,
    confirm: Callable[[], float],
    poll: Poll,
    cursor: int | None,
    updates: Updates | None,
) -> Response:
    """Open a stream. It ends with its confirmation, whose end `confirm` returns."""
    registry.require_gevent()
    try:
        ends_at = min(confirm(), time.monotonic() + random.uniform(*LIFETIME_SECONDS))
        stream = _Stream(poll, cursor, updates)
        registry.join(stream.listener, environ)
    except Exception as error:
        if isinstance(error, RowTooLarge) or to_problem(error, environ[REQUEST_ID]).status < 500:
            raise
        # The failure may pass, and an EventSource gives up for good on any status but 200.
        environ[ROUTE] = "stream_retry"
        return streamed([_retry()], _CONTENT_TYPE, lambda: None)
    events = stream.events(registry, ends_at, environ[REQUEST_ID])
    return streamed(events, _CONTENT_TYPE, lambda: registry.leave(stream.listener))


def _retry() -> bytes:
    return b"retry: %d\n\n" % random.randint(1000, 4000)


class _Stream:
    def __init__(self, poll: Poll, cursor: int | None, updates: Updates | None) -> None:
        self._poll = poll
        self._updates = updates
        self._limit = EVENT_ROWS
        self._has_more = False
        page = self._read(cursor)
        self.listener = Listener(page, cursor)
        if updates:
            updates.start(page, cursor)
        # Sent even if empty: the status may have changed while the client was away.
        self._unsent = [self._event(page), _retry()]

    def events(
        self, registry: ListenerRegistry, ends_at: float, request_id: str
    ) -> Iterator[bytes]:
        while self._unsent:
            yield self._unsent.pop()
        try:
            if self._updates:
                yield from self._updates.missed(self.listener)
            while (left := ends_at - time.monotonic()) > 0 and not self.listener.ended:
                yield from self._next(registry, time.monotonic() + min(left, HEARTBEAT_SECONDS))
        except Exception as error:
            to_problem(error, request_id)  # The client learns the cause when it reconnects.

    def _next(self, registry: ListenerRegistry, heartbeat_at: float) -> Iterator[bytes]:
        """Yield edits until there is news or a heartbeat is due, and then that."""
        listener, updates, woken = self.listener, self._updates, self._has_more
        while not woken and (left := heartbeat_at - time.monotonic()) > 0:
            until_check = updates.seconds_until_check(listener) if updates else left
            woken = listener.wait(min(left, until_check))
            if updates and not woken:
                yield from updates.edited(listener, only_unfinished=True)
        if not listener.ended:
            yield from self._news(registry) if woken else [_HEARTBEAT]

    def _news(self, registry: ListenerRegistry) -> Iterator[bytes]:
        page = registry.deliver(self.listener, lambda: self._read(self.listener.cursor))
        is_news = self.listener.is_news(page)
        if self._updates:
            # Before the page, since a client may stop listening once the turn is finished.
            yield from self._updates.edited(self.listener, only_unfinished=not is_news)
        yield self._event(page) if is_news else _HEARTBEAT

    def _read(self, cursor: int | None) -> EncodedPage:
        """Large rows make the events smaller, and small ones let them grow back."""
        while True:
            try:
                page = self._poll(PageRequest(self._limit, since=cursor), EVENT_BYTES)
            except PageOverflow as error:
                self._limit = error.fitting
            else:
                self._has_more = len(page.rows) == self._limit
                self._limit = min(2 * self._limit, EVENT_ROWS)
                return page

    def _event(self, page: EncodedPage) -> bytes:
        listener = self.listener
        listener.status = page.session.status
        if page.rows:
            listener.cursor = max(page.rows[-1].number, 0)
        if self._updates:
            self._updates.remember(page.rows)
        event_id = b"" if listener.cursor is None else b"id: %d\n" % listener.cursor
        # JSON escapes line breaks, so message text cannot end the line.
        return b"%sdata: %s\n\n" % (event_id, page.body)
