"""Selects and serializes the messages of a session that has been authorized."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from datetime import tzinfo
from functools import partial
from typing import NamedTuple

import orjson

from app.auth.authorizer import AuthorizedSession, ClientId
from app.errors import DatabaseUnavailable, NotFound
from app.fairness import FairQueue, paced_map
from app.messages.cache import ExpiringCache
from app.messages.decorators import retry_after_schema_change, within_deadline
from app.settings import Settings
from db.connection import deadline
from db.connection.batching import Batcher
from db.flowdrop import packing
from db.flowdrop.messages import find_message, find_messages, load_large_rows
from db.flowdrop.packing import MessageRow
from db.flowdrop.pages import PageRequest, known_empty_page, read_page
from db.flowdrop.sessions import Session
from db.flowdrop.versions import UNFINISHED, Version, read_versions, version_of, watched_ids
from db.site import Site
from schemas.common.limits import OMITTED
from schemas.flowdrop.envelopes import encode_page
from schemas.flowdrop.message import MessageSchema, message_values
from schemas.flowdrop.query import parse_uuid

# Rows that hold more than this are encoded a chunk at a time, with pauses for other requests.
_HEAVY_BYTES = 256 * 1024
_CACHED_BYTES = 4 * 2**20
# About what a cache entry takes beside its text.
_ENTRY_BYTES = 1000
_READS_PER_CLIENT = 2
_LARGE_PAGES = 2
# For callers that have no deadline.
_MAX_WAIT_SECONDS = 30

_MESSAGE = MessageSchema()


class EncodedRow(NamedTuple):
    json: bytes
    number: int
    # Whether it is still expected to change.
    is_unfinished: bool
    # False if a field was left out or cut, for being past a limit.
    is_whole: bool
    version: Version | None


class EncodedPage(NamedTuple):
    body: bytes
    client: ClientId
    session: Session
    rows: Sequence[EncodedRow]
    has_older: bool
    login_time: int | None


class MessageReader:
    def __init__(self, site: Site, settings: Settings) -> None:
        self._site = site
        self._version_reads: Batcher[list[int], dict[int, Version]] = Batcher()
        self._encoded: ExpiringCache[Sequence[EncodedRow]] = ExpiringCache(_CACHED_BYTES)
        self._hidden = settings.hidden_metadata_keys
        self._max_bytes = settings.max_page_mb * 2**20
        # Reading rows can be slow. Runs may take a quarter of the pool, and empty polls need one.
        readers = max(1, settings.pool_size - settings.pool_size // 4 - 1)
        per_client = min(_READS_PER_CLIENT, max(1, readers // 2))
        self._reads = FairQueue("pages", per_client, readers, error=DatabaseUnavailable)
        # Large pages are loaded and encoded apart, so that they never fill those slots.
        self._large_pages = FairQueue("large pages", 1, _LARGE_PAGES, error=DatabaseUnavailable)

    def page(
        self,
        authorized: AuthorizedSession,
        request: PageRequest,
        max_bytes: int | None = None,
        with_versions: bool = False,
    ) -> EncodedPage:
        _, store, _, session, login_time, client = authorized
        page = known_empty_page(session, request)
        rows: Sequence[EncodedRow] = ()
        if page is None:
            # Without the index, one request at a time scans a session, so that a huge one leaves
            # slots for the others.
            must_scan = not (store.layout.sequence_index or session.knows_newest)
            with self._reads.slot(client, _time_left(), subject=session.id if must_scan else None):
                page = read_page(store, session, request, max_bytes or self._max_bytes)
            rows = self._encode(authorized, page.rows, with_versions)
        has_more = len(page.rows) == request.limit
        body = encode_page([row.json for row in rows], has_more, page.has_older, session.status)
        return EncodedPage(body, client, session, rows, page.has_older, login_time)

    def rows(self, authorized: AuthorizedSession, ids: Sequence[int]) -> Sequence[EncodedRow]:
        """Return those of these messages that are still in the session, with their versions."""
        with self._slot(authorized.client):
            rows = find_messages(authorized.store, authorized.session.id, ids)
        return self._encode(authorized, rows, with_versions=True)

    @within_deadline
    @retry_after_schema_change
    def newest_versions(
        self, client: ClientId, session_id: int, last_number: int, count: int
    ) -> list[Version]:
        """Return the versions of an authorized session's newest and unfinished messages."""
        store = self._site.current().store
        with self._slot(client):
            ids = watched_ids(store, session_id, last_number, count)
            versions = read_versions(store, ids)
        return [versions[row_id] for row_id in ids if row_id in versions]

    @within_deadline
    @retry_after_schema_change
    def versions(
        self, client: ClientId, known: Sequence[Version], can_wait: bool
    ) -> Mapping[int, Version]:
        """Return the current versions of messages that a client was sent, and perhaps of others."""
        store, ids = self._site.current().store, [version.id for version in known]
        if sum(version.size for version in known) >= _HEAVY_BYTES:
            with self._slot(client):
                return read_versions(store, ids)
        return self._version_reads.run(
            store, ids, lambda lists: read_versions(store, set[int]().union(*lists)), can_wait
        )

    @within_deadline
    def message(self, authorized: AuthorizedSession, uuid: str, with_text: bool) -> EncodedRow:
        if parsed := parse_uuid(uuid):
            with self._slot(authorized.client):
                stored = find_message(authorized.store, authorized.session.id, parsed, with_text)
            for row in self._encode(authorized, stored):
                return row
        raise NotFound("This session has no message with this id.")

    def _slot(self, client: ClientId) -> AbstractContextManager[None]:
        return self._reads.slot(client, _time_left())

    def _encode(
        self, authorized: AuthorizedSession, rows: Sequence[MessageRow], with_versions: bool = False
    ) -> Sequence[EncodedRow]:
        context = authorized.session.uuid, authorized.caller.zone, self._hidden, with_versions
        encode = partial(_encode_row, *context)
        size = sum(map(packing.size_of, rows))
        loaded = load_large_rows(authorized.store, rows)
        if size >= _HEAVY_BYTES:
            with self._large_pages.slot(authorized.client, _time_left()):
                return list(paced_map(encode, loaded, packing.size_of))
        # The key holds the whole rows as just read. So an entry cannot go stale, nor be reached by
        # a caller who could not read those rows.
        whole = tuple(loaded)
        key = context, whole
        return self._encoded.get(key, size + _ENTRY_BYTES, lambda: tuple(map(encode, whole)))


def _time_left() -> float:
    return deadline.time_left(_MAX_WAIT_SECONDS)


def _encode_row(
    session_uuid: str, zone: tzinfo, hidden: frozenset[str], with_version: bool, row: MessageRow
) -> EncodedRow:
    message = packing.unpack(row)
    values = message_values(message, session_uuid, zone, hidden)
    encoded = orjson.dumps(_MESSAGE.dump(values))
    # A copy: orjson's own keeps kilobytes of spare room.
    copy = bytes(memoryview(encoded))
    return EncodedRow(
        copy,
        message.sequence_number,
        message.status in UNFINISHED,
        OMITTED not in values["metadata"],
        version_of(message) if with_version else None,
    )
