"""The routes of the history pages. Callers and access are the poll's."""

import math
from contextlib import AbstractContextManager, ExitStack
from dataclasses import replace
from datetime import date, datetime, timedelta
from importlib.resources import files
from itertools import chain
from typing import Any

from flask import Blueprint, Response, request

from app.auth.authenticator import Authenticator
from app.auth.authorizer import Authorizer
from app.auth.permissions import AccessLevel, Caller
from app.errors import BadRequest, NotFound
from app.http.streaming import download, streamed
from app.observability.logs import REQUEST_ID
from app.pages import query, transcript
from app.pages.render import HEADERS, PREFIX, render
from app.services.audit import Audit, audit_log, audited_export
from app.services.bulk import BulkAccess
from app.services.conversations import list_conversations
from app.services.export import FORMATS, exported_rows, in_chunks
from app.services.fairness import paced_map
from app.services.filters import FilterError
from app.services.history import History
from app.services.usage import count_usage
from app.settings import Settings
from db.drupal.users import user_names
from db.flowdrop.conversations import read_workflows
from db.flowdrop.history import HistoryFilter, StoredSession, read_sessions
from db.flowdrop.messages import load_messages
from db.flowdrop.packing import size_of
from db.flowdrop.transcript import count_messages, locate_message, read_message_ids
from db.layout.store import Store
from schemas.common.stored import text
from schemas.flowdrop.query import parse_uuid

USAGE_DAYS = 30
MAX_USAGE_DAYS = 366

_NO_SUCH_MESSAGE = "This conversation has no such message. It may have been deleted."


class HistoryPages:
    def __init__(
        self,
        authenticator: Authenticator,
        authorizer: Authorizer,
        bulk: BulkAccess,
        settings: Settings,
    ) -> None:
        self._authenticator = authenticator
        self._authorizer = authorizer
        self._bulk = bulk
        self._hidden = settings.hidden_metadata_keys

    def blueprint(self) -> Blueprint:
        routes = Blueprint("history", __name__, url_prefix=PREFIX)
        routes.get("/")(self.conversations)
        routes.get("/download")(self.download)
        routes.get("/sessions/<uuid>")(self.transcript)
        routes.get("/sessions/<uuid>/messages/<message_id>")(self.whole_message)
        routes.get("/usage")(self.usage)
        routes.get("/style.css")(stylesheet)
        return routes

    def conversations(self) -> Response:
        with self._reading() as (store, caller):
            try:
                wanted = query.callers_filter(store, caller)
            except FilterError as error:
                return _with_filters("conversations.html", store, caller, error)
            page = list_conversations(store, wanted, query.list_position())
            if wanted.words:
                _audit(wanted, caller).info("searched", rows=len(page.conversations))
            return _with_filters(
                "conversations.html",
                store,
                caller,
                page=page,
                words=wanted.words,
                is_later_page="after" in request.args,
            )

    def download(self) -> Response:
        name = request.args.get("format", "jsonl").lower()
        with ExitStack() as held:
            store, caller = held.enter_context(self._reading(is_view=False))
            if name not in FORMATS:
                raise BadRequest(f"The format must be {' or '.join(FORMATS)}.")
            try:
                wanted = query.callers_filter(store, caller)
            except FilterError as error:
                return _with_filters("conversations.html", store, caller, error)
            if "session" in request.args:
                session = self._session(store, caller, request.args["session"])
                wanted = replace(wanted, session_uuid=session.uuid)
            chosen = FORMATS[name]
            rows = exported_rows(History(store, wanted))
            lines = paced_map(
                chosen.encoder(caller.zone, self._hidden), rows, lambda row: size_of(row.message)
            )
            parts = chain([chosen.header], audited_export(lines, _audit(wanted, caller)))
            response = download(in_chunks(parts), chosen.content_type, held)
        response.headers.update(HEADERS)
        response.headers["Content-Disposition"] = f'attachment; filename="conversations.{name}"'
        return response

    def transcript(self, uuid: str) -> Response:
        with self._reading() as (store, caller):
            session = self._session(store, caller, uuid)
            try:
                words = query.callers_filter(store, caller).words
            except FilterError as error:
                raise BadRequest(f"The filter “{error.name}” {error}") from None
            target = request.args.get("message", "").lower()
            size = transcript.PAGE_SIZE
            number = (
                _locate(store, session, target)[1] // size + 1 if target else query.page_number()
            )
            total = count_messages(store, session.id)
            pages = max(1, math.ceil(total / size))
            if number > pages:
                raise NotFound(f"This conversation ends on page {pages}.")
            ids = read_message_ids(store, session.id, range((number - 1) * size, number * size))
            _audit_view(session, caller, len(ids))
            return render(
                request.environ,
                "transcript.html",
                session=session,
                owner_name=user_names(store, [session.owner]).get(session.owner),
                runs=transcript.read_entries(
                    store, ids, session.uuid, caller.zone, self._hidden, words
                ),
                target=target,
                total=total,
                number=number,
                pages=pages,
                zone=caller.zone,
                filters=query.typed_filters(),
            )

    def whole_message(self, uuid: str, message_id: str) -> Response:
        with ExitStack() as held:
            store, caller = held.enter_context(self._reading(is_view=False))
            session = self._session(store, caller, uuid)
            for message in load_messages(store, [_locate(store, session, message_id)[0]]):
                _audit_view(session, caller, 1)
                body = [message.content or b""]
                response = streamed(body, "text/plain; charset=utf-8", held.pop_all().close)
                response.headers.update(HEADERS)
                return response
        raise NotFound(_NO_SUCH_MESSAGE)

    def usage(self) -> Response:
        with self._reading() as (store, caller):
            try:
                wanted = query.callers_filter(store, caller)
                first, last = _usage_period(wanted, caller)
            except FilterError as error:
                return _with_filters("usage.html", store, caller, error)
            usage = count_usage(store, wanted, first, last, caller.zone, self._hidden)
            return _with_filters("usage.html", store, caller, usage=usage, first=first, last=last)

    def _reading(self, is_view: bool = True) -> AbstractContextManager[tuple[Store, Caller]]:
        return self._bulk.reading(self._authenticator.authenticate(request.environ), is_view)

    def _session(self, store: Store, caller: Caller, uuid: str) -> StoredSession:
        credential = self._authenticator.authenticate(request.environ)
        session_id = self._authorizer.authorize_session(credential, uuid).session.id
        for session in read_sessions(store, query.visible_to(caller), [session_id]):
            return session
        raise NotFound("No session has this id.")


