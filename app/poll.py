"""FlowDrop's routes. Each exists in two families, which differ only in their page sizes."""

import hashlib
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import parse_qsl
from wsgiref.types import WSGIEnvironment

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


# A body, a status and headers, as Flask takes them from a view.
Reply = tuple[bytes, int, list[tuple[str, str]]]

_ROW, _STATUS = MessageSchema(), MessageStatusSchema()


class PollViews:
    def __init__(self, family: Family, credentials: Credentials, reader: Reader) -> None:
        self.family = family
        self._credentials = credentials
        self._reader = reader

    def page(self, environ: WSGIEnvironment, session_id: str) -> Reply:
        window = _parse(self.family.query, environ.get("QUERY_STRING", ""))
        answer = self._reader.page(self._credentials.of(environ), session_id, window)
        return _conditional(environ, answer.body)

    def message(self, environ: WSGIEnvironment, session_id: str, message_id: str) -> Reply:
        credential = self._credentials.of(environ)
        return _conditional(environ, self._reader.one(credential, session_id, message_id, _ROW))

    def status(self, environ: WSGIEnvironment, session_id: str, message_id: str) -> Reply:
        credential = self._credentials.of(environ)
        return _conditional(environ, self._reader.one(credential, session_id, message_id, _STATUS))

    def blueprint(self) -> Blueprint:
        prefix = f"{self.family.prefix}/<session_id>/messages"
        routes = Blueprint(self.family.name, __name__, url_prefix=prefix)

        def route(rule: str, view: Callable[..., Reply | Response]) -> None:
            routes.add_url_rule(rule, view.__name__, lambda **ids: view(request.environ, **ids))

        route("", self.page)
        route("/<message_id>", self.message)
        route("/<message_id>/status", self.status)
        return routes


# An idle tab repeats one query for good.
@lru_cache(maxsize=1024)
def _parse(schema: Schema, query_string: str) -> Window:
    # As in PHP, the last of a repeated parameter counts.
    query = schema.load(dict(parse_qsl(query_string, keep_blank_values=True)))
    if query.get("latest"):
        return Window(query["limit"], latest=True)
    return Window(query["limit"], query.get("since"), query.get("before"))


def _conditional(environ: WSGIEnvironment, body: bytes) -> Reply:
    tag = hashlib.sha256(body).hexdigest()[:32]
    headers = [("ETag", f'"{tag}"'), ("Cache-Control", "private, no-cache")]
    known = environ.get("HTTP_IF_NONE_MATCH")
    if known and (known == headers[0][1] or parse_etags(known).contains_weak(tag)):
        return b"", 304, headers
    headers += ("Content-Type", "application/json"), ("Content-Length", str(len(body)))
    return body, 200, headers
