"""Export, search, the pages and DELETE on agents' turns, with only Drupal's own indexes."""

import subprocess
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from statistics import median

from bench.commands import run_command, writer
from bench.data import METADATA, key, key_entries
from bench.rig import bystander, p99, require, table
from db.connection.url import parse_url
from tests.support.drupal import BOSS, Drupal, headers, messages_path, session_uuid
from tests.support.processes import Sidecar, find_program, memory_mb

# A question, a notice, 23 steps, a sub-workflow's output and the reply.
TURN_ROWS = 27
# Rows in all, and turns to a session.
SHAPES = ((100_000, 2), (1_000_000, 2), (1_000_000, 185))
_DAYS = 29
_DELETED_ROWS = 45_000
_FIRST = 100  # The first made-up session's id.
_POLL = f"{messages_path(3)}?since=120", headers("alice")
# What a script would read to work out turns and steps.
_READ = (
    "SELECT session_id, sequence_number, role, status, timestamp, execution_id, node_id,"
    " LEFT(content, 120), metadata FROM flowdrop_session_message"
)
# Saves a row as Drupal would, in a session of the recorded site.
_SAVE = (
    "INSERT INTO flowdrop_session_message (uuid, session_id) VALUES (UUID(), 1)",
    "UPDATE flowdrop_session SET name = UUID() WHERE id = 1",
    "UPDATE cachetags SET invalidations = invalidations + 1"
    " WHERE tag IN ('flowdrop_session_list', 'flowdrop_session_message_list')",
)
_AT_ONCE = 20  # Sessions whose rows lie interleaved.


def history(server_url: str, folder: Path) -> None:
    figures: dict[str, list[str]] = defaultdict(list)
    for size, turns in SHAPES:
        with closing(Drupal(server_url)) as site:
            _fill(site, size, turns * TURN_ROWS)
            for name, figure in _measure(site, folder):
                figures[name].append(figure)
    header = ("", *(f"{size:,} rows, {turns * TURN_ROWS:,} a session" for size, turns in SHAPES))
    table("History", header, ((name, *values) for name, values in figures.items()))


def _fill(site: Drupal, size: int, session_rows: int) -> None:
    """Turns over 29 days, each with its own run. Some steps and some runs fail."""
    block = _AT_ONCE * session_rows
    size = round(size / block) * block
    start, step = int(time.time()) - _DAYS * 86400, _DAYS * 86400 / size
    site.sql(
        f"""INSERT INTO flowdrop_session (id, uuid, name, workflow_id, status, uid, changed)
        SELECT {_FIRST} + seq, CONCAT('{session_uuid(0)[:24]}', LPAD({_FIRST} + seq, 12, '0')),
            CONCAT('Chat ', seq),
            IF(seq < {_DELETED_ROWS // session_rows}, 'first', CONCAT('workflow_', seq MOD 8)),
            'completed', 10 + seq MOD 2000, {start} + (1 + seq DIV {_AT_ONCE}) * {block * step}
        FROM seq_0_to_{size // session_rows - 1}"""
    )
    site.sql(
        f"""INSERT INTO flowdrop_session_message (uuid, session_id, sequence_number, role, content,
            timestamp, status, execution_id, node_id, metadata)
        SELECT UUID(), {_FIRST} + seq DIV {block} * {_AT_ONCE} + seq MOD {_AT_ONCE},
            1 + seq MOD {block} DIV {_AT_ONCE},
            CASE WHEN n = 0 THEN 'user' WHEN n = 1 THEN 'system' WHEN n < 25 THEN 'log'
                ELSE 'assistant' END,
            CASE WHEN n = 0 THEN CONCAT(MD5(seq), IF(seq = 5, ' Zwölf', '?'))
                WHEN n = 1 THEN 'started'
                WHEN n = 25 THEN JSON_OBJECT('found', MD5(seq))
                WHEN n = 26 THEN REPEAT(CONCAT(MD5(seq), ' '), 90 + seq MOD 360)
                WHEN seq MOD 499 = 0 THEN 'failed: provider timed out'
                ELSE CONCAT('completed in ', ms, 'ms') END,
            {start} + seq * {step}, 'completed',
            {_FIRST} + seq DIV {TURN_ROWS * _AT_ONCE} * {_AT_ONCE} + seq MOD {_AT_ONCE},
            IF(n > 1, CONCAT('node.', n), NULL),
            CASE WHEN n = 0 THEN JSON_OBJECT('origin', 'user')
                WHEN n = 1 THEN JSON_OBJECT('display', 'notice')
                WHEN n = 25 THEN JSON_OBJECT('workflow_id', 'lookup')
                ELSE JSON_SET(:plain, '$.duration', ms, '$.nodeLabel', CONCAT('Step ', n)) END
        FROM (SELECT seq, seq DIV {_AT_ONCE} MOD {TURN_ROWS} AS n, CRC32(seq) MOD 4000 AS ms
            FROM seq_0_to_{size - 1}) AS numbers""",
        plain=METADATA,
    )
    site.sql(
        f"""INSERT INTO flowdrop_pipeline (id, uuid, status, root_pipeline_id)
        SELECT seq, UUID(), IF(seq MOD 199, 'completed', 'failed'), seq
        FROM seq_{_FIRST}_to_{_FIRST + size // TURN_ROWS}"""
    )
    site.sql("ANALYZE TABLE flowdrop_session, flowdrop_session_message, flowdrop_pipeline")


