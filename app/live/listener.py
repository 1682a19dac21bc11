"""A client that waits on a stream or a long poll."""

import socket
from typing import Any

import gevent
from gevent.event import Event

from app.messages.reader import EncodedPage

_READABLE = 1


class Listener:
    """Remembers what its client has seen, and is woken when the database may hold more."""

    def __init__(self, page: EncodedPage, cursor: int | None) -> None:
        self.client = page.client
        self.session_id = page.session.id
        self.status = page.session.status
        self.cursor = cursor
        self.ended = False
        self._woken = Event()
        self._hang_up: Any = None

    def is_news(self, page: EncodedPage) -> bool:
        return bool(page.rows) or page.session.status != self.status

    def end_with(self, connection: socket.socket) -> None:
        """A waiting client sends nothing, so a readable socket means that it has gone."""
        self._hang_up = gevent.get_hub().loop.io(connection.fileno(), _READABLE)
        self._hang_up.start(self.end)

    def wait(self, seconds: float) -> bool:
        """Wait, and return whether there is reason to poll before the time is up."""
        woken = self._woken.wait(max(seconds, 0))
        self._woken.clear()
        return woken or self.ended

    def wake(self) -> None:
        self._woken.set()

    def end(self) -> None:
        self.ended = True
        self.wake()
        if self._hang_up is not None:
            self._hang_up.close()
            self._hang_up = None
