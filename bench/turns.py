"""Running turns through nginx: what reaches Drupal, and what each turn costs the rest."""

import asyncio
import itertools
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from statistics import mean

from app.auth.cookie import login_key
from bench import reference_turn
from bench.browser import Browser, login_headers
from bench.data import MANY, METADATA
from bench.reference_turn import BURST_ROWS, BURSTS, TOTAL_SECONDS, Turn
from bench.rig import Rig, cpu_seconds, p99, require, table
from bench.tabs import behind_nginx
from tests.support.drupal import Drupal, message, messages_path

_RATES = (2, 8)
_DRUPAL_SECONDS = (0.05, 0.4)
_JOBS = 12
# Turn N has the login, the session and the run with this id plus N.
_FIRST_ID = 10_000
# One thread, since the site has one connection.
_WRITER = ThreadPoolExecutor(1)


def turns(rig: Rig) -> None:
    rows = []
    for test_mode, rate, seconds in itertools.product((True, False), _RATES, _DRUPAL_SECONDS):
        _add_turns(rig.site, int(rate * TOTAL_SECONDS))
        name = "Test mode" if test_mode else "Plain chat"
        rows.append((name, rate, seconds, *_measure(rig, test_mode, rate, seconds)))
        _remove_turns(rig.site)
    rows += (("Floor", rate, *"----", *_floor(rig, rate), "-", "-") for rate in _RATES)
    header = ("", "Turns a second", "Drupal takes, s", "Polls to Drupal", "Runs to Drupal")
    header += "The worst turn", "Sidecar", "Database", "nginx", "p99 ms"
    table("Requests to Drupal, and milliseconds of CPU, for each turn", header, rows)


def _measure(rig: Rig, test_mode: bool, rate: int, drupal_seconds: float) -> list[str]:
    with behind_nginx(rig, rig.sidecar(1)) as (sidecar, nginx, _, drupal):
        drupal.behave(seconds=drupal_seconds)
        processes = {"sidecar": sidecar, "database": rig.database, "nginx": nginx}
        cpu, finished = asyncio.run(
            reference_turn.measure(
                lambda number: _new_turn(rig.site, number, nginx.port, test_mode),
                rate,
                lambda: {name: cpu_seconds(each) for name, each in processes.items()},
            )
        )
        asked = Counter(request["REQUEST_URI"].partition("?")[0] for request in drupal.requests)
    require(all(turn.since == BURST_ROWS * len(BURSTS) for turn in finished), "a row was missed")
    polls = [asked[turn.messages_path] for turn in finished]
    runs = [asked[turn.run_path] for turn in finished]
    worst = max(map(sum, zip(polls, runs, strict=True)))
    waits = [wait for turn in finished for wait in turn.browser.waits]
    counts = f"{mean(polls):.1f}", f"{mean(runs):.1f}", str(worst)
    return [*counts, *(f"{ms:.1f}" for ms in cpu.values()), f"{p99(waits):.0f}"]


def _floor(rig: Rig, rate: int) -> list[str]:
    """Return the CPU of a plain chat whose polls go straight to a route that runs SELECT 1."""

    def new_turn(number: int) -> Turn:
        return Turn(Browser(number, floor.port, {}), "/plain", None, 0, lambda _: asyncio.sleep(0))

    with rig.floor(workers=1) as floor:
        cpu, _ = asyncio.run(
            reference_turn.measure(
                new_turn,
                rate,
                lambda: {"floor": cpu_seconds(floor), "database": cpu_seconds(rig.database)},
            )
        )
    return [f"{ms:.1f}" for ms in cpu.values()]


def _new_turn(site: Drupal, number: int, port: int, test_mode: bool) -> Turn:
    row_id = _FIRST_ID + number

    def write(since: int) -> None:
        numbers = range(since + 1, since + 1 + BURST_ROWS)
        site.add_messages([message(row_id, n, METADATA, content="x" * 300) for n in numbers])
        site.sql(
            "UPDATE flowdrop_job SET status = 'completed', changed = :now WHERE id = :job",
            now=int(time.time()),
            job=row_id * _JOBS + since,
        )

    return Turn(
        Browser(number, port, login_headers(f"turn{row_id}")),
        messages_path(row_id),
        f"/api/flowdrop/pipeline/{row_id}" if test_mode else None,
        since=0,
        burst=lambda turn: asyncio.wrap_future(_WRITER.submit(write, turn.since)),
    )


def _add_turns(site: Drupal, count: int) -> None:
    now = int(time.time())
    for number in range(count):
        row_id, uid = _FIRST_ID + number, MANY[number % len(MANY)]
        site.insert("sessions", {"uid": uid, "sid": login_key(f"turn{row_id}"), "timestamp": now})
        site.add_session(row_id, uid, status="running")
        running = {"status": "running", "changed": now}
        site.insert("flowdrop_pipeline", running | {"id": row_id, "uuid": f"run-{row_id}"})
        jobs = range(row_id * _JOBS, (row_id + 1) * _JOBS)
        text = {"input_data": "i" * 1040, "output_data": "o" * 1040}
        site.insert("flowdrop_job", *(running | text | {"id": n, "uuid": str(n)} for n in jobs))
        link = {"entity_id": row_id, "revision_id": row_id}
        links = (link | {"delta": n, "job_id_target_id": n} for n in jobs)
        site.insert("flowdrop_pipeline__job_id", *links)


def _remove_turns(site: Drupal) -> None:
    site.sql(f"DELETE FROM sessions WHERE uid >= {MANY[0]} AND timestamp > 0")
    for name, column in (
        ("flowdrop_session", "id"),
        ("flowdrop_session_message", "session_id"),
        ("flowdrop_pipeline", "id"),
        ("flowdrop_pipeline__job_id", "entity_id"),
        ("flowdrop_job", "id"),
    ):
        site.sql(f"DELETE FROM {name} WHERE {column} >= {_FIRST_ID}")
