"""Who asks for history: a caller over HTTP, or the operator at a command line."""

from collections.abc import Callable
from datetime import tzinfo
from typing import NamedTuple

from app.errors import DrupalUnavailable, RefusedByDrupal
from app.history.audit import Audit
from app.history.session_check import SessionCheck
from db.connection.database import Database
from db.flowdrop.filters import SessionScope


class Actor(NamedTuple):
    # The sessions that this request reaches. A delete may reach fewer than are `viewable`.
    scope: SessionScope
    viewable: SessionScope
    zone: tzinfo
    # A Drupal user, 0 for an anonymous caller, or None for the operator.
    uid: int | None
    # Whether they may delete part of a conversation.
    administers: bool
    # The audit log, bound to the actor's identity.
    audit: Audit
    # Takes a session's UUID, and raises the error with which the poll would refuse it.
    authorize_session: Callable[[str], object]
    # Raises if the client has disconnected or the command was interrupted. A delete calls it
    # wherever it can still roll back.
    check_cancelled: Callable[[], None]
    # For a delete over HTTP: the newest message's row id when the request arrived.
    last_message_id: int | None = None
    # Asks Drupal about sessions. None where permissions alone decide.
    drupal: SessionCheck | None = None
    # Whether Drupal must confirm each session. If not, one confirmed session is enough for all.
    confirms_each_session: bool = False
    # For the operator: the deleting account, which may read email addresses if the reader may not.
    mail_reader: Database | None = None

    def require_any_session(self) -> None:
        """Raise RefusedByDrupal unless Drupal lets the caller view at least one session.

        Beyond this check, permissions alone decide what totals cover.
        """
        if self.drupal and not self.drupal.allows_any:
            raise RefusedByDrupal

    def may_see_totals(self) -> bool:
        """Return whether a list may show totals. If Drupal is unavailable, it is shown without."""
        try:
            return self.drupal is None or self.drupal.allows_any
        except DrupalUnavailable:
            return False

    @property
    def is_operator(self) -> bool:
        return self.uid is None

    def owns(self, owner: int | None) -> bool:
        """Return whether the actor is this owner. Anonymous visitors own nothing."""
        return bool(self.uid) and owner == self.uid
