"""Flowise's GET of a whole workflow: time, memory, and what it does to polls."""

import hashlib
import json
import time
from concurrent.futures import Future, ThreadPoolExecutor
from statistics import quantiles

from bench.data import MANY, MANY_ROWS, SMALL_WORKFLOW, cookie
from bench.rig import Rig, require, resident_mb, table
from tests.support.drupal import BOSS, messages_path
from tests.support.processes import Sidecar

_KEY = {"Authorization": "Bearer bench"}


def export(rig: Rig) -> None:
    rows = []
    for workflow, sessions in (("small", SMALL_WORKFLOW), ("large", MANY)):
        count = len(sessions) * MANY_ROWS
        keys = f"{BOSS}:{hashlib.sha256(b'bench').hexdigest()}"
        with rig.sidecar(workers=1, api_keys=keys) as sidecar, ThreadPoolExecutor() as pool:
            sidecar.fetch("/api/v1/chatmessage/support_bot", _KEY)
            before, started = resident_mb(sidecar), time.perf_counter()
            listing = pool.submit(sidecar.fetch, f"/api/v1/chatmessage/{workflow}", _KEY)
            waits = quantiles(_poll_until(sidecar, listing), n=100)
            seconds = time.perf_counter() - started
            growth = resident_mb(sidecar, "VmHWM") - before
        body = listing.result().body
        require(len({row["id"] for row in json.loads(body)}) == count, "the export is incomplete")
        figures = (len(body) / 2**20, seconds, growth, waits[49], waits[98])
        rows.append((f"{count:,}", *(f"{figure:.1f}" for figure in figures)))
    header = ("Messages", "MB sent", "Seconds", "Peak growth, MB", "Poll p50 ms", "Poll p99 ms")
    table("Export, on one worker that is polled meanwhile", header, rows)


def _poll_until(sidecar: Sidecar, finished: Future[object]) -> list[float]:
    waits = []
    while not finished.done():
        started = time.perf_counter()
        reply = sidecar.fetch(f"{messages_path(MANY[0])}?since={MANY_ROWS}", cookie(MANY[0]))
        require(reply.status == 200, "a poll failed during the export")
        waits.append((time.perf_counter() - started) * 1000)
        time.sleep(0.01)
    return waits
