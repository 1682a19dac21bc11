"""Whole tabs through nginx: how many the machine holds, and what still reaches Drupal."""

import asyncio
import gc
import gzip
import re
import time
from contextlib import ExitStack
from statistics import median

from app.auth.cookie import cookie_name, login_key
from bench.data import MANY, MANY_ROWS, METADATA
from bench.rig import Rig, p99, require, table
from tests.support import proxies
from tests.support.drupal import Drupal, message, messages_path
from tests.support.processes import find_program

INTERVAL_SECONDS = 1.5
BUSY_SHARE = 20
TARGET_MS = 100
_LEVELS = (450, 600, 750, 900, 1200, 1500, 1800, 2400, 3000)
_WARM_UP_SECONDS, _MEASURED_SECONDS = 6, 15
_BROWSER = (
    "Host: 127.0.0.1\r\nUser-Agent: Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36"
    " (KHTML, like Gecko) Chrome/140.0.0.0 Safari/537.36\r\nContent-Type: application/json\r\n"
    "Accept: */*\r\nAccept-Encoding: gzip, deflate, br, zstd\r\nAccept-Language: en-GB,en;q=0.9\r\n"
    "Referer: http://127.0.0.1/flowdrop/workflow/support_bot\r\nSec-Fetch-Dest: empty\r\n"
    "Sec-Fetch-Mode: cors\r\nSec-Fetch-Site: same-origin\r\n"
)


def tabs(rig: Rig) -> None:
    nginx, fpm = find_program("nginx"), find_program(*proxies.PHP_FPM)
    require(nginx and fpm, "the tabs part needs nginx and php-fpm")
    site, folder, rows = rig.site, rig.folder / "tabs", []
    folder.mkdir()
    add_tabs(site, _LEVELS[-1], with_turns=True)
    with ExitStack() as stack:
        sidecar = stack.enter_context(rig.sidecar())
        php = stack.enter_context(proxies.php(fpm, folder))
        proxies.install("nginx", folder, php.port, [sidecar.port])
        port = stack.enter_context(proxies.nginx(nginx, folder, php.port)).port
        for count in _LEVELS:
            # As Drupal would, which the run's requests reach once a minute.
            site.sql("UPDATE sessions SET timestamp = UNIX_TIMESTAMP()")
            opened = asyncio.run(_run(rig, port, count))
            site.sql(
                "DELETE FROM flowdrop_session_message"
                f" WHERE session_id <= {MANY[-1]} AND sequence_number > {MANY_ROWS}"
            )
            sidecar.log_path.write_bytes(b"")
            waits = [wait for tab in opened for wait in tab.waits]
            idle = [tab.to_drupal for tab in opened if not tab.is_busy]
            minutes = _MEASURED_SECONDS / 60
            rows.append(
                (
                    f"{count:,}",
                    f"{median(waits):.0f}",
                    f"{p99(waits):.0f}",
                    f"{len(waits) / minutes:,.0f}",
                    f"{sum(tab.to_drupal for tab in opened) / minutes:,.0f}",
                    f"{sum(idle) / len(idle) / minutes:.1f}",
                )
            )
            if p99(waits) > TARGET_MS:
                break
    header = ("Tabs", "p50 ms", "p99 ms", "Requests a minute", "Reach Drupal", "Per idle tab")
    table("Tabs through nginx", header, rows)


def add_tabs(site: Drupal, count: int, with_turns: bool) -> None:
    """Give each tab a login and a run, in place of those of an earlier part."""
    site.sql("DELETE FROM flowdrop_pipeline WHERE id >= 100")
    for n in range(count):
        login = {"uid": MANY[n % len(MANY)], "sid": login_key(f"tab{n}")}
        site.sql("DELETE FROM sessions WHERE sid = :sid", sid=login["sid"])
        site.insert("sessions", login | {"timestamp": int(time.time())})
        status = "running" if with_turns and n % BUSY_SHARE == 0 else "completed"
        site.insert("flowdrop_pipeline", {"id": 100 + n, "uuid": f"run-{n}", "status": status})


