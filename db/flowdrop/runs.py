"""FlowDrop's pipelines, each of which is one run of a workflow."""

from collections.abc import Collection
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, FromClause, LargeBinary, and_, cast, func, null, or_, select

from db.drupal.config import MAINTENANCE_STATE, ROLE_PREFIX, SCOPE_PREFIX
from db.layout.resolve import Layout
from db.layout.store import Store
from db.layout.tables import ONE, AnySelect, TableFields, core_table, in_ids, in_list, json_row

_ERROR_LENGTH = 500


class Run(NamedTuple):
    id: int
    uuid: str
    status: str | None
    changed: int | None
    # Checksums of the site's roles and scopes, and of maintenance mode, as they are right now.
    permissions_checksum: int
    maintenance_checksum: int | None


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


def join_pipeline(
    source: FromClause, pipeline: TableFields, named: ColumnElement[Any]
) -> FromClause:
    """Join the pipeline whose id is the text in `named`."""
    # The first test uses the key; the second stops MySQL from taking "12abc" for 12.
    same_id = and_(pipeline["id"] == named, pipeline["id"].concat("") == named)
    return source.outerjoin(pipeline.table, same_id)


def join_run(
    layout: Layout, message: TableFields, field: str
) -> tuple[FromClause, ColumnElement[Any]]:
    """Return the tables to select from, and a field of each message's run, as bytes.

    The run is the root of the message's pipeline, since a root may recover from a failed child.
    """
    if not layout.pipeline or field not in layout.pipeline.columns or "execution_id" not in message:
        return message.table, cast(null(), LargeBinary)
    own, root = TableFields(layout.pipeline, "p"), TableFields(layout.pipeline, "root")
    source = join_pipeline(message.table, own, message["execution_id"])
    if "root_pipeline_id" not in own:
        return source, own.raw(field)
    # Most pipelines are their own root, which then need not be looked up again.
    source = join_pipeline(source, root, func.nullif(own["root_pipeline_id"], own["id"].concat("")))
    return source, func.coalesce(root.raw(field), own.raw(field), type_=LargeBinary)


def read_run_errors(store: Store, message_ids: Collection[int]) -> dict[int, bytes | None]:
    """Return the start of the error of each message's run, by the message's row id."""
    message = TableFields(store.layout.message, "m")
    source, error = join_run(store.layout, message, "error_message")
    statement = select(message["id"], func.substr(error, ONE, _ERROR_LENGTH)).select_from(source)
    return dict(store.rows(statement.where(in_ids(message["id"], message_ids))))
