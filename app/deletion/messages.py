"""Deletes selected messages in one transaction, and logs it."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice

from app.deletion.batches import MAX_ROWS
from app.deletion.external_cache import warn_of_cache
from app.deletion.policy import has_crashed
from app.errors import AccessDenied, Conflict
from app.history.rows import Key
from app.history.selection import Selection
from app.history.timeline import matching_keys
from db.connection.errors import DatabaseError
from db.connection.locking import YieldingTransaction
from db.drupal.entities import chunks
from db.flowdrop.delete import Deleter, Deletion
from db.flowdrop.filters import DIALOGUE
from db.flowdrop.retention import (
    SessionState,
    read_first_roles,
    read_states_by_id,
    with_activity,
)
from db.layout.store import Store


class TooManyMessages(Exception):
    pass


def selected_messages(selection: Selection) -> dict[int, int]:
    """Return each message's session, by row id. Raises TooManyMessages above MAX_ROWS."""
    keys = (key for key in matching_keys(selection) if selection.allows(key.session_id))
    selected = {k.id: k.session_id for k in islice(_without_newer(selection, keys), MAX_ROWS + 1)}
    if len(selected) > MAX_ROWS:
        raise TooManyMessages
    return selected


def delete_messages(selection: Selection) -> int:
    """Delete the selection, and return how many. Raises TooManyMessages above MAX_ROWS."""
    audit, store = selection.audit, selection.store
    selected = selected_messages(selection)
    if not selected:
        audit.info("deleted", rows=0)
        return 0
    session_ids, last_id = set(selected.values()), selection.actor.last_message_id or 0
    crashed = _require_idle(store, read_states_by_id(store.rows, store, session_ids))
    # A turn may have ended between the selection and that check, and its reply need not be newer.
    if _has_more(selection, selected):
        raise Conflict("A turn went on meanwhile. Try again.")
    if not selection.actor.administers and _has_more(selection.with_filter(DIALOGUE), selected):
        raise AccessDenied(
            "Only an administrator may remove part of a conversation."
            " Select whole sessions, such as by sessionId."
        )

    def check_sessions(transaction: YieldingTransaction, states: list[SessionState]) -> None:
        first_roles = read_first_roles(transaction.lock_shared, store, session_ids, last_id)
        for state in states:
            if state.is_running and (state not in crashed or state.id in first_roles):
                raise _running(state)
            # A later turn may stay, but not the rest of a turn whose question goes.
            if first_roles.get(state.id, b"user") != b"user":
                raise Conflict(f"The turn in session {state.uuid} went on meanwhile. Try again.")

    deletion = Deletion({"message": set(selected)}, session_ids, lambda _: None, check_sessions)
    try:
        deleter = Deleter(store, {"message": store.layout.message}, selection.actor.check_cancelled)
        deleted = deleter.delete(deletion).counts["message"]
    except DatabaseError:
        # Log the attempt: the commit may have succeeded although its reply was lost.
        audit.warning("delete_failed", selected=len(selected))
        raise
    audit.info("deleted", rows=deleted)
    try:
        deleter.clear_cache(deletion)
    except DatabaseError as error:
        warn_of_cache(audit, str(error))
    return deleted


def _without_newer(selection: Selection, keys: Iterator[Key]) -> Iterator[Key]:
    """Leave out the messages that were written while the request waited."""
    last_id = selection.actor.last_message_id or 0
    return (key for key in keys if key.id <= last_id)


def _has_more(selection: Selection, selected: Mapping[int, int]) -> bool:
    """Return whether the selected messages' sessions have other messages that match."""
    for session_ids in chunks(set(selected.values())):
        keys = _without_newer(selection, matching_keys(selection, selection.sessions(session_ids)))
        if any(key.id not in selected for key in keys):
            return True
    return False


def _require_idle(store: Store, states: Sequence[SessionState]) -> set[SessionState]:
    """Refuse a session whose turn is under way. Return those whose turn has crashed."""
    running = [state for state in states if state.is_running]
    for session in with_activity(store.rows, store, running):
        if not has_crashed(session):
            raise _running(session.state)
    return set(running)


def _running(session: SessionState) -> Conflict:
    return Conflict(f"Session {session.uuid} is running. Wait for its turn to end.")