def stylesheet() -> Response:
    css = files(__package__).joinpath("style.css").read_bytes()
    return Response(css, headers={"Cache-Control": "max-age=3600"}, mimetype="text/css")


def _with_filters(
    template: str, store: Store, caller: Caller, error: FilterError | None = None, **values: Any
) -> Response:
    """Render a page that has the form of filters."""
    return render(
        request.environ,
        template,
        400 if error else 200,
        error=error,
        filters=query.typed_filters(),
        workflows=list(map(text, read_workflows(store, query.visible_to(caller)))),
        sees_all=caller.views is AccessLevel.ANY,
        zone=caller.zone,
        today=datetime.now(caller.zone).date(),
        days=timedelta,
        **values,
    )


def _usage_period(wanted: HistoryFilter, caller: Caller) -> tuple[date, date]:
    if wanted.words:
        raise FilterError("search", "does not apply to usage. Search the conversations instead.")
    first, last = (
        None if second is None else datetime.fromtimestamp(second, caller.zone).date()
        for second in (wanted.first_second, wanted.last_second)
    )
    last = last or max(datetime.now(caller.zone).date(), first or date.min)
    first = first or last - timedelta(USAGE_DAYS - 1)
    if (last - first).days >= MAX_USAGE_DAYS:
        raise FilterError("from", f"is too early: the period can be at most {MAX_USAGE_DAYS} days.")
    return first, last


def _locate(store: Store, session: StoredSession, message_id: str) -> tuple[int, int]:
    uuid = parse_uuid(message_id)
    if found := locate_message(store, session.id, uuid) if uuid else None:
        return found
    raise NotFound(_NO_SUCH_MESSAGE)


def _audit(wanted: HistoryFilter, caller: Caller) -> Audit:
    return audit_log(wanted, request_id=request.environ[REQUEST_ID], uid=caller.uid)


def _audit_view(session: StoredSession, caller: Caller, rows: int) -> None:
    if not caller.uid or session.owner != caller.uid:
        viewed = HistoryFilter(owner=session.owner, session_uuid=session.uuid)
        _audit(viewed, caller).info("viewed", rows=rows)
