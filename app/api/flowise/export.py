"""GET: a selection as one JSON array, a batch at a time."""

from collections.abc import Iterator

import orjson

from app.services.history import BATCH_BYTES, Selection
from db.flowdrop.messages import load_messages
from db.flowdrop.sorted_keys import SortedMessageKeys
from schemas.flowise.message import ROLES, ChatMessageSchema, SessionInfo, chat_message_values

_ROW = ChatMessageSchema()
_CHUNK_BYTES = 64 * 1024


def export(selection: Selection, listing: SortedMessageKeys) -> Iterator[bytes]:
    """A failure leaves the array unclosed, so that no reader takes a part for the whole."""
    chunk = bytearray(b"[")
    separator = b""
    for row in _rows(selection, listing):
        chunk += separator + row
        separator = b","
        if len(chunk) >= _CHUNK_BYTES:
            yield bytes(chunk)
            chunk.clear()
    yield bytes(chunk + b"]")


def _rows(selection: Selection, listing: SortedMessageKeys) -> Iterator[bytes]:
    query = selection.query
    limit = query.get("limit", -1)
    skip = (query.get("page", 1) - 1) * limit
    with_feedback = query.get("feedback", False)
    for batch in listing.batches(query.get("order") == "DESC", skip, limit):
        chats = {session: SessionInfo(*facts) for _, session, *facts in batch}
        for row in load_messages(selection.store, [key[0] for key in batch], BATCH_BYTES):
            # The row may have been changed since it was selected.
            if row.session_id in chats and row.role in ROLES:
                values = chat_message_values(
                    row, chats[row.session_id], selection.workflow, selection.hidden, with_feedback
                )
                yield orjson.dumps(_ROW.dump(values))
