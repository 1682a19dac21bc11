"""Opens history for a caller or for the operator.

Callers wait in queues, and use connections, that are apart from the poll's.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import NamedTuple

from app.auth.authorizer import Authorizer, ClientId, client_of
from app.auth.confirm.confirmations import Confirmations
from app.auth.credential import Credential
from app.auth.permissions import find_zone
from app.errors import ClientGone, DeleteDisabled
from app.fairness import FairQueue
from app.history.actor import Actor
from app.history.service import History
from app.history.session_check import SessionCheck
from app.messages.service import MessageService
from app.observability.logs import log
from app.settings import Settings
from db.connection.database import Database
from db.connection.deadline import Deadline
from db.flowdrop.changes import last_row_id
from db.flowdrop.filters import EVERY_SESSION
from db.site import Site, Snapshot

READS_PER_USER = 2
MAX_READS = 128
MAX_WAITING_PER_USER = 64
WAIT_SECONDS = 900
_VIEW_WAIT_SECONDS = 30
# For each statement, with its wait for a connection.
_DEADLINE_SECONDS = 30


class HistoryRequest(NamedTuple):
    credential: Credential
    id: str
    # Whether the client has closed its connection.
    is_gone: Callable[[], bool]

    def check_cancelled(self) -> None:
        if self.is_gone():
            raise ClientGone


class HistoryAccess:
    def __init__(
        self,
        site: Site,
        authorizer: Authorizer,
        confirmations: Confirmations | None,
        messages: MessageService,
        settings: Settings,
        reader: Database,
        writer: Database | None,
    ) -> None:
        self._site = site
        self._authorizer = authorizer
        self._confirmations = confirmations
        self._messages = messages
        self._settings = settings
        self._reader = reader
        self._writer = writer
        self._reads = FairQueue(
            "requests for history", READS_PER_USER, MAX_READS, MAX_WAITING_PER_USER
        )
        self._deletes = FairQueue("deletes", 1, 3, MAX_WAITING_PER_USER)
        # One at a time for each user, so that no user holds all of the reader's connections.
        self._statements = FairQueue("queries", 1, 2 * MAX_READS)

    def require_writer(self) -> Database:
        if self._writer is None:
            raise DeleteDisabled
        return self._writer

    def viewing(self, request: HistoryRequest) -> AbstractContextManager[History]:
        return self._open(request, is_page=True)

    def exporting(self, request: HistoryRequest) -> AbstractContextManager[History]:
        return self._open(request)

    def deleting(self, request: HistoryRequest) -> AbstractContextManager[History]:
        return self._open(request, writer=self.require_writer())

    @contextmanager
    def _open(
        self, request: HistoryRequest, is_page: bool = False, writer: Database | None = None
    ) -> Iterator[History]:
        credential, authorizer = request.credential, self._authorizer
        authorize = authorizer.authorize_deleter if writer else authorizer.authorize_caller
        store, caller = authorize(credential)
        # A queued delete spares later rows, since under Apache it runs even if its client left.
        last_id = None
        if writer:
            # The reader may be a lagging replica, so ask the writer unless that means a wait.
            last_id = last_row_id(store.on(writer) if self._deletes.is_empty else store)
        queue = self._deletes if writer else self._reads
        client = client_of(caller, credential)
        wait = _VIEW_WAIT_SECONDS if is_page else WAIT_SECONDS
        # Pages count apart from downloads, so that a person can go on reading during their own.
        with queue.slot((client, is_page), wait, request.is_gone):
            # Check access again, since the wait may have been long.
            store, caller = authorize(credential)
            store = store.on(self._reader, partial(self._statement, request, client))
            actor = Actor(
                caller.deletable if writer else caller.viewable,
                caller.viewable,
                caller.zone,
                caller.uid,
                caller.administers,
                log.bind(request_id=request.id, uid=caller.uid),
                partial(self._messages.confirm, credential),
                request.check_cancelled,
                last_id,
            )
            # An administrator's key stands for the administrator, who can export everything.
            if self._confirmations and not (credential.is_api_key and caller.administers):
                services = authorizer, self._confirmations, self._messages
                check = SessionCheck(*services, credential, (store, caller), may_skip=is_page)
                each = writer is not None or not caller.administers
                actor = actor._replace(drupal=check, confirms_each_session=each)
            snapshot = Snapshot(store, self._site.current().config)
            yield History(actor, snapshot, self._settings, writer)

    @contextmanager
    def _statement(self, request: HistoryRequest, client: ClientId) -> Iterator[None]:
        with Deadline(_DEADLINE_SECONDS), self._statements.slot(client, _DEADLINE_SECONDS):
            request.check_cancelled()
            yield


def operators_history(
    site: Site,
    settings: Settings,
    command: str,
    operator: str,
    writer: Database | None,
    to_delete: bool,
    check_cancelled: Callable[[], None],
) -> History:
    """Open every session for the operator, who holds the database's password."""
    snapshot = site.current()
    actor = Actor(
        EVERY_SESSION,
        EVERY_SESSION,
        find_zone(snapshot.config.default_zone),
        uid=None,
        administers=True,
        audit=log.bind(command=command, operator=operator),
        authorize_session=lambda _: None,
        check_cancelled=check_cancelled,
        mail_reader=writer,
    )
    return History(actor, snapshot, settings, writer if to_delete else None)
