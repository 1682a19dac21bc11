"""Confirms a request that covers many sessions, such as a list, a search or a download."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from app.auth.confirm.confirmer import Confirmer
from app.auth.credential import Credential
from app.auth.permissions import Caller
from app.errors import RefusedByDrupal
from db.flowdrop.filters import Criteria, HistoryFilter
from db.flowdrop.history import newest_session_uuids
from db.layout.store import Store

# How many of the caller's own sessions to try, and then how many of anyone's.
_TRIES = 3


class ListAccess(NamedTuple):
    # Takes a session's UUID. It is None where sessions need not be confirmed one by one.
    may_show: Callable[[str], bool] | None = None
    # Counts take in sessions that were never confirmed, so at least one must have been.
    may_count: bool = True


def confirm_list(
    confirmer: Confirmer,
    store: Store,
    credential: Credential,
    caller: Caller,
    require_login: Callable[[], object],
) -> ListAccess:
    """One confirmed session stands for the others, unless Drupal may decide by session."""

    def may_show(session_uuid: str) -> bool:
        try:
            confirmer.require(credential, caller.uid, session_uuid)
        except RefusedByDrupal:
            require_login()  # A logout must break a download off, not shorten it.
            return False
        return True

    latest = confirmer.recent_verdicts(credential, caller.uid).confirmed_session
    has_sessions = False
    for session_uuid in sessions_to_try(store, caller, latest):
        has_sessions = True
        if may_show(session_uuid):
            was_refused = confirmer.recent_verdicts(credential, caller.uid).was_refused
            return ListAccess(may_show if confirmer.has_access_hooks or was_refused else None)
    if has_sessions and not confirmer.has_access_hooks:
        raise RefusedByDrupal
    return ListAccess(may_show, may_count=not has_sessions)


def sessions_to_try(store: Store, caller: Caller, latest: str | None = None) -> Iterator[str]:
    """Yield the session that was last confirmed, and then the newest that SQL allows."""
    filters = [HistoryFilter(session_uuid=latest)] if latest else []
    for wanted in (*filters, HistoryFilter(owner=caller.uid), HistoryFilter()):
        yield from newest_session_uuids(store, Criteria(caller.viewable, wanted), _TRIES)
