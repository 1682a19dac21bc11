"""Runs the stages of a request for one session: authorize, confirm, read."""

import math
from collections.abc import Sequence
from functools import partial

from app.auth.authorizer import AuthorizedSession, Authorizer, ClientId
from app.auth.confirm.client import Reply
from app.auth.confirm.confirmations import Confirmations
from app.auth.confirm.drupal import NEWEST_ROWS
from app.auth.confirm.verdicts import PAUSE_SECONDS
from app.auth.credential import Credential, can_fall_back
from app.errors import FallBack
from app.messages.decorators import retry_after_schema_change, within_deadline
from app.messages.reader import EncodedPage, EncodedRow, MessageReader
from db.flowdrop.messages import RowTooLarge
from db.flowdrop.pages import PageOverflow, PageRequest
from schemas.flowdrop.envelopes import encode_one, encode_status

_NEWEST = PageRequest(NEWEST_ROWS, latest=True)


class MessageService:
    """Without `confirmations`, permissions alone decide."""

    def __init__(
        self, authorizer: Authorizer, confirmations: Confirmations | None, reader: MessageReader
    ) -> None:
        self._authorize = authorizer.authorize_session
        self._confirmations = confirmations
        self._reader = reader

    @retry_after_schema_change
    def poll(
        self, credential: Credential, session_uuid: str, request: PageRequest, is_comparable: bool
    ) -> tuple[EncodedPage, Reply | None]:
        """Return the sidecar's page and, if the caller is to get that instead, Drupal's answer."""
        # The status is read before the rows, so a finished turn never lacks its reply.
        authorized = self._authorize(credential, session_uuid, request.prefetch)
        page = self._reader.page(authorized, request)
        whole_body = _whole_body(page)
        if whole_body is None and can_fall_back(credential.request):
            raise FallBack("limit")
        if self._confirmations is None:
            return page, None
        if credential.is_api_key:
            self._confirmations.recheck(authorized)
            return page, None
        ours = whole_body if is_comparable else None
        read_again = partial(self._own_answer, authorized, request)
        return page, self._confirmations.confirm_poll(authorized, bool(page.rows), ours, read_again)

    @retry_after_schema_change
    def confirm(
        self, credential: Credential, session_uuid: str, refusal_seconds: float = PAUSE_SECONDS
    ) -> float:
        """Require that SQL and Drupal both allow this session, and return until when they do."""
        return self._confirm(self._authorize(credential, session_uuid), refusal_seconds)

    @within_deadline
    @retry_after_schema_change
    def page(
        self,
        credential: Credential,
        session_uuid: str,
        request: PageRequest,
        max_bytes: int | None = None,
        with_versions: bool = False,
    ) -> EncodedPage:
        """Return a page for a stream or long poll, which ends when `confirm` says."""
        authorized = self._rechecked(self._authorize(credential, session_uuid, request.prefetch))
        return self._reader.page(authorized, request, max_bytes, with_versions)

    @within_deadline
    @retry_after_schema_change
    def rows(
        self, credential: Credential, session_uuid: str, ids: Sequence[int]
    ) -> Sequence[EncodedRow]:
        """Return those of a stream's messages that are still in its session."""
        return self._reader.rows(self._rechecked(self._authorize(credential, session_uuid)), ids)

    @retry_after_schema_change
    def message(
        self, credential: Credential, session_uuid: str, message_uuid: str, only_status: bool
    ) -> tuple[bytes, ClientId]:
        """Return the response's body, and whose limits it counts against."""
        authorized = self._authorize(credential, session_uuid)
        may_fall_back = can_fall_back(credential.request)
        if self._confirmations and may_fall_back:
            self._confirmations.require_earlier(authorized)
        else:
            self._confirm(authorized, PAUSE_SECONDS)
        row = self._reader.message(authorized, message_uuid, with_text=not only_status)
        if may_fall_back and not row.is_whole:
            raise FallBack("limit")
        return encode_status(row.json) if only_status else encode_one(row.json), authorized.client

    def _confirm(self, authorized: AuthorizedSession, refusal_seconds: float) -> float:
        if self._confirmations is None:
            return math.inf
        # Each read gets a deadline, since the request's own may pass while Drupal answers.
        read_newest = partial(within_deadline(self._own_answer), authorized, _NEWEST)
        return self._confirmations.require(authorized, read_newest, refusal_seconds)

    def _rechecked(self, authorized: AuthorizedSession) -> AuthorizedSession:
        if self._confirmations:
            self._confirmations.recheck(authorized)
        return authorized

    def _own_answer(self, earlier: AuthorizedSession, request: PageRequest) -> bytes | None:
        """Read a page afresh, to compare it with Drupal's."""
        authorized = self._authorize(earlier.credential, earlier.session.uuid, request.prefetch)
        try:
            return _whole_body(self._reader.page(authorized, request))
        except (PageOverflow, RowTooLarge):
            return None


def _whole_body(page: EncodedPage) -> bytes | None:
    """Return the page's body, unless one of our limits has made it differ from Drupal's."""
    return page.body if all(row.is_whole for row in page.rows) else None
