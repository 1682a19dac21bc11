"""FlowDrop's pipelines, each of which is one run of a workflow."""

from typing import NamedTuple

from sqlalchemy import func, or_, select

from db.drupal.config import MAINTENANCE_STATE, ROLE_PREFIX, SCOPE_PREFIX
from db.layout.resolve import Layout
from db.layout.tables import AnySelect, TableFields, core_table, in_list, json_row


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
    """Select rows of `Run`. The statement takes the list `subjects`, of row ids."""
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
    ).where(in_list(run["id"], "subjects"))