def _measure(site: Drupal, folder: Path) -> Iterator[tuple[str, str]]:
    settings = {"database_url": site.url, "write_database_url": site.url}
    with Sidecar(folder, history_pages=True, api_keys=key_entries(BOSS), **settings) as sidecar:
        _page_ms(sidecar, "/?q=warm&user=alice")
        (worker,) = sidecar.workers
        before = memory_mb(worker, "VmHWM")
        yield from _totals(site, sidecar)
        yield from _pages(sidecar)
        yield "The worker's peak grows by", f"{memory_mb(worker, 'VmHWM') - before:.0f} MB"
        yield from _exports(site, folder)
        with writer(site, *_SAVE) as waits:
            started = time.perf_counter()
            path = "/api/v1/chatmessage/first?hardDelete=true"
            answer = sidecar.fetch(path, key(BOSS), "DELETE").json
            seconds = time.perf_counter() - started
        require(answer.get("affected", 0) > 0.99 * _DELETED_ROWS, f"the DELETE gave {answer}")
        longest = max(waits) / 1000
        yield "A DELETE of 45,000 rows", f"{seconds:.1f} s; a writer waits up to {longest:.2f} s"


def _totals(site: Drupal, sidecar: Sidecar) -> Iterator[tuple[str, str]]:
    """Time the pages that read every turn, against the `mariadb` client on the same rows."""
    url = parse_url(site.url)
    client = [find_program("mariadb"), "--no-defaults", "--quick", f"--host={url.host}"]
    client += f"--port={url.port}", f"--user={url.username}", url.database, f"--execute={_READ}"
    pages = {"Usage": "/usage", "Steps": "/steps", "Failed turns": "/turns?outcome=failed"}
    for name, path in pages.items():
        rounds = []
        for _ in range(3):
            started = time.perf_counter()
            subprocess.run(client, stdout=subprocess.DEVNULL, check=True)
            floor_ms = (time.perf_counter() - started) * 1000
            ms = _page_ms(sidecar, path)
            rounds.append((ms, ms / floor_ms))
        ms, ratio = map(median, zip(*rounds, strict=True))
        yield name, f"{ms / 1000:.1f} s, or {ratio:.1f} times the client"
    with bystander(sidecar, _POLL) as alone:
        time.sleep(5)
    with bystander(sidecar, _POLL) as beside:
        _page_ms(sidecar, "/steps")
    yield "A bystander's p99, before and beside", f"{p99(alone):.0f} and {p99(beside):.0f} ms"


def _pages(sidecar: Sidecar) -> Iterator[tuple[str, str]]:
    pages = {
        "The list of conversations": "/",
        "A transcript": f"/sessions/{session_uuid(_FIRST)}",
        "A search of conversations, common word": "/?q=abc",
        "A search of conversations, rare word": "/?q=zwolf",
        "A search of turns, common word": "/turns?q=abc",
        "A search of turns, rare word": "/turns?q=zwolf",
    }
    with bystander(sidecar, _POLL) as waits:
        for name, path in pages.items():
            yield name, f"{median(_page_ms(sidecar, path) for _ in range(3)):,.0f} ms"
    yield "A bystander's p99 during those six", f"{p99(waits):.0f} ms"


def _exports(site: Drupal, folder: Path) -> Iterator[tuple[str, str]]:
    output = f"--output={folder}/export"
    receipt, seconds, peak = run_command(site, "export", output)
    yield "`export`", f"{receipt['messages'] / seconds:,.0f} rows/s in {peak:.0f} MB"
    receipt, seconds, peak = run_command(site, "export", "--by=turn", output)
    yield "`export --by turn`", f"{receipt['turns'] / seconds:,.0f} turns/s in {peak:.0f} MB"
    receipt, seconds, _ = run_command(site, "export", "--search=zwolf", output)
    require(receipt["messages"] == 1, "the search missed its word")
    yield "`export --search` for a rare word", f"{seconds:.1f} s"


def _page_ms(sidecar: Sidecar, path: str) -> float:
    started = time.perf_counter()
    require(sidecar.fetch(f"/flowdrop-history{path}", key(BOSS)).status == 200, f"{path} failed")
    return (time.perf_counter() - started) * 1000
