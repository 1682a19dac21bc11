"""FlowDrop's routes. Each exists in two families, which differ only in their page sizes."""

import hashlib
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, NamedTuple
from urllib.parse import parse_qsl
from wsgiref.types import WSGIEnvironment

from flask import Blueprint, Response, request
from marshmallow import Schema
from werkzeug.http import parse_etags

from app.auth.authenticator import Authenticator
from app.http.middleware import ROUTE
from app.live.listener import Listener
from app.live.long_poll import long_poll
from app.live.registry import ListenerRegistry
from app.live.stream import open_stream
from app.services.messages import MessageService
from db.flowdrop.pages import PageRequest
from schemas.flowdrop.message import MessageSchema, MessageStatusSchema
from schemas.flowdrop.query import (
    PageQuerySchema,
    PlaygroundQuerySchema,
    StreamQuerySchema,
    parse_cursor,
)


class RouteGroup(NamedTuple):
    name: str
    prefix: str
    query: Schema


ROUTE_GROUPS = (
    RouteGroup("playground", "/api/flowdrop/playground/sessions", PlaygroundQuerySchema()),
    RouteGroup("sessions", "/api/flowdrop/sessions", PageQuerySchema()),
)


# A body, a status and headers, as Flask takes them from a view.
Reply = tuple[bytes, int, list[tuple[str, str]]]

_ROW, _STATUS, _STREAM_QUERY = MessageSchema(), MessageStatusSchema(), StreamQuerySchema()


class PollViews:
    def __init__(
        self,
        group: RouteGroup,
        authenticator: Authenticator,
        reader: MessageService,
        registry: ListenerRegistry,
    ) -> None:
        self.group = group
        self._authenticator = authenticator
        self._reader = reader
        self._registry = registry

    def page(self, environ: WSGIEnvironment, session_id: str) -> Reply:
        page_request, wait = _parse(self.group.query, environ.get("QUERY_STRING", ""))
        poll = partial(
            self._reader.page, self._authenticator.authenticate(environ), session_id, page_request
        )
        if wait:
            self._registry.require_gevent()
            environ[ROUTE] = f"{self.group.name}.wait"
        answer = poll()
        reply = _conditional(environ, answer.body)
        # An ETag that no longer holds means that the status changed between two polls.
        if not wait or answer.rows or ("HTTP_IF_NONE_MATCH" in environ and reply[1] == 200):
            return reply
        answer = long_poll(
            self._registry, environ, Listener(answer, page_request.since), poll, wait
        )
        return _conditional(environ, answer.body)

    def stream(self, environ: WSGIEnvironment, session_id: str) -> Response:
        cursor = parse_cursor(environ.get("HTTP_LAST_EVENT_ID", ""))
        if cursor is None:
            cursor = _load(_STREAM_QUERY, environ.get("QUERY_STRING", "")).get("since")
        poll = partial(self._reader.page, self._authenticator.authenticate(environ), session_id)
        return open_stream(self._registry, environ, poll, cursor)

    def message(self, environ: WSGIEnvironment, session_id: str, message_id: str) -> Reply:
        credential = self._authenticator.authenticate(environ)
        return _conditional(environ, self._reader.one(credential, session_id, message_id, _ROW))

    def status(self, environ: WSGIEnvironment, session_id: str, message_id: str) -> Reply:
        credential = self._authenticator.authenticate(environ)
        return _conditional(environ, self._reader.one(credential, session_id, message_id, _STATUS))

    def blueprint(self) -> Blueprint:
        prefix = f"{self.group.prefix}/<session_id>/messages"
        routes = Blueprint(self.group.name, __name__, url_prefix=prefix)

        def route(rule: str, view: Callable[..., Reply | Response]) -> None:
            routes.add_url_rule(rule, view.__name__, lambda **ids: view(request.environ, **ids))

        route("", self.page)
        route("/stream", self.stream)
        route("/<message_id>", self.message)
        route("/<message_id>/status", self.status)
        return routes


# An idle tab repeats one query for good.
@lru_cache(maxsize=1024)
def _parse(schema: Schema, query_string: str) -> tuple[PageRequest, float]:
    """The rows asked for, and how long to wait for them."""
    query = _load(schema, query_string)
    if query.get("latest"):
        return PageRequest(query["limit"], latest=True), 0
    page_request = PageRequest(query["limit"], query.get("since"), query.get("before"))
    return page_request, query.get("wait", 0) if page_request.is_tail else 0


def _load(schema: Schema, query_string: str) -> Any:
    # As in PHP, the last of a repeated parameter counts.
    return schema.load(dict(parse_qsl(query_string, keep_blank_values=True)))


def _conditional(environ: WSGIEnvironment, body: bytes) -> Reply:
    tag = hashlib.sha256(body).hexdigest()[:32]
    headers = [("ETag", f'"{tag}"'), ("Cache-Control", "private, no-cache")]
    known = environ.get("HTTP_IF_NONE_MATCH")
    if known and (known == headers[0][1] or parse_etags(known).contains_weak(tag)):
        return b"", 304, headers
    headers += ("Content-Type", "application/json"), ("Content-Length", str(len(body)))
    return body, 200, headers
