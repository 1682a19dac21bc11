"""Export, search, the pages, deleting and pruning, with only Drupal's own indexes."""

import json
import subprocess
import tempfile
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from statistics import median

from bench.data import METADATA, key, key_entries
from bench.rig import bystander, p99, require, table
from db.connection.url import parse_url
from tests.support.drupal import ALICE, BOSS, Drupal, headers, messages_path, session_uuid
from tests.support.processes import COMMAND, Sidecar, environment, find_program, memory_mb

SIZES = (100_000, 1_000_000)
SESSION_ROWS = 50
_DAYS = 29
_DELETED_ROWS = 50_000
_FIRST = 100  # The first made-up session's id.
_POLL = f"{messages_path(3)}?since=120", headers("alice")
# What a script would read to work out turns.
_READ = (
    "SELECT session_id, sequence_number, role, status, timestamp, execution_id, metadata"
    " FROM flowdrop_session_message"
)
_AT_ONCE = 20  # Sessions whose rows lie interleaved.


def history(server_url: str, folder: Path) -> None:
    figures: dict[str, list[str]] = defaultdict(list)
    for size in SIZES:
        with closing(Drupal(server_url)) as site:
            _fill(site, size)
            for name, figure in _measure(site, folder, size):
                figures[name].append(figure)
    header = ("", *(f"{size:,} messages" for size in SIZES))
    table("History", header, ((name, *values) for name, values in figures.items()))


def _fill(site: Drupal, size: int) -> None:
    """Sessions of 25 turns over 29 days, each turn with its own run. Some are rated or failed."""
    sessions, start = size // SESSION_ROWS, int(time.time()) - _DAYS * 86400
    step = _DAYS * 86400 / size
    block = _AT_ONCE * SESSION_ROWS
    site.sql(
        f"""INSERT INTO flowdrop_session (id, uuid, name, workflow_id, status, uid, changed)
        SELECT {_FIRST} + seq, CONCAT('{session_uuid(0)[:24]}', LPAD({_FIRST} + seq, 12, '0')),
            CONCAT('Chat ', seq),
            IF(seq < {_DELETED_ROWS // SESSION_ROWS}, 'first', CONCAT('workflow_', seq MOD 8)),
            'completed', 10 + seq MOD 2000, {start} + (1 + seq DIV {_AT_ONCE}) * {block * step}
        FROM seq_0_to_{sessions - 1}"""
    )
    site.sql(
        f"""INSERT INTO flowdrop_session_message (uuid, session_id, sequence_number, role, content,
            timestamp, status, execution_id, node_id, metadata)
        SELECT UUID(), {_FIRST} + seq DIV {block} * {_AT_ONCE} + seq MOD {_AT_ONCE},
            1 + seq MOD {block} DIV {_AT_ONCE}, IF(seq DIV {_AT_ONCE} MOD 2, 'assistant', 'user'),
            CONCAT(REPEAT(CONCAT(MD5(seq), ' '), 9), IF(seq = 5, 'Zwölf', '')),
            {start} + seq * {step}, IF(seq MOD 97, 'completed', 'failed'),
            {_FIRST} + seq DIV {2 * _AT_ONCE} * {_AT_ONCE} + seq MOD {_AT_ONCE}, 'chat_output.1',
            IF(seq MOD 16, :plain, :rated)
        FROM seq_0_to_{size - 1}""",
        plain=METADATA,
        rated=json.dumps(json.loads(METADATA) | {"feedback": {"rating": "THUMBS_UP"}}),
    )
    site.sql(
        f"""INSERT INTO flowdrop_pipeline (id, uuid, status, root_pipeline_id)
        SELECT seq, UUID(), IF(seq MOD 199, 'completed', 'failed'), seq
        FROM seq_{_FIRST}_to_{_FIRST + size // 2}"""
    )
    site.sql("ANALYZE TABLE flowdrop_session, flowdrop_session_message, flowdrop_pipeline")


