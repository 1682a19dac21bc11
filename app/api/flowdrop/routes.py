"""FlowDrop's message routes, with their OpenAPI entries and their error format."""

from collections.abc import Callable
from wsgiref.types import WSGIEnvironment

from flask import Blueprint, Response, request
from marshmallow import Schema

from app.api.flowdrop.views import MessageViews
from app.http.documented import Object, View, documented, error_responses, in_query, json_response
from app.http.error_handlers import Problem
from app.http.fast_path import fast_view
from app.http.responses import Answer
from schemas.flowdrop import envelopes
from schemas.flowdrop.query import StreamQuerySchema

PREFIX = "/api/flowdrop/"

_ERRORS = {
    401: "`UNAUTHORIZED`: the bearer token does not verify.",
    403: "`ACCESS_DENIED`: the caller may not view this session.",
    404: "`NOT_FOUND`: no such session or message.",
    409: "`CONFLICT`: the session has no workflow.",
    421: "`MISDIRECTED_REQUEST`: the host is not the site's.",
    429: "`TOO_MANY_LISTENERS`: this user has too many streams and long polls.",
    500: "`PAGE_TOO_LARGE` or `INTERNAL_ERROR`.",
    501: "`LIVE_UNSUPPORTED`: this worker class cannot keep connections open.",
    503: "`MAINTENANCE`, `UNAVAILABLE` or `BUSY`.",
}
_EVENTS = {
    "description": "Server-sent events. The schema is that of one event, with its `data` parsed as"
    " JSON. After a temporary failure, the stream holds only `retry:`. It stays open for minutes,"
    " so try it with `curl -N` and not with **Execute**.",
    "content": {
        "text/event-stream": {
            "schema": {"oneOf": [envelopes.PageEventSchema, envelopes.UpdateEventSchema]}
        }
    },
}
_LAST_EVENT_ID = {"in": "header", "name": "Last-Event-ID", "schema": {"type": "string"}}


def blueprint(views: MessageViews) -> Blueprint:
    prefix = f"{views.group.prefix}/<session_id>/messages"
    routes = Blueprint(views.group.name, __name__, url_prefix=prefix)
    noun = "PlaygroundMessage" if views.group.name == "playground" else "Message"

    @routes.get("")
    @_documented(
        f"list{noun}s",
        "A page of messages",
        _json(envelopes.PageSchema),
        in_query(views.group.query),
    )
    @fast_view
    def page(environ: WSGIEnvironment, session_id: str) -> Answer:
        return views.page(environ, session_id)

    @routes.get("/stream")
    @_documented(
        f"stream{noun}s",
        "Messages as they come",
        {"200": _EVENTS},
        in_query(StreamQuerySchema),
        _LAST_EVENT_ID,
    )
    def stream(session_id: str) -> Response:
        return views.stream(request.environ, session_id)

    @routes.get("/<message_id>")
    @_documented(f"get{noun}", "One message", _json(envelopes.OneMessageSchema))
    def message(session_id: str, message_id: str) -> Answer:
        return views.message(request.environ, session_id, message_id)

    @routes.get("/<message_id>/status")
    @_documented(f"get{noun}Status", "A message's status", _json(envelopes.OneStatusSchema))
    def status(session_id: str, message_id: str) -> Answer:
        return views.message(request.environ, session_id, message_id, only_status=True)

    return routes


def format_error(problem: Problem, _environ: WSGIEnvironment) -> Response:
    body = envelopes.encode_error(problem.code, problem.text)
    return Response(body, content_type="application/json")


def _documented(
    operation_id: str, summary: str, responses: Object, *parameters: Object
) -> Callable[[View], View]:
    return documented(
        operation_id,
        summary,
        security=[{"bearer": []}, {"cookie": []}],
        parameters=list(parameters),
        responses=responses | error_responses(_ERRORS, envelopes.ErrorSchema),
    )


def _json(schema: type[Schema]) -> Object:
    unchanged = {"description": "The `ETag` in `If-None-Match` is still current."}
    return {"200": json_response("Success.", schema), "304": unchanged}
