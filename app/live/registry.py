"""Registers a worker's listeners, enforces their limits, and ends them at shutdown."""

import signal
from collections import Counter
from types import FrameType
from wsgiref.types import WSGIEnvironment

import gevent
from gevent.monkey import is_module_patched

from app.errors import Busy, LiveUnsupported, TooManyListeners
from app.live.listener import Listener
from app.live.watcher import Watcher
from app.observability.metrics import LISTENERS
from db.site import Site


class ListenerRegistry:
    def __init__(self, site: Site, capacity: int, per_user: int) -> None:
        self._watcher = Watcher(site)
        self._room = capacity
        self._per_user = per_user
        self._by_user: Counter[int] = Counter()
        self._closing = False
        self._can_hold = is_module_patched("socket")
        if self._can_hold:
            self._close_on_sigterm()

    def require_gevent(self) -> None:
        if not self._can_hold:
            raise LiveUnsupported

    def join(self, listener: Listener, environ: WSGIEnvironment) -> None:
        if self._by_user[listener.uid] >= self._per_user:
            raise TooManyListeners
        if not self._room:
            raise Busy("This worker holds as many listeners as it may. Try again shortly.")
        self._count(listener, 1)
        self._watcher.add(listener)
        if self._closing:
            listener.end()
        elif connection := environ.get("gunicorn.socket"):
            listener.end_with(connection)

    def leave(self, listener: Listener) -> None:
        listener.end()
        self._watcher.remove(listener)
        self._count(listener, -1)

    def _count(self, listener: Listener, change: int) -> None:
        self._room -= change
        self._by_user[listener.uid] += change
        if not self._by_user[listener.uid]:
            del self._by_user[listener.uid]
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
