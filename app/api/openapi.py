"""The OpenAPI document, collected from the routes, and a page to browse it."""

import re
from collections.abc import Mapping
from copy import deepcopy
from functools import cache

from apispec import APISpec
from apispec.ext.marshmallow import MarshmallowPlugin
from flask import Blueprint, Flask, Response, redirect
from flask_swagger_ui import get_swaggerui_blueprint
from orjson import dumps
from werkzeug.wrappers import Response as BaseResponse

from app import __version__
from app.http.documented import Object

_INTRODUCTION = """\
This service runs beside a Drupal site. It answers FlowDrop's message poll straight from the
site's database, for the callers whom Drupal would answer.

* **playground** and **sessions** are FlowDrop's message routes, under its two prefixes. They take
  Drupal's session cookie or a bearer token. Open a chat with `latest=true`, then poll with `since`.
* **flowise** lists, counts and deletes history as Flowise's API does. It takes a bearer token.

"""
_HOW_TO_TRY = """\
To try a route here, make a key with `flowdrop-sidecar key UID`, add the entry that it prints to
`FLOWDROP_API_KEYS`, and restart. Then paste the key under **Authorize**. A session's id is in the
address of its transcript, and in each row of Flowise's list.
"""
# Config keys that the demo sets: its own instructions, and an example value for each parameter.
HOW_TO_TRY, EXAMPLES = "OPENAPI_HOW_TO_TRY", "OPENAPI_EXAMPLES"


def blueprint(app: Flask) -> Blueprint:
    routes = Blueprint("openapi", __name__)
    # Without the validator badge, the page loads nothing from another host.
    page: Object = {"app_name": "flowdrop-sidecar", "layout": "BaseLayout", "validatorUrl": None}
    # Syntax highlighting would freeze the tab for many seconds on a workflow's whole history.
    page["syntaxHighlight"] = False
    routes.register_blueprint(get_swaggerui_blueprint("/docs", "/openapi.json", page))
    encoded = cache(lambda: dumps(document(app)))

    @routes.get("/")
    def index() -> BaseResponse:
        return redirect("docs/")

    @routes.get("/openapi.json")
    def specification() -> Response:
        return Response(encoded(), content_type="application/json")

    return routes


def document(app: Flask) -> Object:
    info = {"description": _INTRODUCTION + app.config.get(HOW_TO_TRY, _HOW_TO_TRY)}
    spec = APISpec("flowdrop-sidecar", __version__, "3.1.0", [MarshmallowPlugin()], info=info)
    spec.components.security_scheme("bearer", {"type": "http", "scheme": "bearer"})
    cookie = {"type": "apiKey", "in": "cookie", "name": "SESS"}
    spec.components.security_scheme(
        "cookie", cookie | {"description": "Drupal's session cookie. Its name differs by site."}
    )
    for rule in app.url_map.iter_rules():
        if operation := getattr(app.view_functions[rule.endpoint], "operation", None):
            operation = {"tags": [rule.endpoint.split(".")[0]], **deepcopy(operation)}
            if not rule.arguments:  # An alias, which takes the path's parameter in its query.
                operation["operationId"] += "ByQuery"
            spec.path(
                re.sub(r"<(\w+)>", r"{\1}", rule.rule),
                operations={m.lower(): operation for m in rule.methods or () if m != "HEAD"},
                parameters=list(map(_in_path, re.findall(r"<(\w+)>", rule.rule))),
            )
    result = spec.to_dict()
    _add_examples(result["paths"], app.config.get(EXAMPLES, {}))
    return result


def _add_examples(paths: Object, examples: Mapping[str, str]) -> None:
    """Fill in each path's parameters or, where it has none, those of its query."""
    for path in paths.values():
        for parameter in path.get("parameters") or path["get"]["parameters"]:
            if parameter["name"] in examples:
                parameter["example"] = examples[parameter["name"]]


def _in_path(name: str) -> Object:
    is_uuid = name in ("session_id", "message_id")
    schema = {"type": "string", "format": "uuid"} if is_uuid else {"type": "string"}
    return {"in": "path", "name": name, "schema": schema}
