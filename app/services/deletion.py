"""Deletes selected messages, and logs it."""

from contextlib import closing

from structlog.typing import FilteringBoundLogger

from app.errors import Conflict
from app.services.history import History
from db.connection.errors import DatabaseError
from db.flowdrop.delete import SessionRunning, erase, purge_entity_cache

MAX_ROWS = 50_000


def delete_messages(history: History, audit: FilteringBoundLogger) -> int:
    """Delete the selection in one transaction. Raises TooManyMessages above MAX_ROWS."""
    with closing(history.sorted_keys(MAX_ROWS)) as keys:
        sessions = {key.id: key.session_id for batch in keys.batches() for key in batch}
    ids = sorted(sessions)
    try:
        deleted = erase(history.store, ids, set(sessions.values())) if ids else 0
    except SessionRunning as running:
        raise Conflict(f"Session {running.uuid} is running. Wait for its turn to end.") from None
    except DatabaseError:
        # If only the commit's reply was lost, the rows are gone, and this is their one record.
        audit.warning("delete_failed", selected=len(ids))
        raise
    audit.info("deleted", rows=deleted)
    try:
        purge_entity_cache(history.store, ids)
    except DatabaseError as error:
        audit.warning("cache_not_cleared", reason=str(error))
    return deleted
