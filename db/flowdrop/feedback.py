"""Finds the messages that may have feedback, and reads their metadata."""

from collections.abc import Collection, Iterator
from itertools import islice

from sqlalchemy import ColumnElement, case, func, select

from db.layout.resolve import Layout
from db.layout.store import Store
from db.layout.tables import ZERO, AnySelect, TableFields, in_list

_SMALL_METADATA_BYTES = 4096
_ROWS_AT_ONCE = 900


def may_have_feedback(message: TableFields) -> ColumnElement[bool]:
    """Return a cheap test that misses no message with feedback."""
    position = func.instr(message.raw("metadata"), b'"feedback"')
    # The cast gives NULL for a value above max_allowed_packet.
    return func.coalesce(position, func.length(message["metadata"]), ZERO) > ZERO


def read_metadata(store: Store, message_ids: Collection[int]) -> Iterator[tuple[int, bytes]]:
    """Yield each message's id and metadata. A large value is read alone."""
    message = TableFields(store.layout.message, "m")
    row_id, metadata, raw = message["id"], message["metadata"], message.raw("metadata")
    ids = iter(sorted(message_ids))
    while chunk := list(islice(ids, _ROWS_AT_ONCE)):
        for message_id, stored in store.rows(store.statement(_small_metadata), ids=chunk):
            if stored:
                yield message_id, stored
                continue
            # Read bytes, since the driver refuses invalid UTF-8. Read text only if the cast fails.
            alone = select(raw, case((raw.is_(None), metadata))).where(row_id == message_id)
            for large, as_text in store.rows(alone):
                yield message_id, large or (as_text or "").encode()


def _small_metadata(layout: Layout) -> AnySelect:
    message = TableFields(layout.message, "m")
    is_small = func.length(message["metadata"]) <= _SMALL_METADATA_BYTES
    statement = select(message["id"], case((is_small, message.raw("metadata"))))
    return statement.where(in_list(message["id"], "ids"))