def _measure(site: Drupal, folder: Path, size: int) -> Iterator[tuple[str, str]]:
    settings = {"database_url": site.url, "write_database_url": site.url}
    output = f"--output={folder}/export"
    receipt, seconds, peak = _command(settings, "export", output)
    require(receipt["messages"] >= size, "the export is incomplete")
    yield "`export`", f"{receipt['messages'] / seconds:,.0f} rows/s in {peak:.0f} MB"
    receipt, seconds, _ = _command(settings, "export", "--search=zwolf", output)
    require(receipt["messages"] == 1, "the search missed its word")
    by_turn, seconds_by_turn, peak = _command(settings, "export", "--by=turn", output)
    yield (
        "`export --by turn`",
        f"{by_turn['turns'] / seconds_by_turn:,.0f} turns/s in {peak:.0f} MB",
    )
    yield "`export --search` for a rare word", f"{seconds:.1f} s"

    with Sidecar(folder, history_pages=True, api_keys=key_entries(BOSS), **settings) as sidecar:
        pages = {
            "The list": "/",
            "A transcript": f"/sessions/{session_uuid(_FIRST)}",
            "A search page, common word": "/?q=abc",
            "A search page, rare word": "/?q=zwolf",
        }
        yield from _turns(site, sidecar)
        with bystander(sidecar, _POLL) as waits:
            times = {
                name: median(_page_ms(sidecar, path) for _ in range(5))
                for name, path in pages.items()
            }
        yield from ((name, f"{ms:,.0f} ms") for name, ms in times.items())
        yield "A bystander's p99 meanwhile", f"{p99(waits):.0f} ms"

        with _writer(site, session=_FIRST) as waits:
            started = time.perf_counter()
            reply = sidecar.fetch("/api/v1/chatmessage/first", key(BOSS), "DELETE")
            seconds = time.perf_counter() - started
        require(reply.json.get("affected") == _DELETED_ROWS, "the DELETE failed")
        yield "A DELETE of 50,000 rows", f"{seconds:.1f} s; a writer waits up to {max(waits):.2f} s"

    site.add_session(7, ALICE, changed=int(time.time()))
    with _writer(site, session=7) as waits:
        receipt, seconds, _ = _command(settings, "prune", "--older-than=1", "--yes")
    speed = receipt["messages"] / seconds
    yield "`prune`", f"{speed:,.0f} rows/s; a writer waits up to {max(waits):.2f} s"

    site.add_session(8, ALICE)
    site.sql(
        f"""INSERT INTO flowdrop_session_message (uuid, session_id, content, timestamp, metadata)
        SELECT UUID(), 8, REPEAT(MD5(seq), 9), 1, :plain FROM seq_1_to_{_DELETED_ROWS}""",
        plain=METADATA,
    )
    with _writer(site, session=7) as waits:
        receipt, seconds, _ = _command(settings, "prune", "--older-than=1", "--yes")
    require(receipt["messages"] >= _DELETED_ROWS, "the long session stayed")
    figures = f"{seconds:.1f} s; a writer waits up to {max(waits):.2f} s"
    yield "`prune` of one session of 50,000", figures


def _turns(site: Drupal, sidecar: Sidecar) -> Iterator[tuple[str, str]]:
    """Time the pages that read every turn, against the `mariadb` client on the same rows."""
    url = parse_url(site.url)
    client = [find_program("mariadb"), "--no-defaults", "--quick", f"--host={url.host}"]
    client += f"--port={url.port}", f"--user={url.username}", url.database, f"--execute={_READ}"
    _page_ms(sidecar, "/")
    (worker,) = sidecar.workers
    before = memory_mb(worker, "VmHWM")
    with bystander(sidecar, _POLL) as alone:
        time.sleep(5)
    waits: list[float] = []
    for name, path in (("30 days of usage", "/usage"), ("Failed turns", "/turns?outcome=failed")):
        rounds = []
        for _ in range(5):
            started = time.perf_counter()
            subprocess.run(client, stdout=subprocess.DEVNULL, check=True)
            floor_ms = (time.perf_counter() - started) * 1000
            ms = _page_ms(sidecar, path)
            rounds.append((ms, ms / floor_ms))
        ms, ratio = map(median, zip(*rounds, strict=True))
        yield name, f"{ms / 1000:.2f} s, or {ratio:.1f} times the client"
        with bystander(sidecar, _POLL) as beside:
            for _ in range(3):
                _page_ms(sidecar, path)
        waits += beside
    yield "The worker's peak grows by", f"{memory_mb(worker, 'VmHWM') - before:.0f} MB"
    yield "A bystander's p99, before and beside", f"{p99(alone):.0f} and {p99(waits):.0f} ms"


def _command(settings: dict[str, str], *arguments: str) -> tuple[dict[str, int], float, float]:
    """Returns the receipt, the seconds taken and the peak memory in MB."""
    started = time.perf_counter()
    # A file, since the receipt of a prune would fill a pipe.
    with (
        tempfile.TemporaryFile() as receipt,
        subprocess.Popen(
            [COMMAND, *arguments, "--json"],
            env=environment(**settings),
            stdout=receipt,
            stderr=subprocess.DEVNULL,
        ) as process,
    ):
        peak = 0.0
        while process.poll() is None:
            with suppress(OSError, IndexError):  # It has just ended.
                peak = memory_mb(process.pid, "VmHWM")
            time.sleep(0.05)
        require(process.returncode == 0, f"{arguments[0]} failed")
        receipt.seek(0)
        return json.load(receipt), time.perf_counter() - started, peak


def _page_ms(sidecar: Sidecar, path: str) -> float:
    started = time.perf_counter()
    require(sidecar.fetch(f"/flowdrop-history{path}", key(BOSS)).status == 200, f"{path} failed")
    return (time.perf_counter() - started) * 1000


@contextmanager
def _writer(site: Drupal, session: int) -> Iterator[list[float]]:
    """Saves a row as Drupal would, 20 times a second. Yields each save's seconds."""
    waits: list[float] = []
    done = threading.Event()
    statements = (
        "BEGIN",
        f"INSERT INTO flowdrop_session_message (uuid, session_id) VALUES (UUID(), {session})",
        f"UPDATE flowdrop_session SET name = UUID() WHERE id = {session}",
        "UPDATE cachetags SET invalidations = invalidations + 1"
        " WHERE tag IN ('flowdrop_session_list', 'flowdrop_session_message_list')",
        "COMMIT",
    )

    def write() -> None:
        with site.engine.connect() as drupal:
            while not done.wait(0.05):
                started = time.perf_counter()
                for statement in statements:
                    drupal.exec_driver_sql(statement)
                waits.append(time.perf_counter() - started)

    with ThreadPoolExecutor() as pool:
        writing = pool.submit(write)
        try:
            yield waits
        finally:
            done.set()
        writing.result()
