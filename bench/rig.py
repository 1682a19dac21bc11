"""Starts servers and measures load, for every part of the benchmark."""

import subprocess
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from bench.data import Tokens
from tests.support.drupal import Drupal
from tests.support.processes import COMMAND, Sidecar, memory_mb

WORKERS = 2
CONNECTIONS = 8

Request = tuple[str, dict[str, str]]


class Load(NamedTuple):
    per_second: float
    p50: float
    p99: float


class Rig:
    def __init__(self, site: Drupal, folder: Path) -> None:
        self.site, self.folder, self.tokens = site, folder, Tokens(folder)
        self._url = site.account("SELECT ON *")

    def sidecar(self, workers: int = WORKERS, **settings: object) -> Sidecar:
        command = (COMMAND, "serve", f"--workers={workers}")
        key = self.tokens.public_key
        return Sidecar(
            self.folder, command, database_url=self._url, oauth_public_key=key, **settings
        )

    def floor(self) -> Sidecar:
        root = f"PYTHONPATH={Path(__file__).parents[1]}"
        command = ("env", root, sys.executable, "-m", "bench.floor", str(WORKERS))
        return Sidecar(self.folder, command, database_url=self._url)

    def wrk(self, server: Sidecar, requests: Sequence[Request], seconds: int) -> Load:
        listed = self.folder / "requests"
        lines = (f"{path}\t{k}\t{v}\n" for path, headers in requests for k, v in headers.items())
        listed.write_text("".join(lines))
        command = ["wrk", "-t1", f"-c{CONNECTIONS}", f"-d{seconds}", "--timeout=10"]
        command += ["-s", str(Path(__file__).with_name("requests.lua"))]
        command += [f"http://127.0.0.1:{server.port}", "--", str(listed)]
        *figures, failed = subprocess.check_output(command, text=True).splitlines()[-1].split()
        require(failed == "0", f"{failed} requests like {requests[0][0]} did not get 200")
        server.log_path.write_bytes(b"")  # Written as shipped, but not kept.
        return Load(*map(float, figures))


def resident_mb(server: Sidecar, measure: str = "VmRSS") -> float:
    return max(memory_mb(pid, measure) for pid in server.workers)


def require(holds: object, fault: str) -> None:
    if not holds:
        sys.exit(f"The benchmark failed: {fault}.")


def table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print(f"\n## {title}\n")
    for row in (header, ["---"] * len(header), *rows):
        print("|", " | ".join(map(str, row)), "|", flush=True)
