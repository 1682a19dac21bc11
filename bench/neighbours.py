"""A bystander's empty polls beside one caller's heavy load, on the same worker."""

import json
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from statistics import median

from bench.data import MANY, MANY_ROWS, SIZED, SMALL_WORKFLOW, cookie, key, key_entries
from bench.rig import Request, Rig, bystander, p99, require, resident_mb, table
from tests.support.drupal import BOB, BOSS, message, messages_path
from tests.support.events import listeners
from tests.support.processes import Sidecar, eventually

_LONG, _ARTIFACTS, _LARGE_PAGE = SIZED[100_000], SMALL_WORKFLOW[0], SMALL_WORKFLOW[1]
_POLL = f"{messages_path(MANY[0])}?since={MANY_ROWS}", cookie(MANY[0])
_EXPORT = "/api/v1/chatmessage/large", key(BOSS)
_LOAD_SECONDS = 10
_STALL_SECONDS = 40


def neighbours(rig: Rig) -> None:
    cells = [[f"cell {n}", n, n / 7] for n in range(115_000)]
    for number in range(MANY_ROWS + 1, MANY_ROWS + 4):
        rig.site.add_messages([message(_ARTIFACTS, number, {"toolArtifacts": cells})])
        rig.site.add_messages([message(_LARGE_PAGE, number, content="x" * 5_000_000)])
    megabytes = len(json.dumps(cells)) / 1e6
    loads = {
        "No load": _nothing,
        "Two exports of 200,000 rows": _two_exports,
        "One user opens 16 exports": _many_exports,
        "Eight streams catch up on 100,000 rows": _catching_up,
        f"Five tabs load three rows of {megabytes:.1f} MB of artifacts": _artifacts,
        "One UPDATE under 4,000 long polls, on two workers": lambda server: _woken_at_once(
            server, rig
        ),
        "Paging `chatmessage?limit=10` through 111,100 rows": _paging,
        "An export read at 20 KB/s": _slow_reader,
        "20 readers stall on a 15 MB page": _stalled_readers,
    }
    rows = []
    for name, load in loads.items():
        workers = 1 + ("two workers" in name)
        with rig.sidecar(workers, api_keys=key_entries(BOSS, BOB)) as sidecar:
            with bystander(sidecar, _POLL) as waits:
                outcome = load(sidecar)
            require('"status":503' not in sidecar.log, f"{name}: a request got 503")
            require("watcher_failed" not in sidecar.log, f"{name}: the watcher failed")
        rows.append((name, f"{median(waits):.0f}", f"{p99(waits):.0f}", outcome))
    rig.site.sql(
        f"DELETE FROM flowdrop_session_message WHERE session_id IN ({_ARTIFACTS}, {_LARGE_PAGE})"
        f" AND sequence_number > {MANY_ROWS}"
    )
    table("A bystander's empty poll", ("Beside", "p50 ms", "p99 ms", "The load itself"), rows)


@contextmanager
def _curls(sidecar: Sidecar, request: Request, count: int) -> Iterator[list[subprocess.Popen]]:
    """Other processes, so that reading the load does not delay the bystander's own clock."""
    headers = [f"-H{name}: {value}" for name, value in request[1].items()]
    command = [
        "curl",
        "-sf",
        "--noproxy",
        "*",
        *headers,
        f"http://127.0.0.1:{sidecar.port}{request[0]}",
    ]
    with ExitStack() as stack:
        clients = [
            stack.enter_context(subprocess.Popen(command, stdout=subprocess.DEVNULL))
            for _ in range(count)
        ]
        for client in clients:
            stack.callback(client.kill)
        yield clients


def _send(stack: ExitStack, sidecar: Sidecar, request: Request) -> socket.socket:
    connection = stack.enter_context(socket.create_connection(("127.0.0.1", sidecar.port), 60))
    headers = "".join(f"{name}: {value}\r\n" for name, value in request[1].items())
    connection.sendall(f"GET {request[0]} HTTP/1.0\r\nHost: 127.0.0.1\r\n{headers}\r\n".encode())
    return connection


