"""Encodes a selection as Flowise's JSON array, a chunk at a time."""

from collections.abc import Generator, Iterator, Mapping
from typing import Any

import orjson

from app.history import timeline
from app.history.audit import audited_export
from app.history.formats import in_chunks
from app.history.rows import Key
from app.history.selection import Selection
from db.layout.fields import Message
from schemas.flowise.message import (
    ChatMessageSchema,
    SessionInfo,
    chat_message_values,
    session_info,
)

_ROW = ChatMessageSchema()


def encode_array(selection: Selection, query: Mapping[str, Any]) -> Generator[bytes, None, None]:
    keys = _keys(selection, query)
    hidden, with_feedback = selection.hidden, query.get("feedback", False)

    def encode(session: SessionInfo, message: Message) -> bytes:
        counts["rows"] += 1
        values = chat_message_values(message, session, query["chatflowid"], hidden, with_feedback)
        return orjson.dumps(_ROW.dump(values))

    rows = timeline.map_messages(
        selection, keys, lambda s: session_info(s.uuid, s.metadata, hidden), encode
    )
    with audited_export(selection.audit) as counts:
        yield from in_chunks(_json_array(rows))


def _keys(selection: Selection, query: Mapping[str, Any]) -> Iterator[Key]:
    descending, page = query.get("order") == "DESC", None
    if limit := query.get("limit"):
        page = range((query.get("page", 1) - 1) * limit, query.get("page", 1) * limit)
    if not (page and query.get("feedback")):
        return timeline.page_of_messages(selection, descending, page)
    # With `feedback=true`, Flowise pages by session, and returns a named session or message whole.
    if "sessionId" in query or "messageId" in query:
        return timeline.page_of_messages(selection, descending, None)
    return timeline.page_of_sessions(selection, descending, page)


def _json_array(rows: Iterator[bytes]) -> Iterator[bytes]:
    """Yield the rows as a JSON array. A failure leaves it unclosed, so that parsing it fails."""
    yield b"[" + next(rows, b"")
    for row in rows:
        yield b"," + row
    yield b"]"
