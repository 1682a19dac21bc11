"""Deletes selected messages in one transaction, and logs it."""

from collections.abc import Collection, Iterator
from itertools import islice

from app.deletion.external_cache import warn_of_cache
from app.errors import AccessDenied, Conflict
from app.history.rows import Key
from app.history.selection import Selection
from app.history.timeline import matching_keys
from db.connection.errors import DatabaseError
from db.drupal.entities import chunks
from db.flowdrop.delete import MessageDeleter, SessionRunning
from db.flowdrop.filters import DIALOGUE

MAX_ROWS = 50_000


class TooManyMessages(Exception):
    pass


def delete_messages(selection: Selection) -> int:
    """Delete the selection, and return how many. Raises TooManyMessages above MAX_ROWS."""
    audit = selection.audit
    keys = (key for key in matching_keys(selection) if selection.allows(key.session_id))
    sessions = {
        key.id: key.session_id for key in islice(_without_newer(selection, keys), MAX_ROWS + 1)
    }
    if len(sessions) > MAX_ROWS:
        raise TooManyMessages
    ids, session_ids = sorted(sessions), sorted(set(sessions.values()))
    if not ids:
        audit.info("deleted", rows=0)
        return 0
    if not selection.actor.administers:
        _require_whole(selection, session_ids, sessions.keys())
    try:
        deleter = MessageDeleter(selection.store, selection.actor.check_cancelled)
        deleted = deleter.delete_messages(ids, session_ids)
    except SessionRunning as running:
        raise Conflict(f"Session {running.uuid} is running. Wait for its turn to end.") from None
    except DatabaseError:
        # Log the attempt: the commit may have succeeded although its reply was lost.
        audit.warning("delete_failed", selected=len(ids))
        raise
    audit.info("deleted", rows=deleted)
    try:
        deleter.purge_entity_cache(ids)
    except DatabaseError as error:
        warn_of_cache(audit, str(error))
    return deleted


def _require_whole(selection: Selection, session_ids: list[int], selected: Collection[int]) -> None:
    """Refuse to delete only part of a conversation."""
    conversation = selection.with_filter(DIALOGUE)
    for group in chunks(session_ids):
        keys = _without_newer(selection, matching_keys(conversation, conversation.sessions(group)))
        if any(key.id not in selected for key in keys):
            raise AccessDenied(
                "Only an administrator may remove part of a conversation."
                " Select whole sessions, such as by sessionId."
            )


def _without_newer(selection: Selection, keys: Iterator[Key]) -> Iterator[Key]:
    """Leave out the messages that were written while the request waited."""
    last_id = selection.actor.last_message_id
    return (key for key in keys if last_id is None or key.id <= last_id)
