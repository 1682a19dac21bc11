"""Who asks for history: a caller over HTTP, or the operator at a command line."""

from collections.abc import Callable
from datetime import tzinfo
from typing import NamedTuple

from app.auth.confirm.lists import SessionCheck
from app.services.history.audit import Audit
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
    # Asks Drupal on its first call, and raises if Drupal refuses them altogether.
    confirm_list: Callable[[], SessionCheck | None] = lambda: None

    @property
    def is_operator(self) -> bool:
        return self.uid is None

    def owns(self, owner: int | None) -> bool:
        """Anonymous visitors own nothing, since they cannot be told apart."""
        return bool(self.uid) and owner == self.uid
