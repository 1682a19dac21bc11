"""Confirms a request that covers many sessions, such as a list, a search or a download."""

from collections.abc import Callable, Iterator

from app.auth.confirm.confirmer import Confirmer
from app.auth.credential import Credential
from app.auth.permissions import Caller
from app.errors import DrupalUnavailable, RefusedByDrupal
from db.flowdrop.filters import Criteria, HistoryFilter
from db.flowdrop.history import newest_session_uuids
from db.layout.store import Store

# How many of the caller's own sessions to try, and then how many of anyone's.
_TRIES, _TRIES_WITH_HOOKS = 3, 25
# Drupal may fail on one session and work on the next.
_MAX_FAILURES = 2

# Takes a session's UUID, and returns whether Drupal lets the caller see it.
SessionCheck = Callable[[str], bool]


def confirm_list(
    confirmer: Confirmer,
    store: Store,
    credential: Credential,
    caller: Caller,
    require_login: Callable[[], object],
) -> SessionCheck | None:
    """Require one confirmed session. Return a check for the others, unless it stands for them."""

    def may_show(session_uuid: str) -> bool:
        try:
            confirmer.require(credential, caller.uid, session_uuid)
        except RefusedByDrupal as error:
            # A logout or a refused token must break a download off, not shorten it.
            if error.drupal_status == 401:
                raise
            require_login()
            return False
        except DrupalUnavailable as error:
            if error.drupal_status != 409:  # FlowDrop serves such a session to no one.
                raise
            return False
        return True

    latest = confirmer.recent_verdicts(caller.uid).confirmed_session
    tries = _TRIES_WITH_HOOKS if confirmer.has_access_hooks else _TRIES
    failures, has_sessions = set[str](), False
    for session_uuid in sessions_to_try(store, caller, latest, tries):
        has_sessions = True
        try:
            if may_show(session_uuid):
                was_refused = confirmer.recent_verdicts(caller.uid).was_refused
                return may_show if confirmer.has_access_hooks or was_refused else None
        except DrupalUnavailable as error:
            failures.add(session_uuid)
            if error.drupal_status != 500 or len(failures) > _MAX_FAILURES:
                raise
    if has_sessions:
        raise DrupalUnavailable if failures else RefusedByDrupal
    return may_show


def sessions_to_try(
    store: Store, caller: Caller, latest: str | None = None, tries: int = _TRIES
) -> Iterator[str]:
    """Yield the session that was last confirmed, and then the newest that SQL allows."""
    filters = [HistoryFilter(session_uuid=latest)] if latest else []
    for wanted in (*filters, HistoryFilter(owner=caller.uid), HistoryFilter()):
        yield from newest_session_uuids(store, Criteria(caller.viewable, wanted), tries)
