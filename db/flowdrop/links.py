"""Declares how FlowDrop's rows refer to a session or a run, and finds the links that a site has."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from db.drupal.entities import field_tables
from db.layout.resolve import TableLayout
from db.layout.store import Store

# By their kind in FIELDS, such as "job".
Tables = Mapping[str, TableLayout]

_ROW_ID = re.compile(rb"[1-9][0-9]{0,17}")


class Link(NamedTuple):
    """A field of one kind of row that holds the id of a `target` row, as a number or as text."""

    kind: str
    field: str
    target: str
    # What stands before the id.
    prefix: str = ""
    # Whether the link holds only in rows whose field `scope` names the target's kind.
    is_scoped: bool = False

    @property
    def fields(self) -> set[str]:
        return {"id", self.field, "scope"} if self.is_scoped else {"id", self.field}

    def parse(self, value: bytes | None) -> int | None:
        """Return the id in a stored value. MySQL would also read `12abc` and `012` as 12."""
        prefix = self.prefix.encode()
        match = value and value.startswith(prefix) and _ROW_ID.fullmatch(value, len(prefix))
        return int(match[0]) if match else None


# A link comes after those that lead to its target. Of one kind's links, the nearest comes first.
LINKS = (
    Link("pipeline", "session_id", "session"),
    Link("pipeline", "parent_pipeline_id", "pipeline"),
    Link("pipeline", "root_pipeline_id", "pipeline"),
    Link("interrupt", "session_id", "session"),
    Link("interrupt", "pipeline_id", "pipeline"),
    Link("memory", "scope_id", "session", is_scoped=True),
    Link("memory", "scope_id", "pipeline", is_scoped=True),
    Link("checkpoint", "thread_id", "pipeline", prefix="pipeline_"),
)
# A site may lack one of these, and its table still has another link.
SPARE_LINKS = frozenset(
    {
        "pipeline.parent_pipeline_id",
        "pipeline.root_pipeline_id",
        "interrupt.session_id",
        "interrupt.pipeline_id",
    }
)
# No run goes by this link, since a message may name a run of another session.
MESSAGE_RUN = Link("message", "execution_id", "pipeline")
# Jobs go by their run's list alone, as in FlowDrop, and never by their own `pipeline_id`.
_JOB_FIELDS = {"pipeline_job": {"entity_id", "job_id_target_id"}, "job": {"id"}}
_OLDER_FIELDS = {"playground_session": {"id", "uid"}, "playground_message": {"id", "session_id"}}


def usable_links(tables: Tables) -> list[Link]:
    """Return the links whose columns exist, and that lead to a session."""
    links: list[Link] = []
    for link in LINKS:
        has_target = link.target in ("session", *(each.kind for each in links))
        if has_target and _has_fields(tables, {link.kind: link.fields}):
            links.append(link)
    return links


def nearer_links(links: list[Link], link: Link) -> list[Link]:
    """Return the links that outrank this one: a run's session its parent, and both its root."""
    earlier = links[: links.index(link)]
    return [each for each in earlier if each.kind == link.kind and not each.is_scoped]


def traceable(tables: Tables) -> Tables:
    """Return those linked tables whose rows can be traced to a session or its owner."""
    kinds = {link.kind for link in usable_links(tables)}
    if "pipeline" in kinds and _has_fields(tables, _JOB_FIELDS):
        kinds.update(_JOB_FIELDS)
    if _has_fields(tables, _OLDER_FIELDS):
        kinds.update(_OLDER_FIELDS)
    return {kind: table for kind, table in tables.items() if kind in kinds}


def missing_fields(tables: Tables, kind: str) -> list[str]:
    """Return the fields that would have to be named in order to trace all of a table's rows."""
    if kind in _OLDER_FIELDS:
        needed = _OLDER_FIELDS
    elif kind in _JOB_FIELDS:
        needed = _JOB_FIELDS | _link_fields("pipeline")
    else:
        needed = _link_fields(kind) | _link_fields("pipeline")
    return [
        f"{each}.{field}"
        for each, fields in needed.items()
        if each in tables
        for field in sorted(fields - tables[each].columns.keys())
    ]


def dependent_tables(store: Store, tables: Tables, kind: str) -> dict[str, str]:
    """Return the tables whose rows go with an entity, each with the column that holds its id."""
    table = tables[kind]
    fields = field_tables(store, table.name, table.columns["id"])
    if kind == "pipeline" and (job_list := tables.get("pipeline_job")):
        fields[job_list.name] = job_list.columns["entity_id"]
    return fields


def _link_fields(kind: str) -> dict[str, set[str]]:
    return {kind: {field for link in LINKS if link.kind == kind for field in link.fields}}


def _has_fields(tables: Tables, needed: Mapping[str, set[str]]) -> bool:
    return all(k in tables and fields <= tables[k].columns.keys() for k, fields in needed.items())
