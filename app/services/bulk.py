"""Admits exports, searches and deletes. They have connections and queues of their own."""

from collections.abc import Iterator
from contextlib import contextmanager

from app.auth.authorizer import Authorizer, client_of
from app.auth.credential import Credential
from app.auth.permissions import AccessLevel, Caller
from app.errors import AccessDenied, DeleteDisabled
from app.services.fairness import FairQueue
from db.connection.database import Database
from db.layout.store import Store

READS_PER_USER = 2
MAX_READS = 64
MAX_WAITING_PER_USER = 64
WAIT_SECONDS = 900
_VIEW_WAIT_SECONDS = 30


class BulkAccess:
    def __init__(self, authorizer: Authorizer, reader: Database, writer: Database | None) -> None:
        self._authorizer = authorizer
        self._reader = reader
        self._writer = writer
        self._reads = FairQueue(
            "exports", READS_PER_USER, MAX_READS, WAIT_SECONDS, MAX_WAITING_PER_USER
        )
        # Apart from exports, so that a person can go on reading during their own downloads.
        self._views = FairQueue(
            "pages", READS_PER_USER, MAX_READS, _VIEW_WAIT_SECONDS, MAX_WAITING_PER_USER
        )
        self._deletes = FairQueue("deletes", 1, 3, WAIT_SECONDS, MAX_WAITING_PER_USER)

    def require_writer(self) -> Database:
        if self._writer is None:
            raise DeleteDisabled
        return self._writer

    @contextmanager
    def reading(
        self, credential: Credential, is_view: bool = False
    ) -> Iterator[tuple[Store, Caller]]:
        """Wait for the caller's turn at an export or, with `is_view`, at a history page."""
        _, caller = self._authorizer.authorize_caller(credential)
        with (self._views if is_view else self._reads).turn(client_of(caller, credential)):
            # Again, since the wait may have been long.
            store, caller = self._authorizer.authorize_caller(credential)
            yield Store(self._reader, store.layout), caller

    @contextmanager
    def deleting(self, credential: Credential) -> Iterator[tuple[Store, Store, Caller]]:
        """Yield the reading store, the writing store and the caller."""
        writer = self.require_writer()
        with self._deletes.turn(self._authorize_delete(credential)[1].uid):
            store, caller = self._authorize_delete(credential)
            yield Store(self._reader, store.layout), Store(writer, store.layout), caller

    def _authorize_delete(self, credential: Credential) -> tuple[Store, Caller]:
        store, caller = self._authorizer.authorize_caller(credential)
        if credential.read_only or caller.deletes is AccessLevel.NONE:
            raise AccessDenied("This credential may not delete. Make a key with --delete.")
        return store, caller
