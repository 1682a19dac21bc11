"""Turns FlowDrop's real field storage into FLOWDROP_COLUMNS."""

from collections.abc import Iterator
from typing import Any

import click

from app.install.description import Description
from db.layout.fields import FIELDS, Column
from db.layout.resolve import LINKED_TABLES, PIPELINE_TABLE, TABLE_PAIRS, Overrides

# The entity key that names each of these fields.
_ENTITY_KEYS = {"id": "id", "uuid": "uuid", "uid": "owner"}
# The kind of entity that each of these links refers to.
_TARGETS = {"session_id": "session", "pipeline_id": "pipeline"}
# Only deleting needs these. It says what it cannot find, so `init` need not fail on them.
_DELETION_FIELDS = ("pipeline.session_id", "pipeline.created")


def flowdrop_tables(description: Description) -> dict[str, str]:
    """Return the entity type, which is also the table, of "session", "message" and "pipeline"."""
    storage = description["storage"]
    for session, message in TABLE_PAIRS:
        if session in storage and message in storage:
            pipeline = {"pipeline": PIPELINE_TABLE} if PIPELINE_TABLE in storage else {}
            return {"session": session, "message": message, **pipeline}
    raise click.ClickException(
        "This site has no FlowDrop sessions: it lacks the entity types"
        f" {' and '.join(TABLE_PAIRS[0])}. Enable FlowDrop's session module."
    )


def linked_types(description: Description) -> dict[str, str]:
    """Return the further entity types that hold a conversation, by their kind."""
    storage, served = description["storage"], flowdrop_tables(description).values()
    types = LINKED_TABLES.items()
    return {kind: name for kind, name in types if name in storage and name not in served}


def find_columns(description: Description, overrides: Overrides) -> dict[str, str]:
    """Return the columns that the sidecar would not find by a field's name, but for `overrides`."""
    columns = {}
    problems = [
        f"{name} is not stored in a table of that name."
        for name in flowdrop_tables(description).values()
        if description["storage"][name]["table"] != name
    ]
    for key, name, declared, stored in () if problems else _fields(description):
        if key in overrides:
            continue
        field = key.partition(".")[2]
        remedy = f"{key}={'COLUMN' if declared.required else 'none'}"
        faults = list(_problems(description["storage"][name], stored, declared))
        if name not in linked_types(description).values() and key not in _DELETION_FIELDS:
            problems += (f"{name}: {field} {f}. To go on, pass --columns {remedy}." for f in faults)
        if stored and not faults and stored["column"] != field:
            columns[key] = stored["column"]
    if problems:
        lines = ["The sidecar cannot read FlowDrop's storage on this site:", *problems]
        raise click.ClickException("\n  - ".join(lines))
    return columns


def stored_columns(description: Description) -> dict[str, str]:
    """Return the column of each field that the site has."""
    return {key: str(stored["column"]) for key, _, _, stored in _fields(description) if stored}


def _fields(description: Description) -> Iterator[tuple[str, str, Column, Any]]:
    """Yield each field's key, entity type and declaration, and its storage on the site."""
    types = flowdrop_tables(description) | linked_types(description)
    for kind, name in types.items():
        entity = description["storage"][name]
        fields = dict(entity["fields"])
        for field, declared in FIELDS[kind].items():
            names = (dict(entity["keys"]).get(_ENTITY_KEYS.get(field)), field, *declared.aliases)
            stored = next(filter(None, map(fields.get, names)), None)
            if stored is None and (target := types.get(_TARGETS.get(field, ""))):
                # A link by another name counts if it is the only reference to that entity type.
                references = [each for each in fields.values() if each.get("target") == target]
                stored = references[0] if len(references) == 1 else None
            yield f"{kind}.{field}", name, declared, stored


def _problems(entity: Any, stored: Any, declared: Column) -> Iterator[str]:
    if stored is None:
        if declared.required:
            yield f"is missing; the fields are {', '.join(entity['fields'])}"
    elif stored["table"] != entity["table"]:
        yield f"is kept in {stored['table'] or 'custom storage'}, not in the entity's own table"
    elif stored["serialized"]:
        yield "is PHP-serialized"
    elif declared.integer and stored["column_type"] not in ("int", "serial"):
        yield f"is stored as {stored['column_type']}, not as an integer"