def _small_exports(sidecar: Sidecar) -> str:
    slowest = 0.0
    for _ in range(_LOAD_SECONDS):
        started = time.perf_counter()
        rows = sidecar.fetch("/api/v1/chatmessage/support_bot", key(BOB)).json
        slowest = max(slowest, time.perf_counter() - started)
        require(len(rows) == 4, "another user's export failed")
        time.sleep(1)
    return f"another user's export takes up to {slowest:.2f} s"


def _nothing(_sidecar: Sidecar) -> str:
    time.sleep(3)
    return ""


def _two_exports(sidecar: Sidecar) -> str:
    started, before = time.perf_counter(), resident_mb(sidecar)
    with _curls(sidecar, _EXPORT, 2) as clients:
        others = _small_exports(sidecar)
        require([client.wait() for client in clients] == [0, 0], "an export was cut")
    growth = resident_mb(sidecar, "VmHWM") - before
    return f"both whole in {time.perf_counter() - started:.0f} s and {growth:.0f} MB; {others}"


def _many_exports(sidecar: Sidecar) -> str:
    with _curls(sidecar, _EXPORT, 16):
        return _small_exports(sidecar)


def _catching_up(sidecar: Sidecar) -> str:
    with _curls(sidecar, (f"{messages_path(_LONG)}/stream?since=0", cookie(_LONG)), 8) as clients:
        time.sleep(_LOAD_SECONDS)
        require(all(client.poll() is None for client in clients), "a stream ended")
    return "no 503"


def _artifacts(sidecar: Sidecar) -> str:
    started = time.perf_counter()
    with _curls(
        sidecar, (f"{messages_path(_ARTIFACTS)}?since={MANY_ROWS}", cookie(_ARTIFACTS)), 5
    ) as tabs:
        require({tab.wait() for tab in tabs} == {0}, "a page of artifacts failed")
    return f"all served in {time.perf_counter() - started:.1f} s"


def _woken_at_once(sidecar: Sidecar, rig: Rig) -> str:
    with ExitStack() as stack:
        held = []
        for session in [*MANY] * 4:
            path = f"{messages_path(session)}?since={MANY_ROWS}&wait=30"
            held.append(_send(stack, sidecar, (path, cookie(session))))
            time.sleep(0.001)
        eventually(lambda: listeners(sidecar) == len(held))
        started = time.perf_counter()
        rig.site.sql(
            "UPDATE flowdrop_session SET status = IF(status = 'idle', 'completed', 'idle')"
        )
        require({each.recv(12)[9:] for each in held} == {b"200"}, "a long poll failed")
        return f"all get 200 within {time.perf_counter() - started:.1f} s"


def _paging(sidecar: Sidecar) -> str:
    started, pages = time.perf_counter(), 40
    for page in range(1, pages * 250, 250):
        rows = sidecar.fetch(f"/api/v1/chatmessage/sized?limit=10&page={page}", key(BOSS)).json
        require(len(rows) == 10, "a page is incomplete")
    return f"{(time.perf_counter() - started) / pages * 1000:.0f} ms a page"


def _slow_reader(sidecar: Sidecar) -> str:
    with ExitStack() as stack:
        connection = _send(stack, sidecar, _EXPORT)
        for _ in range(_STALL_SECONDS * 10):
            connection.recv(2000)
            time.sleep(0.1)
        require("response_aborted" not in sidecar.log, "a steady reader was dropped")
    return f"not cut in {_STALL_SECONDS} s"


def _stalled_readers(sidecar: Sidecar) -> str:
    before = resident_mb(sidecar)
    request = f"{messages_path(_LARGE_PAGE)}?since={MANY_ROWS}", cookie(_LARGE_PAGE)
    with ExitStack() as stack:
        readers = [_send(stack, sidecar, request) for _ in range(20)]
        time.sleep(_STALL_SECONDS)
        sizes = [len(stack.enter_context(each.makefile("rb")).read()) for each in readers]
        require(max(sizes) < 15_000_000, "a stalled reader was kept")
    return (
        f"all dropped; the worker's peak grows by {resident_mb(sidecar, 'VmHWM') - before:.0f} MB"
    )
