"""Reads whole messages, never holding many more bytes than the caller allows."""

from collections.abc import Iterable, Iterator, Sequence
from operator import itemgetter
from typing import Any

from more_itertools import constrained_batches
from sqlalchemy import ColumnElement, FromClause, bindparam, null, select

from db.connection.errors import DatabaseError
from db.flowdrop.packing import LONG_FIELDS, MessageRow, as_large, pack, unpack
from db.flowdrop.runs import join_pipeline
from db.layout.fields import MESSAGE_COLUMNS, Message
from db.layout.resolve import Layout
from db.layout.store import Store
from db.layout.tables import AnySelect, TableFields, in_list

# The driver reads this much in a few milliseconds, during which no other request runs.
BATCH_BYTES = 2**20


class RowTooLarge(Exception):
    """The server, or a proxy before it, will not send a row of this size."""


def find_message(store: Store, session_id: int, uuid: str, with_text: bool) -> list[MessageRow]:
    """Return the message, if it exists, as `select_packed` does. Pass it to `load_large_rows`."""
    rows = store.run(_message_by_uuid, with_text, session=session_id, uuid=uuid, cap=BATCH_BYTES)
    return [row[0] for row in rows]


def load_messages(store: Store, ids: Sequence[int]) -> Iterator[Message]:
    """Yield the messages that still exist, in the order of `ids`."""
    return map(unpack, load_large_rows(store, find_messages(store, None, ids)))


def find_messages(store: Store, session_id: int | None, ids: Sequence[int]) -> list[MessageRow]:
    """Return those of the messages that are in the session, if one is given, as `find_message`."""
    if not ids:
        return []
    cap = BATCH_BYTES * 4 // len(ids)
    rows = store.rows(store.statement(_messages_by_id), ids=list(ids), cap=cap)
    by_id = {row_id: row for row, row_id, session in rows if session_id in (None, session)}
    return [by_id[n] for n in ids if n in by_id]


def load_large_rows(store: Store, rows: Sequence[MessageRow]) -> Iterator[MessageRow]:
    """Yield `rows`, reading those that were too large to pack. Deleted ones are left out."""
    batches = batches_by_size((row.id, row.size) for row in map(as_large, rows) if row)
    loaded: dict[int, Message | None] = {}
    for row in rows:
        large = as_large(row)
        if large and not loaded:
            loaded = _read_unpacked(store, next(batches))
        if message := loaded.pop(large.id) if large else row:
            yield message


def select_packed(layout: Layout, message: TableFields, source: FromClause) -> AnySelect:
    """Select packed messages. The statement takes `cap`, the most bytes to pack for one."""
    values, source = _fields(layout, message, source)
    return select(pack(values).label("packed")).select_from(source)


def _messages_by_id(layout: Layout) -> AnySelect:
    message = TableFields(layout.message, "m")
    statement = select_packed(layout, message, message.table).add_columns(
        message["id"], message["session_id"]
    )
    return statement.where(in_list(message["id"], "ids"))


def _message_by_uuid(layout: Layout, with_text: bool) -> AnySelect:
    message = TableFields(layout.message, "m")
    values, source = _fields(layout, message, message.table)
    if not with_text:
        values = {name: value for name, value in values.items() if name not in LONG_FIELDS}
    statement = select(pack(values)).select_from(source)
    return statement.where(
        message["uuid"] == bindparam("uuid", None),
        message["session_id"] == bindparam("session", None),
    )


def _fields(
    layout: Layout, message: TableFields, source: FromClause
) -> tuple[dict[str, ColumnElement[Any]], FromClause]:
    """Return those of `Message`'s fields that the site has, and the tables that hold them."""
    values = {field: message[field] for field in MESSAGE_COLUMNS if field in message}
    if "parent_message_id" in message:
        parent = TableFields(layout.message, "parent")
        source = source.outerjoin(parent.table, parent["id"] == message["parent_message_id"])
        values["parent_uuid"] = parent["uuid"]
    if layout.pipeline and "execution_id" in message:
        pipeline = TableFields(layout.pipeline, "p")
        source = join_pipeline(source, pipeline, message["execution_id"])
        lineage = ("root_pipeline_id", "parent_pipeline_id")
        values |= {field: pipeline[field] for field in lineage if field in pipeline}
    return values, source


def batches_by_size(rows: Iterable[tuple[int, int]]) -> Iterator[list[int]]:
    """Group row ids, each given with its size, so that a group has about BATCH_BYTES."""
    batches = constrained_batches(rows, BATCH_BYTES, get_len=itemgetter(1), strict=False)
    return ([row_id for row_id, _ in batch] for batch in batches)


def _read_unpacked(store: Store, ids: list[int]) -> dict[int, Message | None]:
    """Read plain columns, which the server sends even if they are above max_allowed_packet."""
    message = TableFields(store.layout.message, "m")
    values, source = _fields(store.layout, message, message.table)
    columns = (values.get(name, null()).label(f"f_{name}") for name in Message._fields)
    try:
        rows = store.rows(select(*columns).select_from(source).where(in_list(message["id"], ids)))
    except DatabaseError as error:
        if error.packet_too_large:
            raise RowTooLarge from None
        raise
    messages = (Message._make(map(_as_stored, Message._fields, row)) for row in rows)
    return dict.fromkeys(ids) | {each.id: each for each in messages}


def _as_stored(field: str, value: Any) -> Any:
    if field in MESSAGE_COLUMNS and MESSAGE_COLUMNS[field].integer:
        return value or 0
    return value if value is None or isinstance(value, bytes) else str(value).encode()
