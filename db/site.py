"""Caches the site's layout and config for a few seconds."""

import threading
import time
from collections.abc import Callable
from copy import copy
from functools import lru_cache, partial
from typing import NamedTuple

from sqlalchemy import select

from db.connection.database import Database
from db.connection.deadline import has_passed, time_left
from db.connection.errors import DatabaseError
from db.drupal.config import ConfigOverrides, SiteConfig, parse_config, read_config
from db.layout.resolve import Layout, Overrides, read_layout
from db.layout.store import Store

MAX_AGE_SECONDS = 4.0
# For callers that have no deadline.
_MAX_WAIT_SECONDS = 30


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
        # phpserialize is slow and config rarely changes, so keep the last result.
        self._parse_config = lru_cache(maxsize=1)(partial(parse_config, overrides=config_overrides))
        self._prefix = prefix
        self._overrides = overrides
        self._snapshot: Snapshot | None = None
        self._expires = 0.0
        self._refreshing = threading.Lock()
        self._failure: DatabaseError | None = None

    def current(self) -> Snapshot:
        """Return a fresh snapshot. An expired one is never used, since it decides access."""
        return self._fresh() or self._refresh()

    def last_read(self) -> Snapshot:
        """Return the newest snapshot even if it has expired. It must not decide access."""
        return self._snapshot or self.current()

    def ping(self) -> None:
        """Raise DatabaseError unless the database answers and is laid out as expected."""
        self.current().store.rows(select(1))

    def _fresh(self) -> Snapshot | None:
        snapshot = self._snapshot
        if snapshot and not snapshot.store.outdated and time.monotonic() < self._expires:
            return snapshot
        return None

    def _refresh(self) -> Snapshot:
        """Read the site again. Callers that arrive meanwhile share the snapshot, or the failure."""
        earlier_failure = self._failure
        if not self._refreshing.acquire(timeout=time_left(_MAX_WAIT_SECONDS)):
            raise DatabaseError("reading the site's config takes too long")
        try:
            if snapshot := self._fresh():
                return snapshot
            if self._failure and self._failure is not earlier_failure:
                raise copy(self._failure)
            try:
                return self._read()
            except DatabaseError as error:
                if not has_passed():  # Others may still have time.
                    self._failure = copy(error)  # Without the traceback, which holds the request.
                raise
        finally:
            self._refreshing.release()

    def _read(self) -> Snapshot:
        started = time.monotonic()
        layout = read_layout(self.database, self._prefix, self._overrides)
        store = self._snapshot.store if self._snapshot else None
        if store is None or store.layout != layout:
            self.on_layout(layout)
        if store is None or store.layout != layout or store.outdated:
            store = Store(self.database, layout)
        self._snapshot = Snapshot(store, self._parse_config(read_config(self.database, layout)))
        self._expires = started + MAX_AGE_SECONDS
        return self._snapshot
