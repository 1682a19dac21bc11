"""The views of FlowDrop's message routes. They take the WSGI environment, not Flask's request."""

from functools import lru_cache, partial
from typing import Any, NamedTuple
from urllib.parse import parse_qsl
from wsgiref.types import WSGIEnvironment

from flask import Response
from marshmallow import Schema

from app.auth.authenticator import Authenticator
from app.http.etags import Reply, conditional_json
from app.http.middleware import ROUTE
from app.live.listener import Listener
from app.live.long_poll import long_poll
from app.live.registry import ListenerRegistry
from app.live.stream import open_stream
from app.services.messages import MessageService
from db.flowdrop.pages import PageRequest
from schemas.flowdrop.query import (
    PageQuerySchema,
    PlaygroundQuerySchema,
    StreamQuerySchema,
    parse_cursor,
)


class RouteGroup(NamedTuple):
    """One of the two prefixes of the routes. They differ only in their page sizes."""

    name: str
    prefix: str
    query: Schema


ROUTE_GROUPS = (
    RouteGroup("playground", "/api/flowdrop/playground/sessions", PlaygroundQuerySchema()),
    RouteGroup("sessions", "/api/flowdrop/sessions", PageQuerySchema()),
)

_STREAM_QUERY = StreamQuerySchema()


class MessageViews:
    def __init__(
        self,
        group: RouteGroup,
        authenticator: Authenticator,
        messages: MessageService,
        listeners: ListenerRegistry,
    ) -> None:
        self.group = group
        self._authenticate = authenticator.authenticate
        self._messages = messages
        self._listeners = listeners

    def page(self, environ: WSGIEnvironment, session_uuid: str) -> Reply:
        request, wait = _parse_page_query(self.group.query, environ.get("QUERY_STRING", ""))
        poll = partial(self._messages.page, self._authenticate(environ), session_uuid, request)
        if wait:
            self._listeners.require_gevent()
            environ[ROUTE] = f"{self.group.name}.wait"
        page = poll()
        reply = conditional_json(environ, page.body)
        # A stale ETag means that the status changed between two polls.
        if not wait or page.rows or ("HTTP_IF_NONE_MATCH" in environ and reply[1] == 200):
            return reply
        page = long_poll(self._listeners, environ, Listener(page, request.since), poll, wait)
        return conditional_json(environ, page.body)

    def stream(self, environ: WSGIEnvironment, session_uuid: str) -> Response:
        cursor = parse_cursor(environ.get("HTTP_LAST_EVENT_ID", ""))
        if cursor is None:
            cursor = _load(_STREAM_QUERY, environ.get("QUERY_STRING", "")).get("since")
        poll = partial(self._messages.page, self._authenticate(environ), session_uuid)
        return open_stream(self._listeners, environ, poll, cursor)

    def message(self, environ: WSGIEnvironment, session_uuid: str, message_uuid: str) -> Reply:
        body = self._messages.message(self._authenticate(environ), session_uuid, message_uuid)
        return conditional_json(environ, body)

    def status(self, environ: WSGIEnvironment, session_uuid: str, message_uuid: str) -> Reply:
        body = self._messages.status(self._authenticate(environ), session_uuid, message_uuid)
        return conditional_json(environ, body)


# An idle tab repeats one query for good.
@lru_cache(maxsize=1024)
def _parse_page_query(schema: Schema, query_string: str) -> tuple[PageRequest, float]:
    """Return the rows asked for, and how long to wait for them."""
    query = _load(schema, query_string)
    if query.get("latest"):
        return PageRequest(query["limit"], latest=True), 0
    request = PageRequest(query["limit"], query.get("since"), query.get("before"))
    return request, query.get("wait", 0) if request.is_tail else 0


def _load(schema: Schema, query_string: str) -> Any:
    # As in PHP, the last of a repeated parameter counts.
    return schema.load(dict(parse_qsl(query_string, keep_blank_values=True)))
