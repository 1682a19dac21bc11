"""Whole tabs through nginx: what each costs the server, and what still reaches Drupal."""

import asyncio
import gc
import random
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from statistics import median
from typing import NamedTuple

from app.auth.cookie import login_key
from bench.browser import INTERVAL_SECONDS, Browser, last_number, login_headers
from bench.data import MANY, MANY_ROWS, METADATA
from bench.rig import Rig, cpu_seconds, p99, require, table
from tests.support import proxies
from tests.support.confirming import ConfirmingDrupal
from tests.support.drupal import Drupal, message, messages_path
from tests.support.processes import COMMAND, Process, Sidecar, find_program

BUSY_SHARE = 20
_TABS = 300
_PHP_WORKERS = 48
_WARM_UP_SECONDS, _MEASURED_SECONDS = 20, 30
# Whether one tab in BUSY_SHARE is in a running turn, and whether the advised index exists.
_CASES = {
    "Idle": (False, True),
    "One in twenty in a turn": (True, True),
    "Idle, without the index": (False, False),
}


class Servers(NamedTuple):
    sidecar: Sidecar
    nginx: Process
    php: Process
    drupal: ConfirmingDrupal


@contextmanager
def behind_nginx(rig: Rig, sidecar: Sidecar) -> Iterator[Servers]:
    """Start the sidecar behind nginx, with a PHP script that confirms as Drupal would."""
    nginx, fpm = find_program("nginx"), find_program(*proxies.PHP_FPM)
    require(nginx and fpm, "this part needs nginx and php-fpm")
    folder = rig.folder / f"site{sidecar.port}"
    folder.mkdir()
    with ExitStack() as stack:
        php = stack.enter_context(proxies.php(fpm, folder, workers=_PHP_WORKERS))
        drupal = ConfirmingDrupal(folder, stack.enter_context(rig.sidecar(1)))
        proxies.install("nginx", folder, php.port, [sidecar.port])
        proxy = stack.enter_context(proxies.nginx(nginx, folder, php.port))
        sidecar.options["env"]["FLOWDROP_DRUPAL_URL"] = f"http://127.0.0.1:{proxy.port}"
        yield Servers(stack.enter_context(sidecar), proxy, php, drupal)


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
    """An editor that never stops polling, in Test mode."""

    def __init__(self, number: int, port: int) -> None:
        self.number = number
        self.session = MANY[number % len(MANY)]
        self.browser = Browser(number, port, login_headers(f"tab{number}"))
        self._since = MANY_ROWS

    async def keep_asking(self, start: float, end: float) -> None:
        """On a fixed schedule, so that a slow answer delays nothing but itself."""
        async with asyncio.TaskGroup() as polls:
            while start < end:
                await asyncio.sleep(start - time.perf_counter())
                polls.create_task(self._poll(start))
                start += INTERVAL_SECONDS
        self.browser.close()

    async def _poll(self, due: float) -> None:
        page = await self.browser.get(f"{messages_path(self.session)}?since={self._since}", due)
        self._since = last_number(page) or self._since
        await self.browser.get(f"/api/flowdrop/pipeline/{100 + self.number}")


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

    async def end_warm_up() -> list[float]:
        before = await counters(counted_from)
        for tab in opened:
            tab.browser.waits.clear()
        return before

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
    asking = (tab.keep_asking(at, end) for tab, at in zip(opened, starts, strict=True))
    gc.disable()  # This process's own pauses would count against the sidecar.
    before, after, *_ = await asyncio.gather(
        end_warm_up(), counters(end), asyncio.to_thread(write), *asking
    )
    gc.enable()
    statements, *seconds = (last - first for first, last in zip(before, after, strict=True))
    costs = [1000 * each / _MEASURED_SECONDS / _TABS for each in (*seconds, sum(seconds))]
    waits = [wait for tab in opened for wait in tab.browser.waits]
    per_minute = 60 * len(waits) / _MEASURED_SECONDS / _TABS
    return *costs, statements / len(waits), per_minute, median(waits), p99(waits)
