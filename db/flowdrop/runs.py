"""FlowDrop's pipelines, each of which is one run of a workflow."""

import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from sqlalchemy import (
    ColumnElement,
    FromClause,
    LargeBinary,
    and_,
    bindparam,
    cast,
    func,
    or_,
    select,
)

from db.drupal.config import MAINTENANCE_STATE, ROLE_PREFIX, SCOPE_PREFIX
from db.layout.resolve import Layout
from db.layout.store import Store
from db.layout.tables import ONE, AnySelect, TableFields, core_table, in_list, json_row

MAX_JOBS = 1000

_ROW_ID = re.compile(rb"[1-9][0-9]{0,17}")


class Run(NamedTuple):
    id: int
    uuid: str
    status: str | None
    changed: int | None
    # Checksums of the site's roles and scopes, and of maintenance mode, as they are right now.
    permissions_checksum: int
    maintenance_checksum: int | None


class Job(NamedTuple):
    id: int
    status: bytes | None
    changed: int | None


def has_runs(layout: Layout) -> bool:
    return layout.pipeline is not None and {"uuid", "status"} <= layout.pipeline.columns.keys()


def select_runs(layout: Layout) -> AnySelect:
    """Select rows of `Run`. The statement takes the list `runs`, of row ids."""
    assert layout.pipeline is not None
    run = TableFields(layout.pipeline, "p")
    config, state = core_table(layout.prefix, "config"), core_table(layout.prefix, "key_value")
    permissions = select(func.sum(func.crc32(config.c.data))).where(
        config.c.collection == "",
        or_(config.c.name.like(ROLE_PREFIX + "%"), config.c.name.like(SCOPE_PREFIX + "%")),
    )
    maintenance = select(func.crc32(state.c.value)).where(
        state.c.collection == "state", state.c.name == MAINTENANCE_STATE
    )
    return json_row(
        "run",
        *(run[field] for field in ("id", "uuid", "status", "changed")),
        permissions.scalar_subquery(),
        maintenance.scalar_subquery(),
    ).where(in_list(run["id"], "runs"))


def read_jobs(store: Store, run_id: int) -> list[Job] | None:
    """Return a run's jobs, or None if they cannot be read or are more than MAX_JOBS."""
    if store.layout.jobs is None:
        return None
    with store.database.quarter_of_pool():
        rows = store.run(_select_jobs, run=run_id)
    return sorted(Job(*row) for row in rows) if len(rows) <= MAX_JOBS else None


def _select_jobs(layout: Layout) -> AnySelect:
    assert layout.jobs is not None
    listed, job = TableFields(layout.jobs[0], "l"), TableFields(layout.jobs[1], "j")
    source = listed.table.outerjoin(job.table, job["id"] == listed["job_id_target_id"])
    return (
        select(listed["job_id_target_id"], job.raw("status"), job["changed"])
        .select_from(source)
        .where(listed["entity_id"] == bindparam("run", None))
        .limit(MAX_JOBS + 1)
    )


def join_pipeline(
    source: FromClause, pipeline: TableFields, named: ColumnElement[Any]
) -> FromClause:
    """Join the pipeline whose id is the text in `named`."""
    # The first test uses the key; the second stops MySQL from taking "12abc" for 12.
    same_id = and_(pipeline["id"] == named, pipeline["id"].concat("") == named)
    return source.outerjoin(pipeline.table, same_id)


def read_root_field(
    store: Store, execution_ids: Iterable[bytes], field: str, length: int | None
) -> dict[bytes, bytes]:
    """Return a field of each execution's run, or its first characters, where it has a value.

    The run is the root of the execution's pipeline, since a root may recover from a failed child.
    """
    # MySQL would take "12abc" for 12.
    ids = [int(text) for text in execution_ids if _ROW_ID.fullmatch(text)]
    if not (ids and store.layout.pipeline and field in store.layout.pipeline.columns):
        return {}
    rows = store.rows(store.statement(_root_field, field, length), ids=ids)
    return {b"%d" % row_id: value for row_id, value in rows if value}


def _root_field(layout: Layout, field: str, length: int | None) -> AnySelect:
    assert layout.pipeline is not None
    own, root = TableFields(layout.pipeline, "p"), TableFields(layout.pipeline, "root")
    source = join_pipeline(own.table, root, own["root_pipeline_id"])
    value = func.coalesce(root[field], own[field])
    start = cast(func.substr(value, ONE, length) if length else value, LargeBinary)
    return select(own["id"], start).select_from(source).where(in_list(own["id"], "ids"))
