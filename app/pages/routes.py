"""The routes of the history pages. They authenticate and authorize as the poll does."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from importlib.resources import files

from flask import Blueprint, Response, request

from app.auth.authenticator import Authenticator
from app.errors import BadRequest, FilterError
from app.history.access import HistoryAccess, HistoryRequest
from app.history.export import EXPORTS
from app.history.filters import FILTERS_BY_NAME
from app.history.formats import FORMATS
from app.history.usage import count_usage, select_period
from app.http.history_request import history_request
from app.http.streaming import download, streamed
from app.messages.decorators import retry_after_schema_change
from app.pages import lists, query
from app.pages.render import HEADERS, PREFIX, load_templates, render
from app.pages.transcript import read_sections

_STYLESHEET = files(__package__).joinpath("style.css").read_bytes()


class HistoryViews:
    def __init__(self, authenticator: Authenticator, access: HistoryAccess) -> None:
        self._authenticator = authenticator
        self._access = access

    def blueprint(self) -> Blueprint:
        load_templates()
        routes = Blueprint("history", __name__, url_prefix=PREFIX)
        for path, (name, _) in lists.VIEWS.items():
            self._add(routes, path, name, partial(self._list, path=path))
        self._add(routes, "/download", "download", self.download)
        self._add(routes, "/usage/download", "usage_download", self.usage_download)
        self._add(routes, "/sessions/<uuid>", "transcript", self.transcript)
        self._add(
            routes, "/sessions/<uuid>/messages/<message_id>", "whole_message", self.whole_message
        )
        routes.get("/style.css")(stylesheet)
        return routes

    def download(self, incoming: HistoryRequest) -> Response:
        with ExitStack() as stack:
            history = stack.enter_context(self._access.exporting(incoming))
            query.refuse_unknown("format", "by")
            by, name = query.choice("by", EXPORTS), query.choice("format", FORMATS)
            if name not in EXPORTS[by].formats:
                raise BadRequest(
                    "Whole conversations come only as JSON Lines. For CSV, take turns."
                )
            # Even an empty one counts: a script's unset variable must not export every session.
            if (uuid := request.args.get("session")) is not None:
                history.session(uuid)  # Raises if the caller may not view its transcript.
            try:
                selection = history.select(query.requested_filter(history))
            except FilterError as error:
                return lists.show_error("/turns" if by == "turn" else "/", history, error)
            chunks = EXPORTS[by](selection, name).download()
            response = download(chunks, FORMATS[name].content_type, stack)
        return _as_file(response, f"{'turns' if by == 'turn' else 'conversations'}.{name}")

    def usage_download(self, incoming: HistoryRequest) -> Response:
        with self._access.viewing(incoming) as history:
            query.refuse_unknown("by")
            by = query.choice("by", ("day", "workflow"))
            try:
                usage = count_usage(select_period(history, query.requested_filter(history)))
            except FilterError as error:
                return lists.show_error("/usage", history, error)
        response = Response(usage.as_csv(by), content_type=FORMATS["csv"].content_type)
        return _as_file(response, f"usage-by-{by}.csv")

    def transcript(self, incoming: HistoryRequest, uuid: str) -> Response:
        with self._access.viewing(incoming) as history:
            transcript = history.transcript(uuid)
            # The other filters only lead back to the list, so a stale one does no harm.
            words, problem = tuple[str, ...](), ""
            try:
                words = query.requested_filter(history, [FILTERS_BY_NAME["search"]]).words
            except FilterError as error:
                problem = f"Search: {error}"
            target = request.args.get("message", "").lower()
            page = transcript.page(query.number("page"), target)
            return render(
                request.environ,
                "transcript.html",
                session=transcript.session,
                owner_name=history.user_name(transcript.session.owner),
                page=page,
                sections=list(read_sections(transcript, page, words, target)),
                words=words,
                target=target,
                zone=history.actor.zone,
                problem=problem or page.problem,
                tab_filters=query.raw_filters(),
                # The place in the list that led here.
                origin={name: request.args.get(name, "") for name in ("list", "after")},
            )

    def whole_message(self, incoming: HistoryRequest, uuid: str, message_id: str) -> Response:
        with ExitStack() as stack:
            history = stack.enter_context(self._access.exporting(incoming))
            transcript = history.transcript(uuid)
            formats = {
                "text": transcript.content,
                "json": transcript.as_json,
                "error": transcript.run_error,
            }
            name = query.choice("format", formats)
            content = formats[name](message_id)
            kind = "application/json" if name == "json" else "text/plain; charset=utf-8"
            response = streamed([content], kind, stack.pop_all().close)
        response.headers.update(HEADERS)
        response.content_length = len(content)
        return response

    def _list(self, incoming: HistoryRequest, path: str) -> Response:
        with self._access.viewing(incoming) as history:
            return lists.show(path, history)

    def _add(self, routes: Blueprint, path: str, name: str, view: Callable[..., Response]) -> None:
        """Add a route that authenticates its caller. `name` is its label in logs and metrics."""
        retrying = retry_after_schema_change(view)

        @routes.get(path, endpoint=name)
        def respond(**arguments: str) -> Response:
            credential = self._authenticator.authenticate(request.environ)
            return retrying(history_request(credential), **arguments)


def stylesheet() -> Response:
    return Response(_STYLESHEET, headers={"Cache-Control": "max-age=3600"}, mimetype="text/css")


def _as_file(response: Response, name: str) -> Response:
    response.headers.update(HEADERS)
    response.headers["Content-Disposition"] = f'attachment; filename="{name}"'
    return response
