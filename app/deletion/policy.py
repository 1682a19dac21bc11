"""Decides which sessions `prune` and `erase` take."""

import time
from typing import NamedTuple

from app.history.turns import SILENT_SECONDS
from db.flowdrop.retention import SelectedSession


def has_crashed(session: SelectedSession) -> bool:
    return session.is_silent_since(int(time.time()) - SILENT_SECONDS)


class Policy(NamedTuple):
    # Take only the sessions that were last active before this second.
    before: int | None = None
    # Take only the sessions whose owner has no account.
    deleted_users: bool = False
    # Take a running session if it has crashed. With `before`, its age has shown that already.
    include_running: bool = False
    # Take only the session and its messages.
    keep_runs: bool = False

    def is_due(self, session: SelectedSession) -> bool:
        return self.before is None or session.is_silent_since(self.before)

    def must_wait_for(self, session: SelectedSession) -> bool:
        """Return whether a due session must stay, because its turn may still be under way."""
        if not session.state.is_running or self.before is not None:
            return False
        return not (self.include_running and has_crashed(session))
