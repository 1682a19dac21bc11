"""The routes of the history pages. Callers and access are the poll's."""

from collections.abc import Callable
from contextlib import ExitStack
from datetime import datetime, timedelta
from functools import partial, wraps
from importlib.resources import files
from typing import Any

from flask import Blueprint, Response, request

from app.auth.authenticator import Authenticator
from app.errors import BadRequest
from app.http.history_request import history_request
from app.http.streaming import download, streamed
from app.pages import query
from app.pages.render import HEADERS, PREFIX, render
from app.pages.transcript import in_runs, to_entry
from app.services.history.access import HistoryAccess, HistoryRequest
from app.services.history.export import FORMATS, download_chunks
from app.services.history.filters import FILTERS, FilterError
from app.services.history.service import History
from app.services.retry import retry_after_schema_change


class HistoryViews:
    def __init__(self, authenticator: Authenticator, access: HistoryAccess) -> None:
        self._authenticator = authenticator
        self._access = access

    def blueprint(self) -> Blueprint:
        routes = Blueprint("history", __name__, url_prefix=PREFIX)
        views: dict[str, Callable[..., Response]] = {
            "/": self.conversations,
            "/download": self.download,
            "/sessions/<uuid>": self.transcript,
            "/sessions/<uuid>/messages/<message_id>": self.whole_message,
            "/usage": self.usage,
        }
        for path, view in views.items():
            routes.get(path)(self._authenticated(view))
        routes.get("/style.css")(stylesheet)
        return routes

    def conversations(self, asked: HistoryRequest) -> Response:
        with self._access.viewing(asked) as history:
            try:
                wanted = query.requested_filter(history)
            except FilterError as error:
                return _with_filters("conversations.html", history, error)
            return _with_filters(
                "conversations.html",
                history,
                page=history.conversations(wanted, query.list_position()),
                words=wanted.words,
                is_later_page="after" in request.args,
            )

    def download(self, asked: HistoryRequest) -> Response:
        name = request.args.get("format", "jsonl").lower()
        with ExitStack() as held:
            history = held.enter_context(self._access.exporting(asked))
            query.refuse_unknown("format")
            if name not in FORMATS:
                raise BadRequest(f"The format must be {' or '.join(FORMATS)}.")
            if "session" in request.args:
                history.session(request.args["session"])  # Refused as its transcript would be.
            try:
                selection = history.select(query.requested_filter(history))
            except FilterError as error:
                return _with_filters("conversations.html", history, error)
            chosen = FORMATS[name]
            response = download(download_chunks(selection, chosen), chosen.content_type, held)
        response.headers.update(HEADERS)
        response.headers["Content-Disposition"] = f'attachment; filename="conversations.{name}"'
        return response

    def transcript(self, asked: HistoryRequest, uuid: str) -> Response:
        with self._access.viewing(asked) as history:
            transcript = history.transcript(uuid)
            try:
                words = query.requested_filter(history).words
            except FilterError as error:
                raise BadRequest(f"The filter “{error.name}” {error}") from None
            target = request.args.get("message", "").lower()
            part = transcript.part_with(target) if target else transcript.part(query.part_number())
            return render(
                request.environ,
                "transcript.html",
                session=transcript.session,
                owner_name=history.user_name(transcript.session.owner),
                runs=in_runs(transcript.read(part, partial(to_entry, words))),
                target=target,
                total=part.total_messages,
                number=part.number,
                pages=part.last_number,
                zone=history.actor.zone,
                filters=query.typed_filters(),
            )

    def whole_message(self, asked: HistoryRequest, uuid: str, message_id: str) -> Response:
        with ExitStack() as held:
            history = held.enter_context(self._access.exporting(asked))
            content = history.transcript(uuid).content(message_id)
            response = streamed([content], "text/plain; charset=utf-8", held.pop_all().close)
        response.headers.update(HEADERS)
        response.content_length = len(content)
        return response

    def usage(self, asked: HistoryRequest) -> Response:
        with self._access.viewing(asked) as history:
            try:
                usage = history.usage(query.requested_filter(history))
            except FilterError as error:
                return _with_filters("usage.html", history, error)
            first, last = min(usage.by_day), max(usage.by_day)
            return _with_filters("usage.html", history, usage=usage, first=first, last=last)

    def _authenticated(self, view: Callable[..., Response]) -> Callable[..., Response]:
        retrying = retry_after_schema_change(view)

        @wraps(view)
        def respond(**path: str) -> Response:
            credential = self._authenticator.authenticate(request.environ)
            return retrying(history_request(credential), **path)

        return respond


def stylesheet() -> Response:
    css = files(__package__).joinpath("style.css").read_bytes()
    return Response(css, headers={"Cache-Control": "max-age=3600"}, mimetype="text/css")


def _with_filters(
    template: str, history: History, error: FilterError | None = None, **values: Any
) -> Response:
    """Render a view that has the form of filters."""
    actor, typed = history.actor, query.typed_filters()
    return render(
        request.environ,
        template,
        400 if error else 200,
        error=error,
        filters=typed,
        fields=[
            (declared, history.choices(declared))
            for declared in FILTERS
            if typed[declared.parameter] or declared.is_offered(actor)
        ],
        sees_all=actor.scope.owners is None,
        zone=actor.zone,
        today=datetime.now(actor.zone).date(),
        days=timedelta,
        **values,
    )
