"""Flowise's routes, with their OpenAPI entries and their error format."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any
from wsgiref.types import WSGIEnvironment

import orjson
from flask import Blueprint, Response, request
from marshmallow import Schema

from app.api.flowise.export import encode_array
from app.api.flowise.filters import parse_query, select
from app.auth.authenticator import Authenticator
from app.deletion import messages as deletion
from app.deletion.batches import MAX_ROWS
from app.deletion.external_cache import commands_to_clear, warn_of_external_cache
from app.errors import BadRequest
from app.history.access import HistoryAccess, HistoryRequest
from app.history.service import History
from app.history.timeline import count_stats
from app.http.documented import View, documented, error_responses, in_query, json_response
from app.http.error_handlers import Problem
from app.http.history_request import history_request
from app.http.middleware import MAX_BODY_BYTES
from app.http.streaming import download
from app.messages.decorators import retry_after_schema_change
from schemas.common.feedback import RATINGS
from schemas.flowise import message as schemas
from schemas.flowise.query import CHAT_TYPES, DeleteQuerySchema, ListQuerySchema, StatsQuerySchema

PREFIX = "/api/v1/"
PATHS = tuple(PREFIX + name for name in ("chatmessage", "internal-chatmessage", "stats"))

_LIST, _STATS, _DELETE = ListQuerySchema(), StatsQuerySchema(), DeleteQuerySchema()
_EMPTY_BODIES = (b"", b"{}", b"[]", b"null", b'""')
_ROWS = {"type": "array", "items": schemas.ChatMessageSchema}
_ERRORS = {
    400: "A parameter is invalid, or too many messages match.",
    403: "The caller lacks the permission, or may delete only whole conversations.",
    421: "The host is not the site's.",
    404: "No such workflow.",
    500: "Internal error.",
    503: "Maintenance mode, too many exports, or the database is unavailable.",
}
_DELETE_ERRORS = {405: "Deleting is off.", 409: "A selected session is in the middle of a turn."}


def blueprint(authenticator: Authenticator, access: HistoryAccess) -> Blueprint:
    routes = Blueprint("flowise", __name__, url_prefix=PREFIX)

    def authenticate() -> HistoryRequest:
        return history_request(authenticator.authenticate_bearer(request.environ))

    @routes.get("/chatmessage")
    @routes.get("/chatmessage/<workflow>")
    @_documented("listChatMessages", "List a workflow's messages", _LIST, _ROWS)
    def list_messages(workflow: str | None = None) -> Response:
        return _list(access, authenticate(), parse_query(_LIST, workflow))

    @routes.get("/internal-chatmessage/<workflow>")
    @_documented(
        "listInternalChatMessages", "List the messages whose chatType is INTERNAL", _LIST, _ROWS
    )
    def list_internal_messages(workflow: str) -> Response:
        caller, query = authenticate(), parse_query(_LIST, workflow)
        return _list(access, caller, query | {"chatType": [schemas.DEFAULT_CHAT_TYPE]})

    @routes.get("/stats/<workflow>")
    @_documented(
        "getChatStats", "Count messages, sessions and feedback", _STATS, schemas.StatsSchema
    )
    def stats(workflow: str) -> Any:
        return _stats(access, authenticate(), parse_query(_STATS, workflow))

    @routes.delete("/chatmessage/<workflow>")
    @_documented(
        "deleteChatMessages",
        "Delete what GET lists",
        _DELETE,
        schemas.DeletedSchema,
        _DELETE_ERRORS,
    )
    def delete_messages(workflow: str) -> dict[str, Any]:
        caller = authenticate()
        access.require_writer()
        query = parse_query(_DELETE, workflow)
        body = request.stream.read(MAX_BODY_BYTES + 1)  # A chunked body states no length.
        if len(body) > MAX_BODY_BYTES or b"".join(body.split()) not in _EMPTY_BODIES:
            raise BadRequest("Filters go in the query string. A body would be ignored.")
        return {"raw": [], "affected": _delete(access, caller, query)}

    return routes


def format_error(problem: Problem, _environ: WSGIEnvironment) -> Response:
    body = orjson.dumps(schemas.error_body(problem.status, problem.text))
    return Response(body, content_type="application/json")


@retry_after_schema_change
def _list(access: HistoryAccess, caller: HistoryRequest, query: dict[str, Any]) -> Response:
    if not query.get("feedback"):
        query.pop("feedbackType", None)
    with ExitStack() as stack:
        selection = select(stack.enter_context(access.exporting(caller)), query)
        return download(encode_array(selection, query), "application/json", stack)


@retry_after_schema_change
def _stats(access: HistoryAccess, caller: HistoryRequest, query: dict[str, Any]) -> Any:
    with access.exporting(caller) as history:
        counted = count_stats(select(history, query))
        return schemas.StatsSchema().dump(counted._asdict())


@retry_after_schema_change
def _delete(access: HistoryAccess, caller: HistoryRequest, query: dict[str, Any]) -> int:
    with access.deleting(caller) as history:
        selection = select(history, query)
        selection.audit = selection.audit.bind(filters=query)
        try:
            if query.get("isClearFromViewMessageDialog") and "chatId" not in query:
                _require_what_the_dialog_shows(history, query)
            affected = deletion.delete_messages(selection)
        except deletion.TooManyMessages:
            raise BadRequest(
                f"More than {MAX_ROWS:,} messages match."
                " Narrow the range with startDate and endDate."
            ) from None
        commands = commands_to_clear(history.settings.site_file, history.site.config)
        warn_of_external_cache(selection.audit, commands)
        return affected


def _require_what_the_dialog_shows(history: History, query: dict[str, Any]) -> None:
    """Refuse a "Delete All" from Flowise's dialog if it may ask for more than the dialog shows.

    The dialog leaves a filter out of its request when several of its values are ticked.
    """

    def count(**changes: object) -> int:
        return len(deletion.selected_messages(select(history, query | changes)))

    if "chatType" not in query:
        total = count()
        if any(0 < count(chatType=[each]) < total for each in CHAT_TYPES):
            raise BadRequest("chatType: The chats have several sources. Tick just one.")
    if "feedbackType" not in query and 0 < count(feedbackType=RATINGS) < count(hardDelete=False):
        raise BadRequest(
            "feedbackType: Only some messages are rated. Tick just one rating, or clear each chat."
        )


def _documented(
    operation_id: str,
    summary: str,
    query: Schema,
    result: object,
    errors: dict[int, str] | None = None,
) -> Callable[[View], View]:
    return documented(
        operation_id,
        summary,
        security=[{"bearer": []}],
        parameters=[in_query(query)],
        responses={"200": json_response("Success.", result)}
        | error_responses({401: "No valid bearer credential."}, schemas.FlowiseUnauthorizedSchema)
        | error_responses(_ERRORS | (errors or {}), schemas.FlowiseErrorSchema),
    )
