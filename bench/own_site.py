"""The sidecar beside your own Drupal. It only reads."""

import asyncio
import json
import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from statistics import mean, median
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from app.cli.common import connected_site, settings_from_environment
from app.cli.site_client import Login, SiteClient
from bench import reference_turn
from bench.browser import Browser
from bench.reference_turn import BURST_ROWS, Turn
from bench.rig import WORKERS, cpu_seconds, require, table, wrk
from db.tools.diagnostics import recent_sessions
from tests.support import proxies
from tests.support.processes import COMMAND, Process, Sidecar, find_program

_CONNECTIONS = 8
_TURNS_A_SECOND = 2
# How the names of each kind of process start. Under mod_php, PHP is part of the web server.
_PROGRAMS = {
    "Database": ("mariadbd", "mysqld"),
    "Web server": ("nginx", "apache2", "httpd"),
    "PHP": ("php",),
}
# Comes before any other location with a pattern, so every request that nginx keeps goes to Drupal.
_TO_DRUPAL = """location ~ . {{
    proxy_pass {origin};
    proxy_set_header Host $http_host;
    proxy_set_header X-Forwarded-Proto {scheme};
    proxy_buffer_size 64k;
    proxy_buffers 8 64k;
    access_log {log};
}}"""


class Chat(NamedTuple):
    """One of the login's sessions."""

    drupal: SiteClient
    origin: str
    path: str
    rows: list[dict[str, Any]]


class Front(NamedTuple):
    """The benchmark's own servers, in front of Drupal."""

    nginx: Process
    sidecar: Sidecar | None
    # The requests that went on to Drupal.
    drupal_log: Path


def compare(url: str, cookie: str, run_id: int | None, rounds: int, seconds: int) -> None:
    chat = _longest_chat(url, cookie)
    runs = [row["executionId"] for row in chat.rows if row.get("executionId", "").isdecimal()]
    require(run_id or runs, "that session names no run, so give one with --run")
    with tempfile.TemporaryDirectory() as folder:
        _compare_turns(chat, Path(folder), run_id or runs[-1])
        _compare_rates(chat, Path(folder), rounds, seconds)


def _longest_chat(url: str, cookie: str) -> Chat:
    settings = settings_from_environment()
    drupal = SiteClient(settings, url, None, Login(cookie))
    with connected_site(settings) as site:
        uid = drupal.caller(site).uid
        sessions = recent_sessions(site.current().store, uid, own=True, count=20)
    origin, chats = urlsplit(url)._replace(path="").geturl(), []
    for path in map(drupal.poll_path, sessions):
        reply = drupal.request(f"{path}?latest=true&limit=50", drupal.login_headers())
        require(not reply.from_sidecar, "that URL must reach Drupal directly")
        if reply.status == 200 and len(rows := json.loads(reply.body)["data"]) >= BURST_ROWS:
            chats.append(Chat(drupal, origin, drupal.base_path + path, rows))
    require(chats, f"Drupal served that cookie no session with {BURST_ROWS} messages")
    return max(chats, key=lambda chat: len(chat.rows))


def _compare_turns(chat: Chat, folder: Path, run_id: int) -> None:
    run_path = f"{chat.drupal.base_path}/api/flowdrop/pipeline/{run_id}"
    rows = []
    for name, path in (("Test mode", run_path), ("Plain chat", None)):
        totals = []
        for label, with_sidecar in (("Drupal alone", False), ("with the sidecar", True)):
            with _own_nginx(chat, Path(tempfile.mkdtemp(dir=folder)), with_sidecar) as front:
                cpu, finished = _replay(chat, path, front)
            callers = [line.split()[0] for line in front.drupal_log.read_text().splitlines()]
            asked = mean(callers.count(turn.browser.address) for turn in finished)
            totals.append(sum(cpu.values()))
            costs = (f"{ms:.0f}" for ms in (*cpu.values(), totals[-1]))
            rows.append(
                (f"{name}, {label}", f"{asked:.1f}", *costs, f"{totals[0] / totals[-1]:.1f}")
            )
    header = ("", "Requests to Drupal", "Sidecar", *_PROGRAMS, "In all", "Ratio")
    table("Milliseconds of this machine's CPU for each turn", header, rows)


