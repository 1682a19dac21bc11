"""Encodes a selection as Flowise's JSON array, a chunk at a time."""

from collections.abc import Generator, Iterator, Mapping
from typing import Any

import orjson

from app.services.history.audit import audited_export
from app.services.history.formats import in_chunks
from app.services.history.selection import Selection
from db.layout.fields import Message
from schemas.flowise.message import (
    ChatMessageSchema,
    SessionInfo,
    chat_message_values,
    session_info,
)

_ROW = ChatMessageSchema()


def encode_array(selection: Selection, query: Mapping[str, Any]) -> Generator[bytes, None, None]:
    page = None
    if limit := query.get("limit"):
        page = range((query.get("page", 1) - 1) * limit, query.get("page", 1) * limit)
    keys = selection.key_batches(query.get("order") == "DESC", page)
    hidden, with_feedback = selection.hidden, query.get("feedback", False)

    def encode(session: SessionInfo, message: Message) -> bytes:
        counts["rows"] += 1
        values = chat_message_values(message, session, query["chatflowid"], hidden, with_feedback)
        return orjson.dumps(_ROW.dump(values))

    rows = selection.map_messages(keys, lambda s: session_info(s.uuid, s.metadata, hidden), encode)
    with audited_export(selection.audit) as counts:
        yield from in_chunks(_json_array(rows))


def _json_array(rows: Iterator[bytes]) -> Iterator[bytes]:
    """A failure leaves the array unclosed, so that no reader takes a part for the whole."""
    yield b"[" + next(rows, b"")
    for row in rows:
        yield b"," + row
    yield b"]"
