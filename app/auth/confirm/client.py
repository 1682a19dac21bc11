"""An HTTP client for requests that carry someone's cookies or token.

It adds no header, follows no redirect, takes no proxy from the environment, and verifies TLS.
"""

import socket
import ssl
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import NamedTuple
from urllib.parse import SplitResult, urlsplit

import h11

# Marks a response as a sidecar's.
SIDECAR_HEADER = "X-FlowDrop-Sidecar"
MAX_BODY_BYTES = 32 * 2**20

# Drupal's cache-tag headers can be long.
_MAX_HEADER_BYTES = 256 * 1024
_READ_BYTES = 64 * 1024
_LOOPBACK = ("127.0.0.1", "::1", "localhost")
_CORS_HEADERS = tuple(
    f"Access-Control-{name}" for name in ("Allow-Origin", "Allow-Credentials", "Expose-Headers")
)


class Reply(NamedTuple):
    status: int
    headers: Sequence[tuple[str, str]] = ()
    body: bytes = b""
    # False if the body broke off, came too late, or is above MAX_BODY_BYTES.
    is_complete: bool = True
    # Why no status arrived, in words that quote no header. The status is then 0.
    failure: str = ""

    def values(self, name: str) -> list[str]:
        return [value for each, value in self.headers if each.lower() == name.lower()]

    def header(self, name: str) -> str:
        return ", ".join(self.values(name))

    @property
    def redirect(self) -> SplitResult | None:
        """Where it leads, if it is a redirect to a valid address."""
        with suppress(ValueError):
            if 300 <= self.status < 400 and self.header("Location"):
                return urlsplit(self.header("Location"))
        return None

    @property
    def from_sidecar(self) -> bool:
        return bool(self.header(SIDECAR_HEADER))

    @property
    def from_drupal(self) -> bool:
        """Whether it has a mark that Drupal's responses have, and a proxy's own pages lack."""
        is_json = "json" in self.header("Content-Type")
        return is_json or bool(self.header("X-Generator") or self.header("Content-Language"))

    @property
    def is_for_caller(self) -> bool:
        """Whether it is Drupal's whole answer.

        The proxy's own refusal may be meant for the sidecar. A fall-back then costs Drupal nothing.
        """
        # A fatal error, or middleware that answers early, leaves only the marks of PHP or Symfony.
        is_phps = self.header("Set-Cookie") or "private" in self.header("Cache-Control")
        is_drupals = self.status in (200, 500) or self.from_drupal or bool(is_phps)
        return is_drupals and self.is_complete and not self.from_sidecar

    @property
    def cors(self) -> dict[str, str]:
        """The headers that decide whether a script on another origin may read the response."""
        return {name: self.header(name) for name in _CORS_HEADERS if self.header(name)}


class HttpClient:
    """Sends every request to the server in `url`, whatever its `Host` header says.

    If `url` names loopback or one of the site's `hosts`, TLS expects the certificate of the
    site's host in that header. `source` is the local address to connect from.
    """

    def __init__(
        self, url: str, timeout: float, hosts: Collection[str] = (), source: str = ""
    ) -> None:
        self._url = urlsplit(url)
        self._hosts = hosts if self._url.hostname in (*hosts, *_LOOPBACK) else ()
        self._timeout = timeout
        self._source = (source, 0) if source else None

    def request(self, path: str, headers: Mapping[str, str], method: str = "GET") -> Reply:
        """Send one request. The time-out covers the whole exchange. A failure is a reply too."""
        ends_at = time.monotonic() + self._timeout
        http = h11.Connection(h11.CLIENT, _MAX_HEADER_BYTES)
        try:
            encoded = [(name.encode(), value.encode("latin-1")) for name, value in headers.items()]
            head = http.send(h11.Request(method=method, target=path, headers=encoded))
            with self._connect(headers["Host"], ends_at) as connection:
                connection.sendall(head)
                return _read_reply(_events(http, connection, ends_at))
        except OSError as error:
            failure = error.strerror or str(error)
        # These errors' own texts quote the headers.
        except (h11.LocalProtocolError, UnicodeError):
            failure = "a header cannot be sent"
        except h11.RemoteProtocolError:
            failure = "no valid HTTP response"
        return Reply(0, is_complete=False, failure=failure)

    def _connect(self, host_header: str, ends_at: float) -> socket.socket:
        host, is_tls = self._url.hostname, self._url.scheme == "https"
        port = self._url.port or (443 if is_tls else 80)
        connection = socket.create_connection((host, port), self._timeout, self._source)
        if not is_tls:
            return connection
        with connection:  # Wrapping takes the file descriptor over.
            connection.settimeout(_time_left(ends_at))
            site_host = host_header.lower().partition(":")[0]
            name = site_host if site_host in self._hosts else host
            return _tls_context().wrap_socket(connection, server_hostname=name)


def _events(http: h11.Connection, connection: socket.socket, ends_at: float) -> Iterator[object]:
    while True:
        event = http.next_event()
        if event is h11.NEED_DATA:
            connection.settimeout(_time_left(ends_at))
            http.receive_data(connection.recv(_READ_BYTES))
        else:
            yield event


def _read_reply(events: Iterator[object]) -> Reply:
    # Any 1xx response, such as 103 Early Hints, is passed over.
    response = next(event for event in events if isinstance(event, h11.Response))
    raw = response.headers.raw_items()
    headers = [(name.decode(), value.decode("latin-1")) for name, value in raw]
    body, is_complete = bytearray(), False
    with suppress(OSError, h11.RemoteProtocolError):  # The status counts even without its body.
        while isinstance(event := next(events), h11.Data) and len(body) <= MAX_BODY_BYTES:
            body += event.data
        is_complete = isinstance(event, h11.EndOfMessage)
    return Reply(response.status_code, headers, bytes(body), is_complete)


def _time_left(ends_at: float) -> float:
    if (seconds := ends_at - time.monotonic()) <= 0:
        raise TimeoutError("timed out")
    return seconds


@cache
def _tls_context() -> ssl.SSLContext:
    """Return the TLS settings. Loading the system's certificates is slow, so it is done once."""
    return ssl.create_default_context()
