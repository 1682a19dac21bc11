"""Starts servers and measures load, for every part of the benchmark."""

import os
import resource
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from statistics import quantiles
from typing import NamedTuple

from bench.data import Tokens
from tests.support.drupal import Drupal
from tests.support.processes import COMMAND, Process, Sidecar, memory_mb

WORKERS = 2
CONNECTIONS = 64

Request = tuple[str, dict[str, str]]


class Load(NamedTuple):
    per_second: float
    p50: float
    p99: float


class Rig:
    def __init__(self, database: Process, site: Drupal, folder: Path) -> None:
        self.database = database
        self.site, self.folder, self.tokens = site, folder, Tokens(folder)
        self.url = site.account("SELECT ON *")

    def sidecar(
        self, workers: int = WORKERS, program: str = COMMAND, **settings: object
    ) -> Sidecar:
        command = (program, "serve", f"--workers={workers}")
        key = self.tokens.public_key
        return Sidecar(
            self.folder, command, database_url=self.url, oauth_public_key=key, **settings
        )

    def floor(self, workers: int = WORKERS) -> Sidecar:
        root = f"PYTHONPATH={Path(__file__).parents[1]}"
        command = ("env", root, sys.executable, "-m", "bench.floor", str(workers))
        return Sidecar(self.folder, command, database_url=self.url)

    def wrk(
        self,
        server: Sidecar,
        requests: Sequence[Request],
        seconds: int,
        connections: int = CONNECTIONS,
    ) -> Load:
        load = wrk(f"http://127.0.0.1:{server.port}", requests, seconds, connections)
        server.log_path.write_bytes(b"")  # Written as shipped, but not kept.
        return load


def wrk(url: str, requests: Sequence[Request], seconds: int, connections: int) -> Load:
    with tempfile.NamedTemporaryFile("w") as listed:
        for path, headers in requests:
            print(
                path,
                *(f"{name}\t{value}" for name, value in headers.items()),
                sep="\t",
                file=listed,
            )
        listed.flush()
        command = ["wrk", "-t1", f"-c{connections}", f"-d{seconds}", "--timeout=10"]
        command += ["-s", str(Path(__file__).with_name("requests.lua")), url, "--", listed.name]
        *figures, failed = subprocess.check_output(command, text=True).splitlines()[-1].split()
    require(failed == "0", f"{failed} requests like {requests[0][0]} did not get 200")
    return Load(*map(float, figures))


@contextmanager
def repeating(action: Callable[[], object], pause: float) -> Iterator[list[float]]:
    """Repeat an action while the block runs, at least twice. Yields each one's milliseconds."""
    waits: list[float] = []
    done = threading.Event()

    def repeat() -> None:
        while not done.wait(pause) or len(waits) < 2:
            started = time.perf_counter()
            action()
            waits.append((time.perf_counter() - started) * 1000)

    with ThreadPoolExecutor() as pool:
        running = pool.submit(repeat)
        try:
            yield waits
        finally:
            done.set()
        running.result()


def bystander(sidecar: Sidecar, request: Request) -> AbstractContextManager[list[float]]:
    """Poll every 10 ms while the block runs. Yields the list of waits, in milliseconds."""

    def poll() -> None:
        require(sidecar.fetch(*request).status == 200, "a bystander's poll failed")

    sidecar.fetch(*request)
    return repeating(poll, 0.01)


def p99(values: Sequence[float]) -> float:
    return quantiles(values, n=100, method="inclusive")[98]


def raise_file_limit() -> None:
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 32768), hard))


def cpu_seconds(server: Process) -> float:
    """Return the CPU time of a server and its workers."""
    ticks = 0
    for each in (server.popen.pid, *server.workers):
        ticks += sum(map(int, Path(f"/proc/{each}/stat").read_text().split(")")[1].split()[11:13]))
    return ticks / os.sysconf("SC_CLK_TCK")


def resident_mb(server: Sidecar, measure: str = "VmRSS") -> float:
    return max(memory_mb(pid, measure) for pid in server.workers)


def require(holds: object, fault: str) -> None:
    if not holds:
        sys.exit(f"The benchmark failed: {fault}.")


def table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print(f"\n## {title}\n")
    for row in (header, ["---"] * len(header), *rows):
        print("|", " | ".join(map(str, row)), "|", flush=True)
