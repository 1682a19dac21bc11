"""FlowDrop's routes. Each exists in two families, which differ only in their page sizes."""

import hashlib
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import parse_qsl

from flask import Blueprint, Response, request
from marshmallow import Schema
from werkzeug.http import parse_etags

from app.credentials import Credentials
from app.reader import Reader
from db.pages import Window
from schemas.message import MessageSchema, MessageStatusSchema
from schemas.query import PageQuerySchema, PlaygroundQuerySchema


class Family(NamedTuple):
    name: str
    prefix: str
    query: Schema


FAMILIES = (
    Family("playground", "/api/flowdrop/playground/sessions", PlaygroundQuerySchema()),
    Family("sessions", "/api/flowdrop/sessions", PageQuerySchema()),
)


def blueprint(family: Family, credentials: Credentials, reader: Reader) -> Blueprint:
    routes = Blueprint(family.name, __name__, url_prefix=f"{family.prefix}/<session_id>/messages")
    row_schema, status_schema = MessageSchema(), MessageStatusSchema()

    @routes.get("")
    def page(session_id: str) -> Response:
        environ = request.environ
        window = _parse(family.query, environ.get("QUERY_STRING", ""))
        return _conditional(reader.page(credentials.of(environ), session_id, window).body)

    @routes.get("/<message_id>")
    def message(session_id: str, message_id: str) -> Response:
        credential = credentials.of(request.environ)
        return _conditional(reader.one(credential, session_id, message_id, row_schema))

    @routes.get("/<message_id>/status")
    def status(session_id: str, message_id: str) -> Response:
        credential = credentials.of(request.environ)
        return _conditional(reader.one(credential, session_id, message_id, status_schema))

    return routes


# An idle tab repeats one query for good.
@lru_cache(maxsize=1024)
def _parse(schema: Schema, query_string: str) -> Window:
    # As in PHP, the last of a repeated parameter counts.
    query = schema.load(dict(parse_qsl(query_string, keep_blank_values=True)))
    if query.get("latest"):
        return Window(query["limit"], latest=True)
    return Window(query["limit"], query.get("since"), query.get("before"))


def _conditional(body: bytes) -> Response:
    tag = hashlib.sha256(body).hexdigest()[:32]
    headers = [("ETag", f'"{tag}"'), ("Cache-Control", "private, no-cache")]
    known = request.environ.get("HTTP_IF_NONE_MATCH")
    if known and parse_etags(known).contains_weak(tag):
        return Response(status=304, headers=headers)
    return Response(body, headers=headers, content_type="application/json")