class Tab:
    def __init__(self, number: int, port: int) -> None:
        self.number, self._port = number, port
        self.is_busy = number % BUSY_SHARE == 0
        self.session = MANY[number % len(MANY)]
        self.waits: list[float] = []
        self.to_drupal = 0
        self._since = MANY_ROWS
        self._etags: dict[str, str] = {}
        self._idle: list[tuple[asyncio.StreamReader, asyncio.StreamWriter]] = []

    async def keep_asking(self, start: float, counted_from: float, end: float) -> None:
        """On a fixed schedule, so that a slow answer delays nothing but itself."""
        async with asyncio.TaskGroup() as turns:
            while start < end:
                await asyncio.sleep(start - time.perf_counter())
                turns.create_task(self._turn(start, start >= counted_from))
                start += INTERVAL_SECONDS
        for _, writer in self._idle:
            writer.close()

    async def _turn(self, due: float, counts: bool) -> None:
        poll = f"{messages_path(self.session)}?since={self._since}"
        for path in (poll, f"/api/flowdrop/pipeline/{100 + self.number}"):
            head, body = await self._get(path)
            if numbers := re.findall(rb'"sequenceNumber":(\d+)', body):
                self._since = int(numbers[-1])
            if counts:
                self.waits.append((time.perf_counter() - due) * 1000)
                self.to_drupal += "X-FlowDrop-Sidecar" not in head
            due = time.perf_counter()

    async def _get(self, path: str) -> tuple[str, bytes]:
        # An address of its own, as nginx limits each address.
        source = f"127.1.{self.number // 250}.{1 + self.number % 250}", 0
        reader, writer = connection = (
            self._idle.pop()
            if self._idle
            else await asyncio.open_connection("127.0.0.1", self._port, local_addr=source)
        )
        known = f"If-None-Match: {self._etags[path]}\r\n" if path in self._etags else ""
        cookie = f"Cookie: {cookie_name('http', '127.0.0.1')}=tab{self.number}\r\n"
        writer.write(f"GET {path} HTTP/1.1\r\n{_BROWSER}{cookie}{known}\r\n".encode())
        head, body = (await reader.readuntil(b"\r\n\r\n")).decode(), b""
        require(head[9:12] in ("200", "304"), f"a tab got {head[9:12]}")
        if length := re.search(r"Content-Length: (\d+)", head):
            body = await reader.readexactly(int(length[1]))
        elif "chunked" in head:
            while size := int(await reader.readline(), 16):
                body += (await reader.readexactly(size + 2))[:-2]
            await reader.readline()
        if tag := re.search(r"ETag: (\S+)", head):
            self._etags[path] = tag[1]
        self._idle.append(connection)
        return head, gzip.decompress(body) if "Encoding: gzip" in head else body


async def _run(rig: Rig, port: int, count: int) -> list[Tab]:
    opened = [Tab(number, port) for number in range(count)]
    start = time.perf_counter() + 0.5
    counted_from = start + _WARM_UP_SECONDS
    end = counted_from + _MEASURED_SECONDS
    busy = sorted({tab.session for tab in opened if tab.is_busy})

    def write() -> None:
        """Each running turn gains a row between two polls."""
        number = MANY_ROWS
        while time.perf_counter() < end:
            number += 1
            for session in busy:
                rig.site.add_messages([message(session, number, METADATA, content="x" * 300)])
                time.sleep(INTERVAL_SECONDS / len(busy))

    # Spread over two intervals, since a tab's first requests cost more.
    starts = (start + 2 * INTERVAL_SECONDS * tab.number / count for tab in opened)
    asking = (
        tab.keep_asking(at, counted_from, end) for tab, at in zip(opened, starts, strict=True)
    )
    gc.disable()  # This process's own pauses would count against the sidecar.
    await asyncio.gather(asyncio.to_thread(write), *asking)
    gc.enable()
    return opened
