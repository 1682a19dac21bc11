"""Which messages a set of filters names. GET lists this selection, and DELETE removes it."""

import math
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any, NamedTuple

from app.auth.permissions import AccessLevel
from app.errors import BadRequest
from db.connection.database import Row
from db.flowdrop.history import SESSIONS_AT_ONCE, Criteria, read_chats, read_keys
from db.flowdrop.messages import load_messages
from db.flowdrop.sorted_keys import SortedMessageKeys
from db.site import Store
from schemas.flowdrop.query import parse_uuid
from schemas.flowise.message import ROLES, rating, session_info

BATCH_BYTES = 4 * 2**20


class Selection(NamedTuple):
    store: Store
    workflow: str
    uid: int
    level: AccessLevel
    query: Mapping[str, Any]
    hidden: frozenset[str]

    def listing(self, most: float = math.inf) -> SortedMessageKeys:
        """The caller closes it."""
        listing = SortedMessageKeys()
        try:
            self._fill(listing, most)
        except BaseException:
            listing.close()
            raise
        return listing

    def _fill(self, listing: SortedMessageKeys, most: float) -> None:
        query = self.query
        sessions = {parse_uuid(query[name]) for name in ("chatId", "sessionId") if name in query}
        message = parse_uuid(query.get("messageId", ""))
        if None in sessions or len(sessions) > 1 or ("messageId" in query and not message):
            return  # An id that is no UUID matches nothing.

        wanted_rating = query.get("feedbackType")
        every_role = query.get("hardDelete") and not (message or wanted_rating)
        criteria = Criteria(
            None if every_role else ROLES,
            message,
            math.ceil(query["startDate"].timestamp()) if "startDate" in query else None,
            math.floor(query["endDate"].timestamp()) if "endDate" in query else None,
        )
        chats = self._chats(next(iter(sessions), None))
        while group := list(islice(chats, SESSIONS_AT_ONCE)):
            listing.add_chats(group)
            for keys in read_keys(self.store, [chat[0] for chat in group], criteria):
                listing.add_keys(keys)
                if not wanted_rating:
                    _check_size(listing, most)
        if wanted_rating:
            listing.keep_with_previous(self._rated(listing, wanted_rating))
            _check_size(listing, most)

    def _chats(self, uuid: str | None) -> Iterator[Row]:
        owner = None if self.level is AccessLevel.ANY else self.uid
        for chat in read_chats(self.store, self.workflow, owner, uuid):
            facts = session_info(chat.uuid, chat.metadata, self.hidden)
            if facts.chat_type in self.query.get(
                "chatType", [facts.chat_type]
            ) and facts.memory_type == self.query.get("memoryType", facts.memory_type):
                yield chat.id, *facts

    def _rated(self, listing: SortedMessageKeys, wanted: str) -> Iterator[int]:
        for ids in listing.replies():
            for row in load_messages(self.store, ids, BATCH_BYTES):
                if rating(row, self.hidden) == wanted:
                    yield row.id


def _check_size(listing: SortedMessageKeys, most: float) -> None:
    if listing.count > most:
        raise BadRequest(
            f"More than {most:,} messages match. Narrow the range with startDate and endDate."
        )
