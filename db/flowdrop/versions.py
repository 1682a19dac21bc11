"""Tells which messages were edited, without reading them. They have no `changed` column."""

import zlib
from collections.abc import Collection
from typing import NamedTuple

from sqlalchemy import LargeBinary, cast, func, or_, select

from db.layout.fields import MESSAGE_COLUMNS, Message
from db.layout.resolve import Layout
from db.layout.store import Store
from db.layout.tables import (
    ZERO,
    AnySelect,
    TableFields,
    in_list,
    json_rows,
    literal_bytes,
    read_json_rows,
)

UNFINISHED = (b"pending", b"processing")
# How many messages stay watched after they have left the newest rows.
MAX_OLDER_ROWS = 1000

# Each field's checksum has a weight of its own, so that moving a value to another field shows.
_WEIGHTS = {name: 2 * n + 1 for n, name in enumerate(MESSAGE_COLUMNS)}
_NO_BYTES = literal_bytes(b"")


class Version(NamedTuple):
    id: int
    checksum: int
    # About how many bytes of text the message holds.
    size: int


def version_of(message: Message) -> Version:
    """Return what `read_versions` would, for a message that has been read."""
    checksum = size = 0
    for name, column in MESSAGE_COLUMNS.items():
        value = getattr(message, name)
        stored = b"" if not value else b"%d" % value if column.integer else value
        checksum += _WEIGHTS[name] * zlib.crc32(stored)
        if column.long:
            size += len(stored)
    return Version(message.id, checksum, size)


def read_versions(store: Store, ids: Collection[int]) -> dict[int, Version]:
    """Return the versions of those of the messages that still exist, by row id."""
    rows = read_json_rows(store.run(_versions, ids=list(ids))) if ids else ()
    return {row[0]: Version(*row) for row in rows}


def watched_ids(store: Store, session_id: int, last_number: int, count: int) -> list[int]:
    """Return the row ids of a session's newest messages at or below a sequence number, in order.

    Before those come the ones that a running turn may still change: any unfinished message, and
    the last turn's rows other than log rows.
    """
    layout = store.layout
    message = TableFields(layout.message, "m")
    row_id, number = message["id"], message["sequence_number"]
    role, status = message.raw("role"), message.raw("status")
    statement = select(row_id, role, status).where(
        message["session_id"] == session_id, or_(number <= last_number, number.is_(None))
    )
    statement = statement.order_by(number.desc(), row_id.desc())
    statement = message.using(layout.sequence_index or layout.session_index, statement)
    newest = [row[0] for row in store.rows(statement.limit(count))]
    may_change = or_(role != b"log", status.in_(UNFINISHED))
    rows = store.rows(statement.where(may_change).limit(MAX_OLDER_ROWS))
    question = next((n for n, row in enumerate(rows) if row[1] == b"user"), -1)
    older = [row[0] for n, row in enumerate(rows) if n <= question or row[2] in UNFINISHED]
    return list(dict.fromkeys(newest + older))[::-1]


def _versions(layout: Layout) -> AnySelect:
    message = TableFields(layout.message, "m")
    checksum = size = ZERO
    for name in filter(message.__contains__, MESSAGE_COLUMNS):
        column = MESSAGE_COLUMNS[name]
        value = func.nullif(message[name], ZERO) if column.integer else message[name]
        checksum += _WEIGHTS[name] * func.crc32(func.coalesce(cast(value, LargeBinary), _NO_BYTES))
        if column.long:
            size += func.coalesce(func.length(value), ZERO)
    return json_rows(message["id"], checksum, size).where(in_list(message["id"], "ids"))
