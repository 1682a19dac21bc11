"""Whole tabs through nginx: what each costs the server, and what still reaches Drupal."""

import asyncio
import gc
import gzip
import random
import re
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median
from typing import NamedTuple

from app.auth.cookie import cookie_name, login_key
from bench.data import MANY, MANY_ROWS, METADATA
from bench.rig import Rig, cpu_seconds, p99, require, table
from tests.support import proxies
from tests.support.confirming import ConfirmingDrupal
from tests.support.drupal import Drupal, message, messages_path
from tests.support.processes import COMMAND, Process, Sidecar, find_program

INTERVAL_SECONDS = 1.5
BUSY_SHARE = 20
_TABS = 300
_WARM_UP_SECONDS, _MEASURED_SECONDS = 20, 30
# Whether one tab in BUSY_SHARE is in a running turn, and whether the advised index exists.
_CASES = {
    "Idle": (False, True),
    "One in twenty in a turn": (True, True),
    "Idle, without the index": (False, False),
}
_BROWSER = (
    "Host: 127.0.0.1\r\nUser-Agent: Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36"
    " (KHTML, like Gecko) Chrome/140.0.0.0 Safari/537.36\r\nContent-Type: application/json\r\n"
    "Accept: */*\r\nAccept-Encoding: gzip, deflate, br, zstd\r\nAccept-Language: en-GB,en;q=0.9\r\n"
    "Referer: http://127.0.0.1/flowdrop/workflow/support_bot\r\nSec-Fetch-Dest: empty\r\n"
    "Sec-Fetch-Mode: cors\r\nSec-Fetch-Site: same-origin\r\n"
)


class Servers(NamedTuple):
    sidecar: Sidecar
    nginx: Process
    php: Process
    # The requests that reached PHP.
    log: Path


@contextmanager
def behind_nginx(rig: Rig, sidecar: Sidecar) -> Iterator[Servers]:
    """Start the sidecar behind nginx, with a PHP script that confirms as Drupal would."""
    nginx, fpm = find_program("nginx"), find_program(*proxies.PHP_FPM)
    require(nginx and fpm, "this part needs nginx and php-fpm")
    folder = rig.folder / f"site{sidecar.port}"
    folder.mkdir()
    with ExitStack() as stack:
        php = stack.enter_context(proxies.php(fpm, folder))
        ConfirmingDrupal(folder, stack.enter_context(rig.sidecar(1)))
        proxies.install("nginx", folder, php.port, [sidecar.port])
        proxy = stack.enter_context(proxies.nginx(nginx, folder, php.port))
        sidecar.options["env"]["FLOWDROP_DRUPAL_URL"] = f"http://127.0.0.1:{proxy.port}"
        yield Servers(stack.enter_context(sidecar), proxy, php, folder / "drupal.log")


def tabs(rig: Rig, rounds: int, baseline: str | None) -> None:
    """`baseline` is the command of another installation, to measure in turn with this one."""
    site, measured = rig.site, defaultdict(list)
    commands = {"": COMMAND} | ({", baseline": baseline} if baseline else {})
    for name, (with_turns, has_index) in _CASES.items():
        if not has_index:
            site.sql("DROP INDEX advised ON flowdrop_session_message")
        for suffix, command in [*commands.items()] * rounds:
            add_tabs(site, _TABS, with_turns)
            with behind_nginx(rig, rig.sidecar(1, command)) as servers:
                measured[name + suffix].append(asyncio.run(_measure(rig, servers, with_turns)))
            site.sql(
                "DELETE FROM flowdrop_session_message"
                f" WHERE session_id <= {MANY[-1]} AND sequence_number > {MANY_ROWS}"
            )
        if not has_index:
            site.add_index()
    header = ("Sidecar", "Database", "nginx", "PHP", "In all", "Statements a request")
    header += "Requests a minute", "p50 ms", "p99 ms"
    rows = (
        (name, *(f"{median(column):.2f}" for column in zip(*runs, strict=True)))
        for name, runs in measured.items()
    )
    table(f"Milliseconds of CPU a second, for each of {_TABS} tabs", ("", *header), rows)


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
        self.session = MANY[number % len(MANY)]
        self.waits: list[float] = []
        self._since = MANY_ROWS
        self._etags: dict[str, str] = {}
        self._fresh_until: dict[str, float] = {}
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
            if time.perf_counter() < self._fresh_until.get(path, 0):
                continue
            head, body = await self._get(path)
            if max_age := re.search(r"max-age=(\d+)", head):
                self._fresh_until[path] = due + int(max_age[1])
            if numbers := re.findall(rb'"sequenceNumber":(\d+)', body):
                self._since = int(numbers[-1])
            if counts:
                self.waits.append((time.perf_counter() - due) * 1000)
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


async def _measure(rig: Rig, servers: Servers, with_turns: bool) -> tuple[float, ...]:
    opened = [Tab(number, servers.nginx.port) for number in range(_TABS)]
    start = time.perf_counter() + 0.5
    counted_from = start + _WARM_UP_SECONDS
    end = counted_from + _MEASURED_SECONDS
    busy = [tab.session for tab in opened if with_turns and tab.number % BUSY_SHARE == 0]
    processes = servers.sidecar, rig.database, servers.nginx, servers.php

    async def counters(at: float) -> list[float]:
        await asyncio.sleep(at - time.perf_counter())
        with rig.site.engine.connect() as connection:
            statements = connection.exec_driver_sql("SHOW GLOBAL STATUS LIKE 'Com_select'").one()
        return [int(statements[1]), *map(cpu_seconds, processes)]

    def write() -> None:
        """Each running turn gains a row between two polls."""
        number = MANY_ROWS
        while busy and time.perf_counter() < end:
            number += 1
            for session in busy:
                rig.site.add_messages([message(session, number, METADATA, content="x" * 300)])
                time.sleep(INTERVAL_SECONDS / len(busy))

    # At random, as real tabs are. Even spacing would flatter the sharing of statements.
    chance = random.Random(0)
    starts = (start + chance.uniform(0, 7 * INTERVAL_SECONDS) for _ in opened)
    asking = (
        tab.keep_asking(at, counted_from, end) for tab, at in zip(opened, starts, strict=True)
    )
    gc.disable()  # This process's own pauses would count against the sidecar.
    before, after, *_ = await asyncio.gather(
        counters(counted_from), counters(end), asyncio.to_thread(write), *asking
    )
    gc.enable()
    statements, *seconds = (last - first for first, last in zip(before, after, strict=True))
    costs = [1000 * each / _MEASURED_SECONDS / _TABS for each in (*seconds, sum(seconds))]
    waits = [wait for tab in opened for wait in tab.waits]
    per_minute = 60 * len(waits) / _MEASURED_SECONDS / _TABS
    return *costs, statements / len(waits), per_minute, median(waits), p99(waits)
