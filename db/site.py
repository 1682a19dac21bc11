"""Caches the site's layout and config for a few seconds."""

import threading
import time
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

from sqlalchemy import ClauseElement, Executable, select

from db.connection.database import POOL_WAIT_SECONDS, Database, Row
from db.connection.errors import DatabaseError
from db.connection.raw_cursor import CompiledQuery
from db.drupal.config import ConfigOverrides, ConfigReader, SiteConfig
from db.layout.resolve import Layout, Overrides, read_layout

MAX_AGE_SECONDS = 4.0


class Store:
    """A database with its layout, and the statements compiled for the pair."""

    def __init__(self, database: Database, layout: Layout) -> None:
        self.database = database
        self.layout = layout
        self.outdated = False
        self._statements: dict[Hashable, Executable] = {}
        self._queries: dict[Hashable, CompiledQuery] = {}

    def run(
        self, build: Callable[..., ClauseElement], *shape: Hashable, **values: object
    ) -> Sequence[Row]:
        """Run one of the poll's statements, `build(layout, *shape)`. It is compiled only once."""
        query = self._queries.get((build, shape))
        if query is None:
            query = self._queries[build, shape] = self.database.prepare(build(self.layout, *shape))
        return self.rows(query, **values)

    def statement(self, build: Callable[[Layout], Executable]) -> Executable:
        """Return `build(layout)`, built only once so that SQLAlchemy compiles it only once."""
        if build not in self._statements:
            self._statements[build] = build(self.layout)
        return self._statements[build]

    def rows(self, statement: CompiledQuery | Executable, **values: object) -> Sequence[Row]:
        try:
            return self.database.rows(statement, **values)
        except DatabaseError as error:
            self.outdated |= error.schema_changed
            raise


class Snapshot(NamedTuple):
    store: Store
    config: SiteConfig


class Site:
    def __init__(
        self,
        database: Database,
        prefix: str,
        overrides: Overrides,
        config_overrides: ConfigOverrides,
    ) -> None:
        self.database = database
        # Called with the first layout, and with each that differs from the last.
        self.on_layout: Callable[[Layout], object] = lambda _: None
        self._config = ConfigReader(database, config_overrides)
        self._prefix = prefix
        self._overrides = overrides
        self._snapshot: Snapshot | None = None
        self._expires = 0.0
        self._refreshing = threading.Lock()

    def current(self) -> Snapshot:
        """Return a fresh snapshot. An expired one is never used, since it decides access."""
        return self._fresh() or self._refresh()

    def ping(self) -> None:
        """Raise DatabaseError unless the database answers and is laid out as expected."""
        self.current().store.rows(select(1))

    def _fresh(self) -> Snapshot | None:
        snapshot = self._snapshot
        if snapshot and not snapshot.store.outdated and time.monotonic() < self._expires:
            return snapshot
        return None

    def _refresh(self) -> Snapshot:
        if not self._refreshing.acquire(timeout=POOL_WAIT_SECONDS):
            raise DatabaseError("reading the site's config takes too long")
        try:
            return self._fresh() or self._read()
        finally:
            self._refreshing.release()

    def _read(self) -> Snapshot:
        started = time.monotonic()
        layout = read_layout(self.database, self._prefix, self._overrides)
        store = self._snapshot.store if self._snapshot else None
        if store is None or store.outdated or store.layout != layout:
            if store is None or store.layout != layout:
                self.on_layout(layout)
            store = Store(self.database, layout)
        self._snapshot = Snapshot(store, self._config.read(layout))
        self._expires = started + MAX_AGE_SECONDS
        return self._snapshot
