"""Reads whole message rows, without ever taking more bytes than asked for.

The server packs each row into one value. PyMySQL parses in Python, column by column, and that was
half the cost of a page; a packed row is also its own cache key, and often never unpacked.
"""

from collections.abc import Iterator, Sequence
from functools import reduce
from operator import add
from typing import Any, NamedTuple

from sqlalchemy import (
    ColumnElement,
    FromClause,
    LargeBinary,
    and_,
    bindparam,
    case,
    cast,
    func,
    literal_column,
    select,
)

from db.layout.resolve import Layout
from db.layout.tables import ZERO, AnySelect, TableFields, in_ids
from db.site import Store

NO_CAP = 2**62

# Valid UTF-8 holds none of these bytes. In damaged text, the third stands in for the first.
_SEPARATOR, _NULL, _DAMAGE = b"\xff", b"\xfe", b"\xfd"
# The fields whose size has no bound.
_LONG_FIELDS = ("content", "metadata", "hierarchy", "tags", "tool_artifacts")


class Message(NamedTuple):
    """A stored row, with its text as bytes. NULL numbers read as 0."""

    id: int
    session_id: int
    sequence_number: int
    timestamp: int
    uuid: bytes
    role: bytes | None
    status: bytes | None
    node_id: bytes | None
    execution_id: bytes | None
    display: bytes | None
    origin: bytes | None
    content: bytes | None
    metadata: bytes | None
    hierarchy: bytes | None
    tags: bytes | None
    tool_artifacts: bytes | None
    parent_uuid: bytes | None
    root_pipeline_id: bytes | None
    parent_pipeline_id: bytes | None


_NUMBERS = 4


class RowTooLarge(Exception):
    """The server packs no row that is larger than its own max_allowed_packet."""


def require_row(packed: bytes | None) -> bytes:
    """A row that was read without a cap."""
    if packed is None:
        raise RowTooLarge
    return packed


def unpack(packed: bytes) -> Message:
    parts = [None if part == _NULL else part for part in packed.split(_SEPARATOR)]
    return Message._make([int(part or 0) for part in parts[:_NUMBERS]] + parts[_NUMBERS:])


def find_message(store: Store, session_id: int, uuid: str) -> bytes | None:
    rows = store.run(_by_uuid, session=session_id, uuid=uuid, cap=NO_CAP)
    return require_row(rows[0][1]) if rows else None


def _by_uuid(layout: Layout) -> AnySelect:
    message = TableFields(layout.message, "m")
    return select_packed(layout, message, message.table).where(
        message["uuid"] == bindparam("uuid", None),
        message["session_id"] == bindparam("session", None),
    )


def load_messages(store: Store, ids: Sequence[int], max_bytes: int) -> Iterator[Message]:
    """The rows that still exist, in the order of `ids`, with about `max_bytes` in hand at once."""
    message = TableFields(store.layout.message, "m")
    statement = select_packed(store.layout, message, message.table).add_columns(message["id"])

    def read(wanted: Sequence[int], cap: int) -> dict[int, bytes | None]:
        rows = store.rows(statement.where(in_ids(message["id"], wanted)), cap=cap)
        return {row_id: packed for _, packed, row_id in rows}

    found = read(ids, max_bytes // max(len(ids), 1))
    for row_id in ids:
        if row_id in found and found[row_id] is None:
            del found[row_id]
            found |= read([row_id], NO_CAP)
        if row_id in found:
            yield unpack(require_row(found.pop(row_id)))


def select_packed(layout: Layout, message: TableFields, source: FromClause) -> AnySelect:
    """Each row's size and its packed form, which is NULL if the size is above `cap`."""
    values = {field: message[field] for field in Message._fields if field in message}
    if "parent_message_id" in message:
        parent = TableFields(layout.message, "parent")
        source = source.outerjoin(parent.table, parent["id"] == message["parent_message_id"])
        values["parent_uuid"] = parent["uuid"]
    if layout.pipeline and "execution_id" in message:
        pipeline = TableFields(layout.pipeline, "p")
        execution = message["execution_id"]
        # The first test uses the key; the second stops MySQL from taking "12abc" for 12.
        same_id = and_(pipeline["id"] == execution, pipeline["id"].concat("") == execution)
        source = source.outerjoin(pipeline.table, same_id)
        values |= {field: pipeline[field] for field in ("root_pipeline_id", "parent_pipeline_id")}

    lengths = [func.length(message[field]) for field in _LONG_FIELDS if field in message]
    size: ColumnElement[Any] = reduce(add, (func.coalesce(length, ZERO) for length in lengths))
    packed = case((size <= bindparam("cap", None), _pack(values)))
    return select(size.label("size"), packed.label("packed")).select_from(source)


def _pack(values: dict[str, ColumnElement[Any]]) -> ColumnElement[Any]:
    parts: list[ColumnElement[Any]] = []
    for field in Message._fields:
        part = _literal(_NULL)
        if field in values:
            value: ColumnElement[Any] = cast(values[field], LargeBinary)
            if field in _LONG_FIELDS:  # The only ones that can be BLOBs, which hold any bytes.
                value = func.replace(value, _literal(_SEPARATOR), _literal(_DAMAGE))
            part = func.coalesce(value, part)
        parts += _literal(_SEPARATOR), part
    return cast(reduce(ColumnElement.concat, parts[1:]), LargeBinary)


def _literal(value: bytes) -> ColumnElement[Any]:
    return literal_column(f"X'{value.hex()}'")
