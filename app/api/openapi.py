"""The OpenAPI document, generated from the schemas, and a page to browse it."""

from functools import cache
from typing import Any

from apispec import APISpec
from apispec.ext.marshmallow import MarshmallowPlugin
from flask import Blueprint, Response
from flask_swagger_ui import get_swaggerui_blueprint
from marshmallow import Schema
from orjson import dumps

from app import __version__
from app.api.flowdrop.routes import ROUTE_GROUPS, RouteGroup
from app.api.flowise.routes import PREFIX as FLOWISE_PREFIX
from schemas.flowdrop import envelopes
from schemas.flowdrop.query import StreamQuerySchema
from schemas.flowise import message as flowise
from schemas.flowise import query as flowise_query

Object = dict[str, Any]

_POLL_ERRORS = {
    401: "`UNAUTHORIZED`: the bearer token does not verify.",
    403: "`ACCESS_DENIED`: the caller may not view this session.",
    404: "`NOT_FOUND`: no such session or message.",
    409: "`CONFLICT`: the session has no workflow.",
    429: "`TOO_MANY_LISTENERS`: this user has too many streams and held polls.",
    500: "`PAGE_TOO_LARGE` or `INTERNAL_ERROR`.",
    501: "`LIVE_UNSUPPORTED`: this worker class cannot hold connections.",
    503: "`MAINTENANCE`, `UNAVAILABLE` or `BUSY`.",
}
_EVENTS = {
    "description": "Server-sent events whose `data` is a page and whose `id` is its last sequence"
    " number. After a passing failure, the stream holds only `retry:`.",
    "content": {"text/event-stream": {}},
}
_FLOWISE_ERRORS = {
    400: "A parameter is invalid, or too many messages match.",
    403: "The caller lacks the permission.",
    404: "No such workflow.",
    500: "Internal error.",
    503: "Maintenance mode, too many exports, or the database is unavailable.",
}
_DELETE_ERRORS = {405: "Deleting is off.", 409: "A session with selected messages is running."}


def blueprint() -> Blueprint:
    routes = Blueprint("openapi", __name__)
    # Without the validator badge, the page loads nothing from another host.
    page = {"app_name": "flowdrop-sidecar", "layout": "BaseLayout", "validatorUrl": None}
    routes.register_blueprint(get_swaggerui_blueprint("/docs", "/openapi.json", page))

    @routes.get("/openapi.json")
    def specification() -> Response:
        return Response(dumps(document()), content_type="application/json")

    return routes


@cache
def document() -> Object:
    spec = APISpec("flowdrop-sidecar", __version__, "3.1.0", [MarshmallowPlugin()])
    spec.components.security_scheme("bearer", {"type": "http", "scheme": "bearer"})
    cookie = {"type": "apiKey", "in": "cookie", "name": "SESS"}
    spec.components.security_scheme(
        "cookie", cookie | {"description": "Drupal's session cookie. Its name differs by site."}
    )
    for group in ROUTE_GROUPS:
        _add_group(spec, group)
    _add_flowise(spec)
    return spec.to_dict()


def _add_group(spec: APISpec, group: RouteGroup) -> None:
    def add(suffix: str, summary: str, responses: Object, *parameters: Object) -> None:
        operation = {
            "tags": [group.name],
            "summary": summary,
            "security": [{"bearer": []}, {"cookie": []}],
            "parameters": [_in_path("session_id"), *parameters],
            "responses": responses | _errors(_POLL_ERRORS, envelopes.ErrorSchema),
        }
        spec.path(f"{group.prefix}/{{session_id}}/messages{suffix}", operations={"get": operation})

    def tagged(schema: type[Schema]) -> Object:
        unchanged = {"description": "The `ETag` in `If-None-Match` still holds."}
        return {"200": _json("The answer.", schema), "304": unchanged}

    add("", "A page of messages", tagged(envelopes.PageSchema), _in_query(group.query))
    resume = {"in": "header", "name": "Last-Event-ID", "schema": {"type": "string"}}
    add("/stream", "Messages as they come", {"200": _EVENTS}, _in_query(StreamQuerySchema), resume)
    message = _in_path("message_id")
    add("/{message_id}", "One message", tagged(envelopes.OneMessageSchema), message)
    add("/{message_id}/status", "A message's status", tagged(envelopes.OneStatusSchema), message)


def _add_flowise(spec: APISpec) -> None:
    def operation(
        summary: str, result: object, errors: dict[int, str], query: type[Schema]
    ) -> Object:
        return {
            "tags": ["flowise"],
            "summary": summary,
            "security": [{"bearer": []}],
            "parameters": [_in_query(query)],
            "responses": {"200": _json("Done.", result)}
            | _errors({401: "No valid bearer credential."}, flowise.FlowiseUnauthorizedSchema)
            | _errors(_FLOWISE_ERRORS | errors, flowise.FlowiseErrorSchema),
        }

    rows = {"type": "array", "items": flowise.ChatMessageSchema}
    get = operation("List a workflow's messages", rows, {}, flowise_query.ListQuerySchema)
    delete = operation(
        "Delete what GET lists",
        flowise.DeletedSchema,
        _DELETE_ERRORS,
        flowise_query.DeleteQuerySchema,
    )
    workflow = {"in": "path", "name": "workflow", "schema": {"type": "string"}}
    operations = {"get": get, "delete": delete}
    spec.path(f"{FLOWISE_PREFIX}/{{workflow}}", operations=operations, parameters=[workflow])
    spec.path(FLOWISE_PREFIX, operations={"get": get | {"summary": "List by chatflowid"}})


def _in_path(name: str) -> Object:
    return {"in": "path", "name": name, "schema": {"type": "string", "format": "uuid"}}


def _in_query(schema: Schema | type[Schema]) -> Object:
    return {"in": "query", "schema": schema}


def _json(description: str, schema: object) -> Object:
    return {"description": description, "content": {"application/json": {"schema": schema}}}


def _errors(meanings: dict[int, str], schema: type[Schema]) -> Object:
    return {str(status): _json(meaning, schema) for status, meaning in meanings.items()}
