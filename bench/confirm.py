"""What confirmations cost: requests to Drupal for an idle tab, and the speed of an empty poll."""

import asyncio
import json
import re
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from bench.browser import INTERVAL_SECONDS
from bench.data import MANY, MANY_ROWS, cookie
from bench.rig import Rig, table
from bench.tabs import Tab, add_tabs, behind_nginx
from tests.support.drupal import messages_path

_TABS = 200
# The second period is as long as one confirmation lasts.
_PERIODS = {"The first minute after a start": 60, "The next 5 minutes": 300}
_ROUNDS_FACTOR = 4


def confirm(rig: Rig, rounds: int, seconds: int) -> None:
    # A twentieth is less than this machine's noise, so it takes many rounds.
    _speed(rig, rounds * _ROUNDS_FACTOR, seconds)
    _idle_tabs(rig)


def _speed(rig: Rig, rounds: int, seconds: int) -> None:
    rows = []
    for name, credential in (("cookies", cookie), ("OAuth tokens", rig.tokens)):
        requests = [(f"{messages_path(s)}?since={MANY_ROWS}", credential(s)) for s in MANY[:200]]
        with rig.sidecar() as plain, behind_nginx(rig, rig.sidecar()) as (confirming, _, _, drupal):
            rig.wrk(plain, requests, seconds)
            asked = -1
            while asked < (asked := drupal.log.stat().st_size):  # Until all are confirmed.
                rig.wrk(confirming, requests, seconds)
            pairs = []
            for number in range(rounds):
                order = (plain, confirming)[:: 1 if number % 2 else -1]
                speeds = {each: rig.wrk(each, requests, seconds).per_second for each in order}
                pairs.append((speeds[plain], speeds[confirming]))
        medians = (f"{median(column):,.0f}" for column in zip(*pairs, strict=True))
        rows.append((f"200 {name}", *medians, f"{median(on / off for off, on in pairs):.3f}"))
    table("Empty polls a second", ("", "Without confirmations", "Confirmed", "Ratio"), rows)


def _idle_tabs(rig: Rig) -> None:
    add_tabs(rig.site, _TABS, with_turns=False)
    with behind_nginx(rig, rig.sidecar(1)) as (_, nginx, _, drupal):
        rows = asyncio.run(_watch([Tab(number, nginx.port) for number in range(_TABS)], drupal.log))
    header = ("", "Confirmations", "Polls", "Run checks", "In all", "The tab with most")
    table("Requests to Drupal a minute, per idle tab", header, rows)


async def _watch(tabs: list[Tab], log: Path) -> list[tuple[str, ...]]:
    start, rows = time.perf_counter() + 0.5, []
    end = start + sum(_PERIODS.values())
    async with asyncio.TaskGroup() as running:
        for tab in tabs:
            opens_at = start + INTERVAL_SECONDS * tab.number / len(tabs)
            running.create_task(tab.keep_asking(opens_at, end))
        with log.open() as lines:
            for name, seconds in _PERIODS.items():
                await asyncio.sleep(seconds)
                rows.append((name, *_rates(lines.read(), seconds / 60)))
    return rows


def _rates(log: str, minutes: float) -> Iterator[str]:
    kinds, by_tab = Counter[str](), Counter[int]()
    for request in map(json.loads, log.splitlines()):
        ((session, run),) = re.findall(r"-(\d{12})/|pipeline/(\d+)", request["REQUEST_URI"])
        kind = "confirmation" if "HTTP_X_FLOWDROP_CONFIRM" in request else "request"
        kinds["run" if run else kind] += 1
        by_tab[int(run) - 100 if run else MANY.index(int(session))] += 1
    for count in (kinds["confirmation"], kinds["request"], kinds["run"], kinds.total()):
        yield f"{count / _TABS / minutes:.2f}"
    yield f"{max(by_tab.values()) / minutes:.1f}"
