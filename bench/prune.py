"""`prune` and `erase` on a site whose runs have 20 jobs each, with only Drupal's own indexes."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing

from bench.commands import run_command, writer
from bench.rig import require, table
from tests.support.drupal import ALICE, BOB, Drupal
from tests.support.removal import JOB_LIST, add_run_tables, empty

SIZES = (2_000, 20_000)  # Runs.
JOBS = 20
_RUNS_PER_SESSION = 5
# With its jobs, the largest session that one transaction takes.
_LONG_SESSION_RUNS = 1_990
_LIVE_SESSION = 1
_FIRST = 10  # The first made-up id.
# Saves a message, a run and a job as Drupal would.
_SAVE = (
    f"INSERT INTO flowdrop_session_message (uuid, session_id) VALUES (UUID(), {_LIVE_SESSION})",
    f"INSERT INTO flowdrop_pipeline (uuid, session_id) VALUES (UUID(), {_LIVE_SESSION})",
    "INSERT INTO flowdrop_job (uuid) VALUES (UUID())",
    f"UPDATE flowdrop_session SET name = UUID() WHERE id = {_LIVE_SESSION}",
    *(
        f"INSERT INTO cachetags VALUES ('flowdrop_{name}_list', 1)"
        " ON DUPLICATE KEY UPDATE invalidations = invalidations + 1"
        for name in ("session", "session_message", "pipeline", "job")
    ),
)


def prune(server_url: str) -> None:
    figures: dict[str, list[str]] = defaultdict(list)
    for runs in SIZES:
        with closing(Drupal(server_url)) as site:
            for name, figure in _measure(site, runs):
                figures[name].append(figure)
    header = ("", *(f"{runs:,} runs" for runs in SIZES))
    table("Prune", header, ((name, *values) for name, values in figures.items()))


def _measure(site: Drupal, runs: int) -> Iterator[tuple[str, str]]:
    empty(site)
    add_run_tables(site)
    site.add_session(_LIVE_SESSION, ALICE, changed=int(time.time()))
    _fill(site, runs, runs // _RUNS_PER_SESSION)
    site.sql(f"UPDATE flowdrop_session SET uid = {BOB} WHERE id = {_FIRST}")
    _, seconds, _ = run_command(site, "erase", "--user=bob", "--yes")
    yield "`erase` of one session", f"{seconds:.1f} s"

    with writer(site, *_SAVE) as waits:
        receipt, seconds, peak = run_command(site, "prune", "--older-than=1", "--yes")
    require(receipt["runs"] == runs - _RUNS_PER_SESSION, "some runs stayed")
    rows = sum(receipt["tables"].values())  # Without the rows of the runs' lists of jobs.
    yield "`prune`", f"{rows / seconds:,.0f} rows/s in {peak:.0f} MB ({max(waits) / 1000:.2f} s)"

    _fill(site, _LONG_SESSION_RUNS, 1)
    with writer(site, *_SAVE) as waits:
        receipt, seconds, _ = run_command(site, "prune", "--older-than=1", "--yes")
    require(receipt["runs"] == _LONG_SESSION_RUNS, "the long session stayed")
    yield "`prune` of one session of 50,000 rows", f"{seconds:.1f} s ({max(waits) / 1000:.2f} s)"


def _fill(site: Drupal, runs: int, sessions: int) -> None:
    """Add old sessions, which take turns. A run has its jobs, two messages, memory and state."""
    run, session, text = f"{_FIRST} + seq", f"{_FIRST} + seq MOD {sessions}", "REPEAT(MD5(seq), 16)"
    for name, count, columns in (
        ("flowdrop_session", sessions, {"id": run, "uid": 50, "changed": 1}),
        ("flowdrop_session_message", 2 * runs, {"session_id": session, "content": text}),
        ("flowdrop_pipeline", runs, {"id": run, "session_id": session, "root_pipeline_id": run}),
        ("flowdrop_job", JOBS * runs, {"id": run, "input_data": text}),
        ("flowdrop_memory_record", runs, {"scope": "'pipeline'", "scope_id": run, "value": text}),
        ("state_checkpoint", runs, {"thread_id": f"CONCAT('pipeline_', {run})", "state": text}),
    ):
        site.sql(
            f"INSERT INTO {name} (uuid, {', '.join(columns)})"
            f" SELECT UUID(), {', '.join(map(str, columns.values()))} FROM seq_0_to_{count - 1}"
        )
    site.sql(
        f"INSERT INTO {JOB_LIST} (entity_id, revision_id, delta, job_id_target_id)"
        f" SELECT {_FIRST} + seq DIV {JOBS}, 0, seq MOD {JOBS}, {run}"
        f" FROM seq_0_to_{JOBS * runs - 1}"
    )
