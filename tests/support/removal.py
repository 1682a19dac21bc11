"""Helpers for the tests of `prune` and `erase`."""

import json
import re
import time
from collections import Counter

from sqlalchemy import inspect

from tests.support.drupal import _TABLES, SITE, _for_sqlite, message, session_uuid

DAY = 86400
JOB_LIST = "flowdrop_pipeline__job_id"
RUN_TABLES = {
    "flowdrop_pipeline": "input_data",
    "flowdrop_job": "input_data",
    "flowdrop_interrupt": "message",
    "flowdrop_memory_record": "value",
    "state_checkpoint": "state",
}
OLDER_PAIR = {"flowdrop_playground_session": "name", "flowdrop_playground_message": "content"}
# Each entity type, with a column that holds text.
TEXT_COLUMNS = {"flowdrop_session": "name", "flowdrop_session_message": "content"}
TEXT_COLUMNS |= RUN_TABLES | OLDER_PAIR


def ago(days):
    return None if days is None else int(time.time() - days * DAY)


def empty(site):
    for table in ("flowdrop_session", "flowdrop_session_message", "flowdrop_pipeline"):
        site.sql(f"DELETE FROM {table}")


def ids(*numbers):
    return [{"id": number, "uuid": session_uuid(number)} for number in numbers]


def logged(log, event):
    lines = (json.loads(line) for line in log.splitlines() if line.startswith("{"))
    return [line for line in lines if line.get("event") == event]


def add_run_tables(site):
    """Gives the site runs that name their session, and the tables that hang on them."""
    script = (SITE / "runs.sql").read_text().split("\n", 1)[1]
    for statement in filter(None, script.split(";\n")):
        site.sql(_for_sqlite(statement) if site.is_sqlite else statement)


def add_older_pair(site):
    for current, older in zip(TEXT_COLUMNS, OLDER_PAIR, strict=False):
        statement = _TABLES[current].replace(current, older)
        site.sql(_for_sqlite(statement) if site.is_sqlite else statement)


def row_ids(site, table):
    return {row_id for (row_id,) in site.sql(f"SELECT id FROM {table}")}


def dump(site):
    """Every row of FlowDrop's tables and of the entity cache, as its table and its JSON."""
    names = inspect(site.engine).get_table_names()
    return {
        (name, json.dumps(row._asdict(), default=repr))
        for name in names
        if name.startswith(("flowdrop_", "state_", "cache_entity"))
        for row in site.sql(f"SELECT * FROM {name}")
    }


class Chats:
    """Builds conversations. Each row, and its cached copy, holds the marker that it is given."""

    def __init__(self, site):
        self._site = site
        self._rows = {}
        self._last_ids = {}

    def add(self, table, marker="", **columns):
        row_id = columns.get("id") or self._last_ids.get(table, 0) + 1
        self._last_ids[table] = max(row_id, self._last_ids.get(table, 0))
        text = f"<{marker}>"
        row = {"uuid": session_uuid(row_id), **columns, "id": row_id, TEXT_COLUMNS[table]: text}
        self._queue(table, row)
        copy = {"cid": f"values:{table}:{row_id}", "data": text.encode(), "checksum": "0"}
        self._queue("cache_entity", copy)
        return row_id

    def session(self, marker, owner, age=90, messages=2, older=False, **columns):
        sessions, rows = OLDER_PAIR if older else list(TEXT_COLUMNS)[:2]
        columns = {"status": "completed", "workflow_id": "support_bot"} | columns
        session = self.add(sessions, marker, uid=owner, changed=ago(age), **columns)
        for number in range(messages):
            self.add(rows, marker, **message(session, number, timestamp=ago(age)))
        return session

    def run(self, marker, session_id=None, jobs=2, age=90, **columns):
        """Adds a run with its jobs, an interrupt, memory and a checkpoint."""
        run = self.add(
            "flowdrop_pipeline", marker, session_id=session_id, changed=ago(age), **columns
        )
        for delta in range(jobs):
            self.list_job(run, self.add("flowdrop_job", marker), delta)
        self.add("flowdrop_interrupt", marker, pipeline_id=run)
        self.add("flowdrop_memory_record", marker, scope="pipeline", scope_id=run)
        self.add("state_checkpoint", marker, thread_id=f"pipeline_{run}")
        return run

    def list_job(self, run, job, delta):
        row = {"entity_id": run, "revision_id": run, "delta": delta, "job_id_target_id": job}
        self._queue(JOB_LIST, row)

    def conversation(self, marker, owner, runs=1, jobs=2, **options):
        """Adds a session with memory, an interrupt, and runs that have a child and a grandchild."""
        session = self.session(marker, owner, **options)
        self.add("flowdrop_memory_record", marker, scope="session", scope_id=session)
        self.add("flowdrop_interrupt", marker, session_id=session)
        for _ in range(runs):
            root = self.run(marker, session, jobs)
            child = self.run(marker, None, jobs, root_pipeline_id=root)
            self.run(marker, None, jobs, parent_pipeline_id=child)
        return session

    def save(self):
        for (table, _), rows in self._rows.items():
            self._site.insert(table, *rows)
        self._rows = {}

    def _queue(self, table, row):
        self._rows.setdefault((table, tuple(row)), []).append(row)


def markers(site):
    """How many rows hold each marker."""
    return Counter(marker for _, row in dump(site) for marker in re.findall(r"<([\w ]+)>", row))


def small_limits(monkeypatch, short=2, whole=4):
    """A few rows then make a large transaction, and a few more a session that takes several."""
    monkeypatch.setattr("db.flowdrop.delete.SHORT_TRANSACTION_ROWS", short)
    monkeypatch.setattr("app.deletion.batches.MAX_ROWS", whole)
