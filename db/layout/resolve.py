"""Finds which table and column holds each of FlowDrop's fields on this site."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from db.connection.database import Database
from db.connection.errors import LayoutError
from db.layout.catalog import Catalog, read_columns, read_indexes, table_names
from db.layout.fields import FIELDS

# Session and message tables, newest naming first.
TABLE_PAIRS = (
    ("flowdrop_session", "flowdrop_session_message"),
    ("flowdrop_playground_session", "flowdrop_playground_message"),
)
PIPELINE_TABLE = "flowdrop_pipeline"
# The other tables that hold a conversation, by their kind in FIELDS.
LINKED_TABLES = {
    "pipeline": PIPELINE_TABLE,
    "pipeline_job": "flowdrop_pipeline__job_id",
    "job": "flowdrop_job",
    "interrupt": "flowdrop_interrupt",
    "memory": "flowdrop_memory_record",
    "checkpoint": "state_checkpoint",
    "playground_session": TABLE_PAIRS[1][0],
    "playground_message": TABLE_PAIRS[1][1],
}
_JOB_KINDS = ("pipeline_job", "job")
# Drupal creates `sessions` at the first login. The others come with simple_oauth and ban.
_OPTIONAL_TABLES = ("sessions", "oauth2_token__scopes", "ban_ip")

# "message.timestamp" -> "sent_at". An optional field can be switched off with "none".
Overrides = Mapping[str, str]


@dataclass(frozen=True)
class TableLayout:
    name: str
    columns: Mapping[str, str]
    unused: tuple[str, ...]


@dataclass(frozen=True)
class Layout:
    prefix: str
    overrides: Overrides
    session: TableLayout
    message: TableLayout
    pipeline: TableLayout | None
    # The runs' lists of jobs, and the jobs. None unless a change to a job can be seen.
    jobs: tuple[TableLayout, TableLayout] | None
    has_logins: bool
    # False if the account may not read `ban_ip`, as when the module was enabled after `init`.
    has_bans: bool
    has_oauth: bool
    # Index names, where the message table has them.
    sequence_index: str | None
    session_index: str | None


def parse_overrides(text: str) -> Overrides:
    overrides: dict[str, str] = {}
    for entry in filter(None, (part.strip() for part in re.split(r"[,\n]", text.lower()))):
        match = re.fullmatch(r"(\w+)\.(\w+)\s*=\s*(\w+)", entry, re.ASCII)
        if not match:
            raise ValueError(f"has {entry!r}, which is not like message.timestamp=sent_at")
        kind, field, name = match.groups()
        if kind not in FIELDS:
            raise ValueError(f"has {entry!r}, but the tables are {', '.join(FIELDS)}")
        if field not in FIELDS[kind]:
            raise ValueError(f"has {entry!r}, but {kind} has the fields {', '.join(FIELDS[kind])}")
        if overrides.setdefault(f"{kind}.{field}", name) != name:
            raise ValueError(f"names two columns for {kind}.{field}")
    return overrides


def read_layout(database: Database, prefix: str, overrides: Overrides) -> Layout:
    run_tables = (LINKED_TABLES[kind] for kind in ("pipeline", *_JOB_KINDS))
    tables = (*TABLE_PAIRS[0], *TABLE_PAIRS[1], *run_tables, *_OPTIONAL_TABLES)
    catalog = read_columns(database, (prefix + name for name in tables))
    session_table, message_table = _find_tables(database, catalog, prefix)

    problems: list[str] = []

    def resolve(kind: str, name: str) -> TableLayout:
        return _resolve(kind, name, catalog[name], overrides, problems)

    session = resolve("session", session_table)
    message = resolve("message", message_table)
    pipeline_table = prefix + PIPELINE_TABLE
    pipeline = resolve("pipeline", pipeline_table) if pipeline_table in catalog else None
    if problems:
        raise LayoutError("\n".join(problems))

    indexes = read_indexes(database, message_table)
    by_session = (message.columns["session_id"],)
    by_sequence = (*by_session, message.columns["sequence_number"])
    return Layout(
        prefix,
        overrides,
        session,
        message,
        pipeline,
        _find_jobs(catalog, prefix, overrides),
        has_logins=prefix + "sessions" in catalog,
        has_bans="ip" in catalog.get(prefix + "ban_ip", ()),
        # simple_oauth 5 has the table, with other columns.
        has_oauth="scopes_scope_id" in catalog.get(prefix + "oauth2_token__scopes", ()),
        sequence_index=indexes.get(by_sequence)
        or indexes.get((*by_sequence, message.columns["id"])),
        session_index=indexes.get(by_session),
    )


def linked_names(layout: Layout) -> dict[str, str]:
    """Return the names of LINKED_TABLES on this site, without the older pair if that is in use."""
    names = {kind: layout.prefix + name for kind, name in LINKED_TABLES.items()}
    in_use = (layout.session.name, layout.message.name)
    return {kind: name for kind, name in names.items() if name not in in_use}


def read_linked_tables(database: Database, layout: Layout) -> dict[str, TableLayout]:
    """Return those of LINKED_TABLES that the account can see."""
    names = linked_names(layout)
    catalog = read_columns(database, names.values())
    problems: list[str] = []
    tables = {
        kind: _resolve(kind, name, catalog[name], layout.overrides, problems)
        for kind, name in names.items()
        if name in catalog
    }
    if problems:
        raise LayoutError("\n".join(problems))
    return tables


def _find_tables(database: Database, catalog: Catalog, prefix: str) -> tuple[str, str]:
    for session, message in TABLE_PAIRS:
        if prefix + session in catalog and prefix + message in catalog:
            return prefix + session, prefix + message
    session, message = TABLE_PAIRS[0]
    tables = table_names(database)
    others = {
        name.removesuffix(pair[0])
        for pair in TABLE_PAIRS
        for name in tables
        if name.endswith(pair[0]) and name.removesuffix(pair[0]) + pair[1] in tables
    }
    raise LayoutError(
        f"Cannot see both {prefix}{session} and {prefix}{message}, nor their older playground"
        " names. Check the database name, FLOWDROP_TABLE_PREFIX and the account's grants."
        + "".join(f"\nThey exist with FLOWDROP_TABLE_PREFIX={other}" for other in sorted(others))
    )


def _find_jobs(
    catalog: Catalog, prefix: str, overrides: Overrides
) -> tuple[TableLayout, TableLayout] | None:
    """Return the two tables if they have every field. Polls do not need them, so nothing fails."""
    tables = []
    for kind in _JOB_KINDS:
        name = prefix + LINKED_TABLES[kind]
        table = _resolve(kind, name, catalog.get(name, {}), overrides, problems=[])
        if table.columns.keys() != FIELDS[kind].keys():
            return None
        tables.append(table)
    return tables[0], tables[1]


def _resolve(
    kind: str, table: str, types: Mapping[str, str], overrides: Overrides, problems: list[str]
) -> TableLayout:
    columns = {}
    for name, field in FIELDS[kind].items():
        override = overrides.get(f"{kind}.{name}")
        if override == "none" and not field.required:
            continue
        candidates = (override,) if override else (name, *field.aliases)
        # MySQL compares text with a number by its leading digits, and would match the wrong rows.
        fitting = [
            candidate
            for candidate in candidates
            if candidate in types and (not field.integer or is_integer(types[candidate]))
        ]
        if fitting:
            columns[name] = fitting[0]
        elif field.required or override:
            missing = "integer column" if field.integer else "column"
            problems.append(
                f"Table {table} has no {missing} for the field {name}"
                f" (tried {', '.join(candidates)}). Its columns are {', '.join(types)}."
                f" Name the right one in FLOWDROP_COLUMNS, as {kind}.{name}=COLUMN."
            )
    return TableLayout(table, columns, tuple(c for c in types if c not in columns.values()))


def is_integer(sql_type: str) -> bool:
    return re.match(r"(tiny|small|medium|big)?int", sql_type) is not None
