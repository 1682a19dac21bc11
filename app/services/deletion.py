"""DELETE: removes a selection, and leaves a record of it."""

from contextlib import closing

from app.errors import Conflict
from app.observability.logs import log
from app.services.history import Selection
from db.connection.database import DatabaseError
from db.flowdrop.delete import SessionRunning, erase, purge_entity_cache

MAX_ROWS = 50_000


def remove(selection: Selection, request_id: str) -> int:
    record = log.bind(
        request_id=request_id,
        uid=selection.uid,
        workflow=selection.workflow,
        filters=dict(selection.query),
    )
    with closing(selection.listing(MAX_ROWS)) as listing:
        sessions = {key[0]: key[1] for batch in listing.batches() for key in batch}
    ids = sorted(sessions)
    try:
        deleted = erase(selection.store, ids, set(sessions.values())) if ids else 0
    except SessionRunning as running:
        raise Conflict(f"Session {running.uuid} is running. Wait for its turn to end.") from None
    except DatabaseError:
        # If only the commit's reply was lost, the rows are gone, and this is their one record.
        record.warning("delete_failed", selected=len(ids))
        raise
    record.info("deleted", rows=deleted)
    try:
        purge_entity_cache(selection.store, ids)
    except DatabaseError as error:
        record.warning("cache_not_cleared", reason=str(error))
    return deleted
