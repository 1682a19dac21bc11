"""Starts real programs on loopback, and ends them."""

import itertools
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from http.client import HTTPConnection
from pathlib import Path
from typing import NamedTuple

from app.server import launcher
from tests.support.forking import ForkedServer

ROOT = Path(__file__).parents[2]
BIN = Path(sys.executable).parent
COMMAND = str(BIN / "flowdrop-sidecar")


def find_program(*names):
    path = os.pathsep.join([os.environ.get("PATH", ""), "/usr/sbin", "/usr/local/sbin"])
    return next(filter(None, (shutil.which(name, path=path) for name in names)), None)


def _ports():
    """Below the kernel's own range, and apart for each test process, so none is taken twice."""
    worker = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0")[2:]) % 20
    for count in itertools.count(os.getpid()):
        yield 12_000 + worker * 1000 + count % 1000


_PORTS = _ports()


def free_port():
    for port in _PORTS:
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return port
    return None


def eventually(condition, seconds=30):
    """Returns the condition's first true result."""
    deadline, pause = time.monotonic() + seconds, 0.005
    while True:
        with suppress(OSError):
            if result := condition():
                return result
        assert time.monotonic() < deadline, f"not within {seconds} s"
        time.sleep(pause)
        pause = min(2 * pause, 0.05)


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def environment(**settings):
    """This process's environment with only these FLOWDROP_ settings. By default, SQL decides."""
    inherited = {k: v for k, v in os.environ.items() if not k.startswith("FLOWDROP_")}
    inherited.pop("PYTHONDONTWRITEBYTECODE", None)  # Each server would compile the app anew.
    settings = {"drupal_url": "none"} | settings
    return inherited | {f"FLOWDROP_{k.upper()}": str(v) for k, v in settings.items()}


def start_command(arguments, settings):
    """Starts the command with its output piped. It heeds SIGHUP even if the tests run in nohup."""
    return subprocess.Popen(
        [COMMAND, *arguments],
        env=environment(**settings),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),
    )


class Reply(NamedTuple):
    status: int
    headers: object
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


def fetch(port, path, headers=None, method="GET", body=None, source="127.0.0.1"):
    connection = HTTPConnection("127.0.0.1", port, timeout=60, source_address=(source, 0))
    try:
        connection.request(method, path, body, headers or {})
        response = connection.getresponse()
        return Reply(response.status, response.headers, response.read())
    finally:
        connection.close()


class Process:
    """A server in a process group of its own."""

    def __init__(self, command, port, log_path, **options):
        self.command, self.port, self.log_path, self.options = command, port, log_path, options
        self.popen = None

    def start(self):
        self.popen = self.launch()
        try:
            eventually(lambda: self.popen.poll() is not None or self.is_up(), 90)
            assert self.popen.poll() is None, self.log
        except BaseException:
            self.kill()
            raise
        return self

    def launch(self):
        with self.log_path.open("ab") as log:
            return subprocess.Popen(
                self.command, stdout=log, stderr=log, start_new_session=True, **self.options
            )

    def is_up(self):
        return is_listening(self.port)

    def stop(self):
        self.popen.terminate()
        return self.popen.wait(60)

    def kill(self):
        if self.popen.poll() is None:
            os.killpg(self.popen.pid, signal.SIGKILL)
            # A child may hold the socket a moment longer than its parent.
            eventually(lambda: not is_listening(self.port))
        self.popen.wait()

    def fetch(self, *arguments, **options):
        return fetch(self.port, *arguments, **options)

    @property
    def log(self):
        return self.log_path.read_text(errors="replace")

    @property
    def workers(self):
        pid = self.popen.pid
        return list(map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split()))

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()


class Sidecar(Process):
    def __init__(self, folder, command=None, **settings):
        """By default, runs the server that `serve` runs, without the command's own start-up."""
        port = free_port()
        env = environment(**settings) | {"TMPDIR": str(folder)}
        bind = f"127.0.0.1:{port}"
        command = [*command, f"--bind={bind}"] if command else launcher.command(bind, 1)
        super().__init__(command, port, folder / f"sidecar-{port}.log", env=env, cwd=folder)

    def is_up(self):
        return self.fetch("/healthz").status == 200

    @property
    def events(self):
        return [json.loads(line) for line in self.log.splitlines()]


class ForkedSidecar(Sidecar):
    """The same server, started far more quickly. `factory` may name a module in the folder."""

    def __init__(self, folder, factory="app.factory:app_from_environment", **settings):
        super().__init__(folder, **settings)
        self._factory = factory

    def launch(self):
        return ForkedServer(f"127.0.0.1:{self.port}", self._factory, self.log_path, **self.options)


def memory_mb(pid, measure="VmRSS"):
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.split(f"{measure}:")[1].split()[0]) / 1024
