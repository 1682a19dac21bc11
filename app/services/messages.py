"""Answers the poll's questions: authorise, select, serialize."""

from datetime import tzinfo
from functools import lru_cache
from typing import NamedTuple

import orjson
from marshmallow import Schema

from app.auth.authenticator import Credential
from app.auth.authorizer import Authorizer
from app.errors import NotFound
from app.settings import Settings
from db.flowdrop.messages import find_message, unpack
from db.flowdrop.pages import PageRequest, read_page
from db.flowdrop.sessions import Session
from schemas.flowdrop.envelopes import encode_one, encode_page
from schemas.flowdrop.message import MessageSchema, message_values
from schemas.flowdrop.query import parse_uuid

_ROW = MessageSchema()
_SMALL_ROW_BYTES = 2048


class EncodedPage(NamedTuple):
    body: bytes
    uid: int
    session: Session
    rows: int
    last_number: int | None


class MessageService:
    def __init__(self, authorizer: Authorizer, settings: Settings) -> None:
        self._authorizer = authorizer
        self._hidden = settings.hidden_metadata_keys
        self._max_bytes = settings.max_page_mb * 2**20

    def page(
        self,
        credential: Credential,
        session_uuid: str,
        page_request: PageRequest,
        max_bytes: int | None = None,
    ) -> EncodedPage:
        # The status is read before the rows, so a finished turn never lacks its reply.
        store, caller, session = self._authorizer.authorize_session(
            credential, session_uuid, page_request.prefetch
        )
        messages, has_older = read_page(store, session, page_request, max_bytes or self._max_bytes)
        context = session.uuid, caller.zone, self._hidden
        rows = [
            (_encode_small if len(row) <= _SMALL_ROW_BYTES else _encode)(_ROW, row, *context)
            for row in messages
        ]
        body = encode_page(rows, len(rows) == page_request.limit, has_older, session.status)
        last_number = unpack(messages[-1]).sequence_number if messages else None
        return EncodedPage(body, caller.uid, session, len(rows), last_number)

    def one(
        self, credential: Credential, session_uuid: str, message_uuid: str, schema: Schema
    ) -> bytes:
        store, caller, session = self._authorizer.authorize_session(credential, session_uuid)
        uuid = parse_uuid(message_uuid)
        row = find_message(store, session.id, uuid) if uuid else None
        if row is None:
            raise NotFound("This session has no message with this id.")
        return encode_one(_encode(schema, row, session.uuid, caller.zone, self._hidden))


def _encode(
    schema: Schema, row: bytes, session_uuid: str, zone: tzinfo, hidden: frozenset[str]
) -> bytes:
    encoded = orjson.dumps(schema.dump(message_values(unpack(row), session_uuid, zone, hidden)))
    return bytes(memoryview(encoded))  # A copy: orjson's own keeps kilobytes of spare room.


# The key is the whole row as just read, so an entry cannot go stale, nor be reached by a caller
# who could not read that row.
_encode_small = lru_cache(maxsize=4096)(_encode)
