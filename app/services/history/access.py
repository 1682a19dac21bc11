"""Opens history for a caller or for the operator.

Callers wait in queues, and use connections, that are apart from the poll's.
"""

import math
from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from typing import NamedTuple

from app.auth.authorizer import Authorizer, client_of
from app.auth.confirm.confirmations import Confirmations
from app.auth.credential import Credential
from app.auth.permissions import Caller, find_zone
from app.errors import ClientGone, DeleteDisabled
from app.fairness import FairQueue
from app.observability.logs import log
from app.services.history.actor import Actor
from app.services.history.service import History
from app.services.history.session_check import SessionCheck
from app.services.messages import MessageService
from app.settings import Settings
from db.connection.database import Database
from db.connection.deadline import Deadline, time_left
from db.flowdrop.changes import last_row_id
from db.flowdrop.filters import EVERY_SESSION
from db.layout.store import Store
from db.site import Site, Snapshot

READS_PER_USER = 2
MAX_READS = 64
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
        queue = partial(FairQueue, max_waiting=MAX_WAITING_PER_USER)
        self._exports = queue("exports", READS_PER_USER, MAX_READS, WAIT_SECONDS)
        # Apart from exports, so that a person can go on reading during their own downloads.
        self._views = queue("history views", READS_PER_USER, MAX_READS, _VIEW_WAIT_SECONDS)
        self._deletes = queue("deletes", 1, 3, WAIT_SECONDS)
        # One at a time for each user, so that no user holds all of the reader's connections.
        self._statements = FairQueue("queries", 1, 3 * MAX_READS, WAIT_SECONDS)

    def require_writer(self) -> Database:
        if self._writer is None:
            raise DeleteDisabled
        return self._writer

    def viewing(self, request: HistoryRequest) -> AbstractContextManager[History]:
        return self._open(request, self._views, self._authorizer.authorize_caller)

    def exporting(self, request: HistoryRequest) -> AbstractContextManager[History]:
        return self._open(request, self._exports, self._authorizer.authorize_caller)

    def deleting(self, request: HistoryRequest) -> AbstractContextManager[History]:
        writer = self.require_writer()
        return self._open(request, self._deletes, self._authorizer.authorize_deleter, writer)

    @contextmanager
    def _open(
        self,
        request: HistoryRequest,
        queue: FairQueue,
        authorize: Callable[[Credential], tuple[Store, Caller]],
        writer: Database | None = None,
    ) -> Iterator[History]:
        credential = request.credential
        store, caller = authorize(credential)
        # Apache never tells us that a client has gone, so a late delete must take nothing newer.
        last_id = last_row_id(store) if writer else None
        client = client_of(caller, credential)
        with ExitStack() as held:
            # An export or a delete may wait behind a long one. A page has only the one deadline.
            with Deadline(_DEADLINE_SECONDS if queue is self._views else math.inf):
                waited = held.enter_context(queue.turn(client, request.is_gone))
                seconds = time_left(_DEADLINE_SECONDS)
            # Again, since the wait may have been long.
            store, caller = authorize(credential)
            if writer and not waited:  # The reader may lag. Drupal is yet to be waited for.
                last_id = last_row_id(store.on(writer))
            store = store.on(self._reader, partial(self._statement, request, client, seconds))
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
                services = self._authorizer, self._confirmations, self._messages
                check = SessionCheck(*services, credential, (store, caller), queue is self._views)
                each = writer is not None or not caller.administers
                actor = actor._replace(drupal=check, confirms_each_session=each)
            snapshot = Snapshot(store, self._site.current().config)
            yield History(actor, snapshot, self._settings, writer)

    @contextmanager
    def _statement(
        self, request: HistoryRequest, client: Hashable, seconds: float
    ) -> Iterator[None]:
        with Deadline(seconds), self._statements.turn(client):
            request.check_cancelled()
            yield


def operators_history(
    site: Site,
    settings: Settings,
    command: str,
    operator: str,
    writer: Database | None,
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
    )
    return History(actor, snapshot, settings, writer)
