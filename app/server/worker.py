"""The parts of gunicorn that `serve` replaces."""

import socket
from types import FrameType
from typing import Any

import gevent
from gunicorn import glogging
from gunicorn.workers.ggevent import GeventWorker

from app.observability.logs import GunicornFormatter


class _JoinedHeaders:
    """A socket that sends a response's headers together with the start of its body.

    gunicorn writes them apart. Killed between the two, it leaves the proxy with half an answer,
    too late to ask Drupal instead.
    """

    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self._headers: bytes | None = None

    def sendall(self, data: bytes) -> None:
        if self._headers is None:
            self._headers = data
        else:
            headers, self._headers = self._headers, b""
            self._connection.sendall(headers + data)

    def sendfile(self, *arguments: Any, **options: Any) -> int:
        self.flush()
        return self._connection.sendfile(*arguments, **options)

    def flush(self) -> None:
        if self._headers:
            self.sendall(b"")

    def __getattr__(self, name: str) -> Any:
        return getattr(self._connection, name)


class Worker(GeventWorker):
    _quitting = False

    def handle_quit(self, sig: int, frame: FrameType | None) -> None:
        # Ctrl-C comes from the terminal and from the master. A second exit prints a traceback.
        if not self._quitting:
            self._quitting = True
            super().handle_quit(sig, frame)

    def handle_request(self, listener_name: Any, req: Any, sock: Any, addr: Any) -> bool:
        joined: Any = _JoinedHeaders(sock)
        try:
            handled = super().handle_request(listener_name, req, joined, addr)
        finally:
            joined.flush()
        # A connection whose next request is always ready would otherwise never give way.
        gevent.sleep(1e-6)
        return handled


class Logger(glogging.Logger):
    def setup(self, cfg: Any) -> None:
        super().setup(cfg)
        for handler in self.error_log.handlers:
            handler.setFormatter(GunicornFormatter())
