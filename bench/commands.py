"""Times a command, and a writer that stands in for Drupal meanwhile."""

import json
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from bench.rig import repeating, require
from tests.support.drupal import Drupal
from tests.support.processes import COMMAND, environment, memory_mb


def run_command(site: Drupal, *arguments: str) -> tuple[dict[str, Any], float, float]:
    """Return the receipt, the seconds taken and the peak memory in MB."""
    env = environment(database_url=site.url, write_database_url=site.url)
    started, peak = time.perf_counter(), 0.0
    # A file, since the receipt would fill a pipe.
    with tempfile.TemporaryFile() as receipt:
        command = [COMMAND, *arguments, "--json"]
        with subprocess.Popen(command, env=env, stdout=receipt, stderr=subprocess.DEVNULL) as child:
            while child.poll() is None:
                with suppress(OSError, IndexError):  # It has just ended.
                    peak = memory_mb(child.pid, "VmHWM")
                time.sleep(0.05)
        require(child.returncode == 0, f"{arguments[0]} failed")
        receipt.seek(0)
        return json.load(receipt), time.perf_counter() - started, peak


@contextmanager
def writer(site: Drupal, *statements: str) -> Iterator[list[float]]:
    """Run the statements as one transaction, 20 times a second. Yields each one's milliseconds."""

    def write() -> None:
        for statement in ("BEGIN", *statements, "COMMIT"):
            drupal.exec_driver_sql(statement)

    with site.engine.connect() as drupal, repeating(write, 0.05) as waits:
        yield waits
