"""A TCP relay in front of a database, as a failover address or ProxySQL is."""

import socket
import threading
from contextlib import suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer


class Relay(ThreadingTCPServer):
    """New connections go to `target`, a port. `rewrite` may change each packet from the client."""

    daemon_threads = True

    def __init__(self, target, rewrite=lambda data: data):
        self.target, self.rewrite, self.connections = target, rewrite, 0
        super().__init__(("127.0.0.1", 0), _Handler)
        self.port = self.server_address[1]
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseRequestHandler):
    def handle(self):
        self.server.connections += 1
        with socket.create_connection(("127.0.0.1", self.server.target)) as server:
            back = threading.Thread(target=_copy, args=(server, self.request, bytes), daemon=True)
            back.start()
            _copy(self.request, server, self.server.rewrite)
            back.join()


def _copy(source, target, rewrite):
    with suppress(OSError):
        while data := source.recv(2**16):
            target.sendall(rewrite(data))
    with suppress(OSError):
        target.shutdown(socket.SHUT_RDWR)


def replace_query(old, new):
    """Returns a `rewrite` that replaces any query that holds `old`."""

    def rewrite(data):
        if data[4:5] != b"\x03" or old not in data:
            return data
        return (len(new) + 1).to_bytes(3, "little") + b"\x00\x03" + new

    return rewrite
