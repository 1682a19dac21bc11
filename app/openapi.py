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
from app.poll import FAMILIES, Family
from schemas import envelopes

Object = dict[str, Any]

_POLL_ERRORS = {
    401: "`UNAUTHORIZED`: the bearer token does not verify.",
    403: "`ACCESS_DENIED`: the caller may not view this session.",
    404: "`NOT_FOUND`: no such session or message.",
    409: "`CONFLICT`: the session has no workflow.",
    500: "`PAGE_TOO_LARGE` or `INTERNAL_ERROR`.",
    503: "`MAINTENANCE` or `UNAVAILABLE`.",
}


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
    for family in FAMILIES:
        _add_family(spec, family)
    return spec.to_dict()


def _add_family(spec: APISpec, family: Family) -> None:
    def add(suffix: str, summary: str, responses: Object, *parameters: Object) -> None:
        operation = {
            "tags": [family.name],
            "summary": summary,
            "security": [{"bearer": []}, {"cookie": []}],
            "parameters": [_in_path("session_id"), *parameters],
            "responses": responses | _errors(_POLL_ERRORS, envelopes.ErrorSchema),
        }
        spec.path(f"{family.prefix}/{{session_id}}/messages{suffix}", operations={"get": operation})

    def tagged(schema: type[Schema]) -> Object:
        unchanged = {"description": "The `ETag` in `If-None-Match` still holds."}
        return {"200": _json("The answer.", schema), "304": unchanged}

    add("", "A page of messages", tagged(envelopes.PageSchema), _in_query(family.query))
    message = _in_path("message_id")
    add("/{message_id}", "One message", tagged(envelopes.OneMessageSchema), message)
    add("/{message_id}/status", "A message's status", tagged(envelopes.OneStatusSchema), message)


def _in_path(name: str) -> Object:
    return {"in": "path", "name": name, "schema": {"type": "string", "format": "uuid"}}


def _in_query(schema: Schema | type[Schema]) -> Object:
    return {"in": "query", "schema": schema}


def _json(description: str, schema: object) -> Object:
    return {"description": description, "content": {"application/json": {"schema": schema}}}


def _errors(meanings: dict[int, str], schema: type[Schema]) -> Object:
    return {str(status): _json(meaning, schema) for status, meaning in meanings.items()}
