"""Encodes a selection as Flowise's JSON array, a chunk at a time."""

from collections.abc import Iterator, Mapping
from typing import Any

import orjson

from app.services.history import History
from schemas.flowise.message import ChatMessageSchema, chat_message_values, session_info

_ROW = ChatMessageSchema()
_CHUNK_BYTES = 64 * 1024


def encode_rows(
    history: History, query: Mapping[str, Any], hidden: frozenset[str]
) -> Iterator[bytes]:
    page = None
    if limit := query.get("limit"):
        page = range((query.get("page", 1) - 1) * limit, query.get("page", 1) * limit)
    keys = history.key_batches(query.get("order") == "DESC", page)
    with_feedback = query.get("feedback", False)
    for session, message in history.messages(
        keys, lambda s: session_info(s.uuid, s.metadata, hidden)
    ):
        values = chat_message_values(message, session, query["chatflowid"], hidden, with_feedback)
        yield orjson.dumps(_ROW.dump(values))


def json_array(rows: Iterator[bytes]) -> Iterator[bytes]:
    """A failure leaves the array unclosed, so that no reader takes a part for the whole."""
    chunk = bytearray(b"[")
    separator = b""
    for row in rows:
        chunk += separator + row
        separator = b","
        if len(chunk) >= _CHUNK_BYTES:
            yield bytes(chunk)
            chunk.clear()
    yield bytes(chunk + b"]")
