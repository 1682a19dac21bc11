"""Deletes selected messages in one transaction, and logs it."""

from collections.abc import Collection
from contextlib import closing

from app.errors import AccessDenied, Conflict
from app.services.audit import Audit
from app.services.history import History
from app.settings import Settings
from db.connection.errors import DatabaseError
from db.drupal.config import SiteConfig
from db.drupal.entities import chunks
from db.flowdrop.delete import MessageDeleter, SessionRunning
from db.flowdrop.history import HistoryFilter, read_keys
from db.layout.store import Store

MAX_ROWS = 50_000
REBUILD_CACHE = "drush cache:rebuild"
CACHE_MODULES = frozenset({"redis", "memcache", "memcache_storage"})


def has_external_cache(settings: Settings, config: SiteConfig) -> bool:
    """Return whether Drupal may cache entities where SQL cannot reach."""
    site = settings.site_file
    return "entity_cache" in site.external or (
        site.format is None and bool(config.modules & CACHE_MODULES)
    )


def warn_of_cache(audit: Audit, reason: str = "the entity cache is outside the database") -> None:
    audit.warning("cache_not_cleared", reason=reason, run=REBUILD_CACHE)


def delete_messages(history: History, audit: Audit, keep_whole: tuple[bytes, ...] = ()) -> int:
    """Delete the selection. Raises TooManyMessages above MAX_ROWS.

    Of a session's messages with the roles in `keep_whole`, the selection must leave none.
    """
    with closing(history.sorted_keys(MAX_ROWS)) as keys:
        sessions = {key.id: key.session_id for batch in keys.batches() for key in batch}
    ids, session_ids = sorted(sessions), sorted(set(sessions.values()))
    if not ids:
        audit.info("deleted", rows=0)
        return 0
    if keep_whole:
        _require_whole(history.store, session_ids, sessions.keys(), keep_whole)
    try:
        deleter = MessageDeleter(history.store)
        deleted = deleter.delete_messages(ids, session_ids)
    except SessionRunning as running:
        raise Conflict(f"Session {running.uuid} is running. Wait for its turn to end.") from None
    except DatabaseError:
        # If only the commit's reply was lost, the rows are gone, and this is their one record.
        audit.warning("delete_failed", selected=len(ids))
        raise
    audit.info("deleted", rows=deleted)
    try:
        deleter.purge_entity_cache(ids)
    except DatabaseError as error:
        warn_of_cache(audit, str(error))
    return deleted


def _require_whole(
    store: Store, session_ids: list[int], selected: Collection[int], roles: tuple[bytes, ...]
) -> None:
    """Refuse to delete only part of a conversation."""
    for group in chunks(session_ids):
        for batch in read_keys(store, group, HistoryFilter(roles=roles)):
            if any(key.id not in selected for key in batch):
                raise AccessDenied(
                    "Only an administrator may remove part of a conversation."
                    " Select whole sessions, such as by sessionId."
                )
