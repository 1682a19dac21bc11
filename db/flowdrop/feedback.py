"""Finds the messages that may have feedback, and reads their metadata."""

from collections.abc import Collection, Iterator
from itertools import islice

from sqlalchemy import ColumnElement, case, func, select

from db.layout.store import Store
from db.layout.tables import ZERO, TableFields, in_ids

_SMALL_METADATA_BYTES = 4096
_ROWS_AT_ONCE = 900


def may_have_feedback(message: TableFields) -> ColumnElement[bool]:
    """Return a cheap test that misses no message with feedback."""
    found = func.instr(message.raw("metadata"), b'"feedback"')
    # The cast gives NULL for a value above max_allowed_packet.
    return func.coalesce(found, func.length(message["metadata"]), ZERO) > ZERO


def read_metadata(store: Store, message_ids: Collection[int]) -> Iterator[tuple[int, bytes]]:
    """Yield each message's id and metadata. A large value is read alone."""
    message = TableFields(store.layout.message, "m")
    row_id, metadata, raw = message["id"], message["metadata"], message.raw("metadata")
    small = case((func.length(metadata) <= _SMALL_METADATA_BYTES, raw))
    ids = iter(sorted(message_ids))
    while chunk := list(islice(ids, _ROWS_AT_ONCE)):
        for found, stored in store.rows(select(row_id, small).where(in_ids(row_id, chunk))):
            if stored:
                yield found, stored
                continue
            # As text only where the cast fails, since the driver refuses damaged text.
            alone = select(raw, case((raw.is_(None), metadata))).where(row_id == found)
            for large, as_text in store.rows(alone):
                yield found, large or (as_text or "").encode()