def _replay(chat: Chat, run_path: str | None, front: Front) -> reference_turn.Measurement:
    """Nothing is written: for a burst, the tab forgets its newest rows, and all it has cached."""
    login = {k: v for k, v in chat.drupal.login_headers().items() if k in ("Host", "Cookie")}

    async def burst(turn: Turn) -> None:
        turn.since = chat.rows[-BURST_ROWS]["sequenceNumber"] - 1
        turn.browser.clear_cache()

    def new_turn(number: int) -> Turn:
        since = chat.rows[-1]["sequenceNumber"]
        return Turn(Browser(number, front.nginx.port, login), chat.path, run_path, since, burst)

    def cpu() -> dict[str, float]:
        return {"Sidecar": cpu_seconds(front.sidecar) if front.sidecar else 0} | _cpu_by_program()

    return asyncio.run(reference_turn.measure(new_turn, _TURNS_A_SECOND, cpu))


@contextmanager
def _own_nginx(chat: Chat, folder: Path, with_sidecar: bool) -> Iterator[Front]:
    program, public, log = find_program("nginx"), chat.drupal.public, folder / "drupal.log"
    require(program, "it needs nginx")
    sidecar = _sidecar(chat, folder, workers=1)
    if with_sidecar:
        (folder / "web").mkdir()
        proxies.install("nginx", folder, None, [sidecar.port], site={"urls": [public.geturl()]})
    lines = _TO_DRUPAL.format(origin=chat.origin, scheme=public.scheme, log=log)
    with ExitStack() as stack:
        # No request reaches the PHP location, whose port this is.
        nginx = stack.enter_context(proxies.nginx(program, folder, 9, below=lines))
        if with_sidecar:
            sidecar.options["env"]["FLOWDROP_DRUPAL_URL"] = f"http://127.0.0.1:{nginx.port}"
            stack.enter_context(sidecar)
        yield Front(nginx, sidecar if with_sidecar else None, log)


def _sidecar(chat: Chat, folder: Path, workers: int) -> Sidecar:
    settings = {
        name.removeprefix("FLOWDROP_"): value
        for name, value in os.environ.items()
        if name.startswith("FLOWDROP_")
    }
    # The benchmark's own requests are not HTTPS, which would change the cookie's name.
    settings = {"COOKIE_NAME": chat.drupal.cookie_name} | settings | {"DRUPAL_URL": "none"}
    return Sidecar(folder, (COMMAND, "serve", f"--workers={workers}"), **settings)


def _cpu_by_program() -> dict[str, float]:
    """Return the CPU seconds of this machine's servers, with their ended children."""
    seconds = dict.fromkeys(_PROGRAMS, 0.0)
    for path in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):  # The process has ended.
            name, _, fields = path.read_text().partition(" (")[2].rpartition(") ")
            for kind, starts in _PROGRAMS.items():
                if name.startswith(starts):
                    seconds[kind] += sum(map(int, fields.split()[11:15])) / os.sysconf("SC_CLK_TCK")
    return seconds


def _compare_rates(chat: Chat, folder: Path, rounds: int, seconds: int) -> None:
    last = chat.rows[-1]["sequenceNumber"]
    queries = {
        "Empty poll": f"since={last}",
        "One new row": f"since={last - 1}&limit=1",
        f"Page of {len(chat.rows)}": "latest=true&limit=50",
    }
    rows = []
    with _sidecar(chat, folder, WORKERS) as sidecar:
        for name, query in queries.items():
            requests = [(f"{chat.path}?{query}", chat.drupal.login_headers())]
            servers = (chat.origin, f"http://127.0.0.1:{sidecar.port}")
            pairs = [
                [wrk(server, requests, seconds, _CONNECTIONS).per_second for server in servers]
                for _ in range(rounds)
            ]
            speeds = (f"{median(column):,.0f}" for column in zip(*pairs, strict=True))
            rows.append((name, *speeds, f"{median(ours / theirs for theirs, ours in pairs):.1f}"))
    table("Requests a second beside Drupal", ("", "Drupal", "Sidecar", "Ratio"), rows)
