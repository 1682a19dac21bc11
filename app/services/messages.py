"""Reads one session's messages: authorize, select, serialize."""

from collections.abc import Hashable, Sequence
from datetime import tzinfo
from typing import NamedTuple

import orjson

from app.auth.authorizer import AuthorizedSession, Authorizer
from app.auth.credential import Credential
from app.errors import HandedOver, NotFound
from app.fairness import FairQueue, paced_map
from app.services.decorators import retry_after_schema_change, within_deadline
from app.settings import Settings
from db.connection import deadline
from db.flowdrop import packing
from db.flowdrop.messages import find_message, find_status, load_large_rows
from db.flowdrop.packing import MessageRow
from db.flowdrop.pages import PageRequest, known_empty_page, read_page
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

# Rows that hold more than this are loaded and encoded in turn, and in short stretches.
_HEAVY_BYTES = 256 * 1024
_WAIT_SECONDS = 30

_MESSAGE, _STATUS = MessageSchema(), MessageStatusSchema()
_NO_SUCH_MESSAGE = "This session has no message with this id."


class EncodedPage(NamedTuple):
    body: bytes
    # Whose limits the request counts against.
    client: Hashable
    session: Session
    rows: int
    last_number: int | None
    login_time: int | None
    # When a listener must poll again, to keep its confirmation by Drupal.
    recheck_at: float


class MessageService:
    def __init__(self, authorizer: Authorizer, settings: Settings) -> None:
        self._authorize = authorizer.authorize_session
        self._hidden = settings.hidden_metadata_keys
        self._max_bytes = settings.max_page_mb * 2**20
        # Reading rows can be slow, so it always leaves connections for empty polls.
        readers = max(1, settings.pool_size * 3 // 4)
        self._reads = FairQueue("pages", max(1, readers // 2), readers, _WAIT_SECONDS)
        self._heavy_reads = FairQueue("large pages", 1, 2, _WAIT_SECONDS)

    @within_deadline
    @retry_after_schema_change
    def page(
        self,
        credential: Credential,
        session_uuid: str,
        request: PageRequest,
        max_bytes: int | None = None,
    ) -> EncodedPage:
        # The status is read before the rows, so a finished turn never lacks its reply.
        authorized = self._authorize(credential, session_uuid, request.prefetch)
        store, _, session, login_time, client, confirmed = authorized
        page = known_empty_page(session, request)
        if page is None:
            with self._reads.turn(client):
                page = read_page(store, session, request, max_bytes or self._max_bytes)
        rows, last_number = self._encode(authorized, page.rows, page.size)
        body = encode_page(rows, len(page.rows) == request.limit, page.has_older, session.status)
        return EncodedPage(
            body, client, session, len(rows), last_number, login_time, confirmed.recheck_at
        )

    @within_deadline
    @retry_after_schema_change
    def message(
        self, credential: Credential, session_uuid: str, message_uuid: str
    ) -> tuple[bytes, Hashable]:
        """Return the response's body, and whose limits it counts against."""
        authorized = self._authorize(credential, session_uuid)
        uuid = parse_uuid(message_uuid)
        found = None
        if uuid:
            with self._reads.turn(authorized.client):
                found = find_message(authorized.store, authorized.session.id, uuid)
        for row in self._encode(authorized, [found], packing.size_of(found))[0] if found else ():
            return encode_one(row), authorized.client
        raise NotFound(_NO_SUCH_MESSAGE)

    @within_deadline
    @retry_after_schema_change
    def status(
        self, credential: Credential, session_uuid: str, message_uuid: str
    ) -> tuple[bytes, Hashable]:
        store, caller, session, _, client, confirmed = self._authorize(credential, session_uuid)
        if confirmed.hand_over_rows:
            raise HandedOver("mismatch")
        uuid = parse_uuid(message_uuid)
        status = find_status(store, session.id, uuid) if uuid else None
        if status is None:
            raise NotFound(_NO_SUCH_MESSAGE)
        return encode_one(orjson.dumps(_STATUS.dump(status_values(status, caller.zone)))), client

    def _encode(
        self, authorized: AuthorizedSession, rows: Sequence[MessageRow], size: int
    ) -> tuple[Sequence[bytes], int | None]:
        """Return the rows as JSON, and the sequence number of the last."""
        if not rows:
            return (), None
        if authorized.confirmed.hand_over_rows:
            raise HandedOver("mismatch")
        context = authorized.session.uuid, authorized.caller.zone, self._hidden
        loaded = load_large_rows(authorized.store, rows)
        if size < _HEAVY_BYTES:
            encoded = [_encode_row(row, *context) for row in loaded]
        else:
            encoded = []
            with self._heavy_reads.turn(authorized.client):
                for row in paced_map(lambda r: _encode_row(r, *context), loaded, packing.size_of):
                    encoded.append(row)
                    deadline.restart()
        return [text for text, _ in encoded], encoded[-1][1] if encoded else None


@packing.cached
def _encode_row(
    message: Message, session_uuid: str, zone: tzinfo, hidden: frozenset[str]
) -> tuple[bytes, int]:
    encoded = orjson.dumps(_MESSAGE.dump(message_values(message, session_uuid, zone, hidden)))
    # A copy: orjson's own keeps kilobytes of spare room.
    return bytes(memoryview(encoded)), message.sequence_number
