"""Who asks for history: a caller over HTTP, or the operator at a command line."""

from collections.abc import Callable
from datetime import tzinfo
from typing import NamedTuple

from app.errors import DrupalUnavailable, RefusedByDrupal
from app.services.history.audit import Audit
from app.services.history.session_check import SessionCheck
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
    # A log whose lines say who asks.
    audit: Audit
    # Takes a session's UUID, and raises the error with which the poll would refuse it.
    authorize_session: Callable[[str], object]
    # Raises once they no longer want the result. A delete calls it wherever it can still stop.
    check_cancelled: Callable[[], None]
    # For a delete over HTTP: the newest message's row id when they asked for it.
    last_message_id: int | None = None
    # None where permissions alone decide.
    drupal: SessionCheck | None = None
    # Whether Drupal must confirm each session. If not, one that it confirms stands for the others.
    confirms_each_session: bool = False

    def require_any_session(self) -> None:
        """Refuse a caller whom Drupal refuses every session. Totals go by permissions otherwise."""
        if self.drupal and not self.drupal.allows_any:
            raise RefusedByDrupal

    def may_see_totals(self) -> bool:
        """Return whether a list may come with totals. It can do without them if Drupal fails."""
        try:
            return self.drupal is None or self.drupal.allows_any
        except DrupalUnavailable:
            return False

    @property
    def is_operator(self) -> bool:
        return self.uid is None

    def owns(self, owner: int | None) -> bool:
        """Anonymous visitors own nothing, since they cannot be told apart."""
        return bool(self.uid) and owner == self.uid
