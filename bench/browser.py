"""A browser, as far as the editor's requests go: its headers, its connections and its cache."""

import asyncio
import gzip
import re
import time
from collections.abc import Mapping

from app.auth.cookie import cookie_name
from bench.rig import require

# The editor's pause between an answer and its next poll.
INTERVAL_SECONDS = 1.5

_HEADERS = {
    "Host": "127.0.0.1",
    "User-Agent": "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko)"
    " Chrome/140.0.0.0 Safari/537.36",
    "Content-Type": "application/json",
    "Accept": "*/*",
    "Accept-Encoding": "gzip, deflate, br, zstd",
    "Accept-Language": "en-GB,en;q=0.9",
    "Referer": "http://127.0.0.1/flowdrop/workflow/support_bot",
    "Sec-Fetch-Dest": "empty",
    "Sec-Fetch-Mode": "cors",
    "Sec-Fetch-Site": "same-origin",
}


def login_headers(cookie: str) -> dict[str, str]:
    return {"Cookie": f"{cookie_name('http', '127.0.0.1')}={cookie}"}


def last_number(body: bytes) -> int | None:
    """Return the sequence number of a page's last row."""
    numbers = re.findall(rb'"sequenceNumber":(\d+)', body)
    return int(numbers[-1]) if numbers else None


class Browser:
    def __init__(self, number: int, port: int, headers: Mapping[str, str]) -> None:
        # An address of its own, since limits and confirmations go by address.
        self.address = f"127.1.{number // 250}.{1 + number % 250}"
        # How long each request took, in milliseconds.
        self.waits: list[float] = []
        self._port = port
        self._headers = "".join(f"{k}: {v}\r\n" for k, v in (_HEADERS | dict(headers)).items())
        self._etags: dict[str, str] = {}
        self._fresh_until: dict[str, float] = {}
        self._idle: list[tuple[asyncio.StreamReader, asyncio.StreamWriter]] = []

    async def get(self, path: str, due: float | None = None) -> bytes:
        """Return the body, which is empty if the cached copy still holds.

        The wait is counted from `due`, so that a late start counts too.
        """
        due = due or time.perf_counter()
        if due < self._fresh_until.get(path, 0):
            return b""
        head, body = await self._send(path)
        self.waits.append((time.perf_counter() - due) * 1000)
        if max_age := re.search(r"max-age=(\d+)", head):
            self._fresh_until[path] = due + int(max_age[1])
        if tag := re.search(r"(?i)\nETag: (\S+)", head):
            self._etags[path] = tag[1]
        return gzip.decompress(body) if "Encoding: gzip" in head else body

    def clear_cache(self) -> None:
        self._etags.clear()
        self._fresh_until.clear()

    def close(self) -> None:
        for _, writer in self._idle:
            writer.close()

    async def _send(self, path: str) -> tuple[str, bytes]:
        reader, writer = connection = (
            self._idle.pop()
            if self._idle
            else await asyncio.open_connection(
                "127.0.0.1", self._port, local_addr=(self.address, 0)
            )
        )
        known = f"If-None-Match: {self._etags[path]}\r\n" if path in self._etags else ""
        writer.write(f"GET {path} HTTP/1.1\r\n{self._headers}{known}\r\n".encode())
        head, body = (await reader.readuntil(b"\r\n\r\n")).decode(), b""
        require(head[9:12] in ("200", "304"), f"{path} got {head[9:12]}")
        if length := re.search(r"Content-Length: (\d+)", head):
            body = await reader.readexactly(int(length[1]))
        elif "chunked" in head:
            while size := int(await reader.readline(), 16):
                body += (await reader.readexactly(size + 2))[:-2]
            await reader.readline()
        self._idle.append(connection)
        return head, body
