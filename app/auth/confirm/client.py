"""The HTTP client for requests to Drupal, which carry someone's cookie or token.

It follows no redirect, takes no proxy from the environment, and verifies TLS.
"""

import json
import math
import ssl
import time
from collections.abc import Collection, Mapping
from functools import cache
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from urllib3 import BaseHTTPResponse, HTTPConnectionPool, HTTPSConnectionPool
from urllib3.exceptions import HTTPError

# Marks a response as a sidecar's.
SIDECAR_HEADER = "X-FlowDrop-Sidecar"
# Marks a request as one that Drupal must answer.
CONFIRM_HEADER = "X-FlowDrop-Confirm"

_READ_BYTES = 64 * 1024
_CORS_HEADERS = tuple(
    f"access-control-{name}" for name in ("allow-origin", "allow-credentials", "expose-headers")
)


class NoReply(Exception):
    """The request failed or timed out. The text never quotes its headers."""


class Reply(NamedTuple):
    status: int
    # The parsed JSON, or None.
    body: Any
    # By lower-case name.
    headers: Mapping[str, str] = {}
    # The start of a body that was too large to read whole.
    partial_body: bytes = b""

    @property
    def from_sidecar(self) -> bool:
        return SIDECAR_HEADER.lower() in self.headers

    @property
    def from_drupal(self) -> bool:
        """Whether it has a header that Drupal puts on its responses, and a proxy's error lacks."""
        return bool(self.headers.keys() & {"x-generator", "content-language"})

    @property
    def cors(self) -> dict[str, str]:
        """The headers that decide whether a script on another origin may read the response."""
        return {name: self.headers[name] for name in _CORS_HEADERS if name in self.headers}


class HttpClient:
    """Sends every request to the server in `url`, whatever its `Host` header says."""

    def __init__(
        self, url: str, timeout: float, max_bytes: float = math.inf, hosts: Collection[str] = ()
    ) -> None:
        """If `url` names one of the site's `hosts`, TLS asks for the one in the `Host` header.

        Apache answers 421 where the two differ.
        """
        self._url = urlsplit(url)
        self._hosts = hosts if self._url.hostname in hosts else ()
        self._timeout = timeout
        self._max_bytes = max_bytes

    def request(self, path: str, headers: Mapping[str, str], method: str = "GET") -> Reply:
        deadline = time.monotonic() + self._timeout
        # An idle connection would hold one of Apache's workers.
        headers = {**headers, "Connection": "close", "User-Agent": "flowdrop-sidecar"}
        try:
            with (
                self._connect(headers.get("Host", "")) as pool,
                pool.urlopen(
                    method, path, headers=headers, redirect=False, preload_content=False
                ) as response,
            ):
                return self._read(response, deadline)
        except (HTTPError, OSError) as error:
            raise NoReply(str(error.__cause__ or error)) from None
        except ValueError:  # Its text quotes the header.
            raise NoReply("a header cannot be sent") from None

    def _connect(self, host_header: str) -> HTTPConnectionPool:
        options: dict[str, Any] = {"timeout": self._timeout, "retries": False}
        host, port = self._url.hostname or "", self._url.port
        if self._url.scheme == "https":
            asked = host_header.lower().partition(":")[0]
            options["server_hostname"] = asked if asked in self._hosts else None
            return HTTPSConnectionPool(host, port, ssl_context=_tls_context(), **options)
        return HTTPConnectionPool(host, port, **options)

    def _read(self, response: BaseHTTPResponse, deadline: float) -> Reply:
        headers = {name.lower(): value for name, value in response.headers.itermerged()}
        content = bytearray()
        while chunk := response.read1(_READ_BYTES):
            content += chunk
            if len(content) > self._max_bytes:
                return Reply(response.status, None, headers, bytes(content[:_READ_BYTES]))
            if time.monotonic() > deadline:
                raise TimeoutError("timed out")
        try:
            return Reply(response.status, json.loads(content), headers)
        except (ValueError, RecursionError):
            return Reply(response.status, None, headers)


@cache
def _tls_context() -> ssl.SSLContext:
    """Loading the system's certificates is slow, so it is done once."""
    return ssl.create_default_context()
