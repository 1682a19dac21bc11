"""Reads whole message rows, without ever taking more bytes than asked for."""

from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from operator import add
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, FromClause, and_, bindparam, case, func, null, select

from db.layout import Layout
from db.site import Store
from db.tables import ZERO, AnySelect, Fields, among

NO_CAP = 2**62

# The fields whose size has no bound.
_LONG_FIELDS = ("content", "metadata", "hierarchy", "tags", "tool_artifacts")
_SHORT_FIELDS = ("uuid", "role", "status", "node_id", "execution_id", "display", "origin")


class Message(NamedTuple):
    """A stored row, with text as bytes. If `size` passed the read's cap, long fields are None."""

    id: int
    session_id: int
    sequence_number: int | None
    timestamp: int | None
    size: int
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


def find_message(store: Store, session_id: int, uuid: str) -> Message | None:
    rows = store.run(_by_uuid, session=session_id, uuid=uuid, cap=NO_CAP)
    return Message._make(rows[0]) if rows else None


def _by_uuid(layout: Layout) -> AnySelect:
    message = Fields(layout.message, "m")
    return select_messages(layout, message, message.table).where(
        message["uuid"] == bindparam("uuid", None),
        message["session_id"] == bindparam("session", None),
    )


def load_messages(store: Store, ids: Sequence[int], max_bytes: int) -> Iterator[Message]:
    """The rows that still exist, in the order of `ids`, with about `max_bytes` in hand at once."""

    def read(wanted: Iterable[int], cap: int) -> dict[int, Message]:
        message = Fields(store.layout.message, "m")
        statement = select_messages(store.layout, message, message.table)
        rows = store.rows(statement.where(among(message["id"], wanted)), cap=cap)
        return {row[0]: Message._make(row) for row in rows}

    cap = max_bytes // max(len(ids), 1)
    found = read(ids, cap)
    for row_id in ids:
        if row_id in found and found[row_id].size > cap:
            del found[row_id]
            found |= read([row_id], NO_CAP)
        if row_id in found:
            yield found.pop(row_id)


def select_messages(layout: Layout, message: Fields, source: FromClause) -> AnySelect:
    """The columns of a `Message`. The server withholds the long fields of a row above `cap`."""
    lengths = [func.length(message[field]) for field in _LONG_FIELDS if field in message]
    size: ColumnElement[Any] = reduce(add, (func.coalesce(length, ZERO) for length in lengths))
    fits = size <= bindparam("cap", None)

    references: list[ColumnElement[Any]] = [null(), null(), null()]
    if "parent_message_id" in message:
        parent = Fields(layout.message, "parent")
        source = source.outerjoin(parent.table, parent["id"] == message["parent_message_id"])
        references[0] = parent.raw("uuid")
    if layout.pipeline and "execution_id" in message:
        pipeline = Fields(layout.pipeline, "p")
        execution = message["execution_id"]
        # The first test uses the key; the second stops MySQL from taking "12abc" for 12.
        same_id = and_(pipeline["id"] == execution, pipeline["id"].concat("") == execution)
        source = source.outerjoin(pipeline.table, same_id)
        references[1:] = pipeline.raw("root_pipeline_id"), pipeline.raw("parent_pipeline_id")

    columns = [
        *(message[field] for field in ("id", "session_id", "sequence_number", "timestamp")),
        size,
        *(message.raw(field) for field in _SHORT_FIELDS),
        *(case((fits, message.raw(f))) if f in message else null() for f in _LONG_FIELDS),
        *references,
    ]
    labelled = (column.label(name) for column, name in zip(columns, Message._fields, strict=True))
    return select(*labelled).select_from(source)
