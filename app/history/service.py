"""The entry point to history. Each method keeps to its actor's scope, and writes the audit log."""

from collections.abc import Mapping

from app.errors import NotFound
from app.history.actor import Actor
from app.history.filters import Filter, parse_filters
from app.history.selection import Selection
from app.history.transcript import Transcript
from app.settings import Settings
from db.connection.database import Database
from db.drupal.users import user_names
from db.flowdrop.filters import Criteria, HistoryFilter
from db.flowdrop.history import count_sessions, workflow_exists
from db.flowdrop.records import StoredSession
from db.site import Snapshot
from schemas.flowdrop.query import parse_uuid


class History:
    def __init__(
        self, actor: Actor, site: Snapshot, settings: Settings, writer: Database | None
    ) -> None:
        self.actor = actor
        self.site = site
        self.settings = settings
        self._reader = site.store
        # Rows are selected where they will be deleted: the reader may be a replica that lags.
        self._store = site.store.on(writer) if writer else site.store

    def parse(self, raw: Mapping[str, str | None]) -> HistoryFilter:
        """Read filters as people type them, by name. Raises FilterError."""
        # Ask Drupal first, since a parse error would reveal whether a workflow or a user exists.
        if self.actor.scope.owners is None and (raw.get("workflow") or raw.get("user")):
            self.actor.require_any_session()
        filters = parse_filters(self._reader, self.actor, raw)
        if filters.session_uuid:  # Counts would otherwise describe a session that Drupal refuses.
            self.actor.authorize_session(filters.session_uuid)
        return filters

    def choices(self, declared: Filter) -> list[str]:
        """Return the values that a form offers for a filter."""
        if declared.choices is None:
            return []
        return list(declared.choices(self._reader, self.actor))

    def has_workflow(self, name: str) -> bool:
        """Return whether the workflow exists. An owner learns only of those of their sessions."""
        viewable = self.actor.viewable
        if viewable.owners is None:
            self.actor.require_any_session()
            return workflow_exists(self._reader, name)
        return count_sessions(self._reader, Criteria(viewable, HistoryFilter(workflow=name))) > 0

    def user_name(self, uid: int | None) -> str | None:
        return user_names(self._reader, [uid]).get(uid)

    def select(self, filters: HistoryFilter) -> Selection:
        """Return the matching messages, to list, export, count or delete."""
        return Selection(self._store, self.actor, filters, self.settings.hidden_metadata_keys)

    def transcript(self, uuid: str) -> Transcript:
        session = self.session(uuid)
        viewed = HistoryFilter(owner=session.owner, session_uuid=session.uuid)
        return Transcript(self.select(viewed), session)

    def session(self, uuid: str) -> StoredSession:
        """Return one session, or refuse it as the poll would."""
        self.actor.authorize_session(uuid)
        for session in self.select(HistoryFilter(session_uuid=parse_uuid(uuid) or "")).sessions():
            return session
        raise NotFound("No session has this id.")
