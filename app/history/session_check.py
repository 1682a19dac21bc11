"""Has Drupal confirm the sessions of a list, search, download or delete."""

import time
from collections.abc import Iterator
from functools import cached_property

from app.auth.authorizer import Authorizer
from app.auth.confirm.confirmations import Confirmations
from app.auth.confirm.verdicts import VALID_SECONDS
from app.auth.credential import Credential
from app.auth.permissions import Caller
from app.errors import Conflict, DrupalUnavailable, HiddenMessages, NotFound, RefusedByDrupal
from app.messages.service import MessageService
from db.flowdrop.filters import Criteria, HistoryFilter
from db.flowdrop.history import newest_session_uuids
from db.layout.store import Store

# A page spends about this long asking Drupal, and then offers to go on.
MAX_SECONDS = 20
# Drupal may fail on one session and work on the next.
MAX_FAILURES = 2


class SessionCheck:
    """Serves one request. `may_skip` lets it leave out a few sessions on which Drupal fails."""

    def __init__(
        self,
        authorizer: Authorizer,
        confirmations: Confirmations,
        messages: MessageService,
        credential: Credential,
        viewer: tuple[Store, Caller],
        may_skip: bool,
    ) -> None:
        self._authorizer, self._confirmations, self._messages = authorizer, confirmations, messages
        self._credential = credential
        self._store, self._caller = viewer
        self._may_skip = may_skip
        # The sessions that were left out for want of a verdict.
        self.unanswered: set[str] = set()
        # The time spent on confirmations so far.
        self.seconds = 0.0

    def allows(self, session_uuid: str) -> bool:
        """Return whether Drupal lets the caller see this session."""
        if session_uuid in self.unanswered:
            return False
        try:
            return self._confirm(session_uuid)
        except DrupalUnavailable:
            if not self._may_skip or len(self.unanswered) == MAX_FAILURES:
                raise
            self.unanswered.add(session_uuid)
            return False

    @cached_property
    def allows_any(self) -> bool:
        """Whether Drupal confirms a session of the caller's choice, or they have none to show."""
        has_sessions, failures = False, 0
        for session_uuid in self._candidates():
            has_sessions = True
            try:
                if self._confirm(session_uuid):
                    return True
            except DrupalUnavailable:
                failures += 1
            if failures > MAX_FAILURES:
                break
            if self.seconds > MAX_SECONDS:  # The refusals are remembered, so a retry gets further.
                raise DrupalUnavailable
        if failures:
            raise DrupalUnavailable
        return not has_sessions

    def _confirm(self, session_uuid: str) -> bool:
        started = time.monotonic()
        try:
            self._messages.confirm(self._credential, session_uuid, VALID_SECONDS)
        except RefusedByDrupal as error:
            # A logout or a refused token must break a download off, not shorten it.
            if error.drupal_status == 401:
                raise
            self._authorizer.authorize_caller(self._credential)
            return False
        except (HiddenMessages, NotFound, Conflict):  # The last two: it has changed meanwhile.
            return False
        finally:
            self.seconds += time.monotonic() - started
        return True

    def _candidates(self) -> Iterator[str]:
        """Yield the session that was last confirmed, the caller's own, and then everyone's."""
        latest = self._confirmations.latest_session(self._credential)
        filters = [HistoryFilter(session_uuid=latest)] if latest else []
        tried = set()
        for narrowed in (*filters, HistoryFilter(owner=self._caller.uid), HistoryFilter()):
            for uuid in newest_session_uuids(
                self._store, Criteria(self._caller.viewable, narrowed)
            ):
                if uuid not in tried:
                    tried.add(uuid)
                    yield uuid
