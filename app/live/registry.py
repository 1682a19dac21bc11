"""Registers a worker's listeners, enforces their limits, and ends them at shutdown."""

import signal
import time
from collections import Counter
from collections.abc import Callable
from types import FrameType
from typing import TypeVar
from wsgiref.types import WSGIEnvironment

import gevent
from gevent.monkey import is_module_patched

from app.auth.authorizer import ClientId
from app.errors import Busy, LiveUnsupported, TooManyListeners
from app.fairness import FairQueue
from app.live.listener import Listener
from app.live.watcher import Watcher
from app.messages.reader import EncodedPage
from app.observability.metrics import LISTENERS

T = TypeVar("T")

# Thousands of listeners can be woken at once. Few read at a time, so plain polls get through.
_READS_PER_CLIENT, _READS = 4, 12
_READ_WAIT_SECONDS = 30


class ListenerRegistry:
    def __init__(self, watcher: Watcher, capacity: int, per_user: int) -> None:
        self._watcher = watcher
        self._room = capacity
        # Anonymous callers can come from any number of addresses.
        self._anonymous_room = max(1, capacity // 2)
        self._per_user = per_user
        self._by_client: Counter[ClientId] = Counter()
        self._reads = FairQueue("deliveries", _READS_PER_CLIENT, _READS)
        self._closing = False
        self._can_hold = is_module_patched("socket")
        if self._can_hold:
            self._close_on_sigterm()

    def require_gevent(self) -> None:
        if not self._can_hold:
            raise LiveUnsupported

    def join(self, listener: Listener, environ: WSGIEnvironment) -> None:
        if self._by_client[listener.client] >= self._per_user:
            raise TooManyListeners
        if not self._room or (not listener.client.uid and not self._anonymous_room):
            raise Busy("This worker holds as many listeners as it may. Try again shortly.")
        self._count(listener, 1)
        self._watcher.add(listener)
        if self._closing:
            listener.end()
        elif connection := environ.get("gunicorn.socket"):
            listener.end_with(connection)

    def deliver(self, listener: Listener, read: Callable[[], T]) -> T:
        """Wait for a slot, and then call `read` for a listener that was woken."""
        with self._reads.slot(listener.client, _READ_WAIT_SECONDS):
            return read()

    def wait_for_news(
        self,
        listener: Listener,
        environ: WSGIEnvironment,
        poll: Callable[[], EncodedPage],
        ends_at: float,
    ) -> EncodedPage:
        """Hold a long poll. Its answer always comes from a new poll, with access checked afresh."""
        self.join(listener, environ)
        try:
            while True:
                woken = listener.wait(ends_at - time.monotonic())
                page = self.deliver(listener, poll)
                if listener.is_news(page) or listener.ended or not woken:
                    return page
        finally:
            self.leave(listener)

    def leave(self, listener: Listener) -> None:
        listener.end()
        self._watcher.remove(listener)
        self._count(listener, -1)

    def _count(self, listener: Listener, change: int) -> None:
        self._room -= change
        if not listener.client.uid:
            self._anonymous_room -= change
        self._by_client[listener.client] += change
        if not self._by_client[listener.client]:
            del self._by_client[listener.client]
        LISTENERS.inc(change)

    def _close_on_sigterm(self) -> None:
        """gunicorn waits for open requests, and tells the app nothing."""
        previous = signal.getsignal(signal.SIGTERM)

        def handle(number: int, frame: FrameType | None) -> None:
            gevent.spawn(self._close)
            if callable(previous):
                previous(number, frame)

        if callable(previous):
            signal.signal(signal.SIGTERM, handle)

    def _close(self) -> None:
        self._closing = True
        for listeners in self._watcher.listeners.values():
            for listener in listeners:
                listener.end()
