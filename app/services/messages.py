"""Reads one session's messages: authorize, select, serialize."""

from datetime import tzinfo
from typing import NamedTuple

import orjson

from app.auth.authorizer import Authorizer
from app.auth.credential import Credential
from app.errors import NotFound
from app.settings import Settings
from db.flowdrop import packing
from db.flowdrop.messages import find_message, find_status, load_large_rows
from db.flowdrop.pages import PageRequest, read_page
from db.flowdrop.sessions import Session
from db.layout.fields import Message
from schemas.flowdrop.envelopes import encode_one, encode_page
from schemas.flowdrop.message import (
    MessageSchema,
    MessageStatusSchema,
    message_values,
    status_values,
)
from schemas.flowdrop.query import parse_uuid

_MESSAGE, _STATUS = MessageSchema(), MessageStatusSchema()
_NO_SUCH_MESSAGE = "This session has no message with this id."


class EncodedPage(NamedTuple):
    body: bytes
    uid: int
    session: Session
    rows: int
    last_number: int | None
    login_time: int | None


class MessageService:
    def __init__(self, authorizer: Authorizer, settings: Settings) -> None:
        self._authorize = authorizer.authorize_session
        self._hidden = settings.hidden_metadata_keys
        self._max_bytes = settings.max_page_mb * 2**20

    def page(
        self,
        credential: Credential,
        session_uuid: str,
        request: PageRequest,
        max_bytes: int | None = None,
    ) -> EncodedPage:
        # The status is read before the rows, so a finished turn never lacks its reply.
        store, caller, session, login_time = self._authorize(
            credential, session_uuid, request.prefetch
        )
        page = read_page(store, session, request, max_bytes or self._max_bytes)
        encoded, row = [], None
        for row in load_large_rows(store, page.rows):
            encoded.append(_encode(row, session.uuid, caller.zone, self._hidden))
        body = encode_page(encoded, len(page.rows) == request.limit, page.has_older, session.status)
        last_number = packing.unpack(row).sequence_number if row else None
        return EncodedPage(body, caller.uid, session, len(encoded), last_number, login_time)

    def message(self, credential: Credential, session_uuid: str, message_uuid: str) -> bytes:
        store, caller, session, _ = self._authorize(credential, session_uuid)
        uuid = parse_uuid(message_uuid)
        found = find_message(store, session.id, uuid) if uuid else None
        for row in load_large_rows(store, [found] if found else []):
            return encode_one(_encode(row, session.uuid, caller.zone, self._hidden))
        raise NotFound(_NO_SUCH_MESSAGE)

    def status(self, credential: Credential, session_uuid: str, message_uuid: str) -> bytes:
        store, caller, session, _ = self._authorize(credential, session_uuid)
        uuid = parse_uuid(message_uuid)
        status = find_status(store, session.id, uuid) if uuid else None
        if status is None:
            raise NotFound(_NO_SUCH_MESSAGE)
        return encode_one(orjson.dumps(_STATUS.dump(status_values(status, caller.zone))))


@packing.cached
def _encode(message: Message, session_uuid: str, zone: tzinfo, hidden: frozenset[str]) -> bytes:
    encoded = orjson.dumps(_MESSAGE.dump(message_values(message, session_uuid, zone, hidden)))
    return bytes(memoryview(encoded))  # A copy: orjson's own keeps kilobytes of spare room.
