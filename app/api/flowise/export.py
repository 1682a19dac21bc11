"""Encodes a selection as Flowise's JSON array, a chunk at a time."""

from collections.abc import Iterator, Mapping
from typing import Any

import orjson

from app.services.fairness import paced_map
from app.services.history import History
from db.flowdrop.packing import size_of
from db.layout.fields import Message
from schemas.flowise.message import (
    ChatMessageSchema,
    SessionInfo,
    chat_message_values,
    session_info,
)

_ROW = ChatMessageSchema()


def encode_rows(
    history: History, query: Mapping[str, Any], hidden: frozenset[str]
) -> Iterator[bytes]:
    page = None
    if limit := query.get("limit"):
        page = range((query.get("page", 1) - 1) * limit, query.get("page", 1) * limit)
    keys = history.key_batches(query.get("order") == "DESC", page)
    with_feedback = query.get("feedback", False)

    def encode(item: tuple[SessionInfo, Message]) -> bytes:
        values = chat_message_values(item[1], item[0], query["chatflowid"], hidden, with_feedback)
        return orjson.dumps(_ROW.dump(values))

    messages = history.messages(keys, lambda s: session_info(s.uuid, s.metadata, hidden))
    return paced_map(encode, messages, lambda item: size_of(item[1]))


def json_array(rows: Iterator[bytes]) -> Iterator[bytes]:
    """A failure leaves the array unclosed, so that no reader takes a part for the whole."""
    yield b"[" + next(rows, b"")
    for row in rows:
        yield b"," + row
    yield b"]"
