"""The views of FlowDrop's message routes. They take the WSGI environment, not Flask's request."""

import re
from functools import lru_cache, partial
from typing import Any, NamedTuple
from urllib.parse import parse_qsl
from wsgiref.types import WSGIEnvironment

from flask import Response
from marshmallow import Schema

from app.api.flowdrop.keep_alive import LoginKeepAlive
from app.auth.authenticator import Authenticator
from app.errors import HandedOver
from app.http.etags import Reply, can_wait, conditional_json
from app.http.hand_over import can_hand_over
from app.http.middleware import ROUTE
from app.live.listener import Listener
from app.live.long_poll import long_poll
from app.live.registry import ListenerRegistry
from app.live.stream import open_stream
from app.live.updates import Updates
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
# Editors before 1.10 send a date as `since`.
_DATE = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}")


class MessageViews:
    def __init__(
        self,
        group: RouteGroup,
        authenticator: Authenticator,
        messages: MessageService,
        listeners: ListenerRegistry,
        keep_alive: LoginKeepAlive | None,
    ) -> None:
        self.group = group
        self._authenticate = authenticator.authenticate
        self._messages = messages
        self._listeners = listeners
        self._keep_alive = keep_alive

    def page(self, environ: WSGIEnvironment, session_uuid: str) -> Reply:
        request, wait, by_date = _parse_page_query(
            self.group.query, environ.get("QUERY_STRING", "")
        )
        may_hand_over = not wait and can_hand_over(environ)
        if by_date and may_hand_over:
            raise HandedOver("old_editor")
        is_idle = request.is_tail and not wait and can_wait(environ)
        credential = self._authenticate(environ, may_hand_over, is_idle)
        poll = partial(self._messages.page, credential, session_uuid, request)
        if wait:
            self._listeners.require_gevent()
            environ[ROUTE] = f"{self.group.name}.wait"
        page = poll()
        keep_alive = self._keep_alive if may_hand_over else None
        if keep_alive and keep_alive.is_due(credential.lookup, page.login_time):
            raise HandedOver("keep_alive")
        reply = conditional_json(environ, page.body, page.client)
        # A stale ETag means that the status changed between two polls.
        if not wait or page.rows or ("HTTP_IF_NONE_MATCH" in environ and reply[1] == 200):
            return reply
        page = long_poll(self._listeners, environ, Listener(page, request.since), poll, wait)
        return conditional_json(environ, page.body, page.client)

    def stream(self, environ: WSGIEnvironment, session_uuid: str) -> Response:
        query: Any = _STREAM_QUERY.load(_parameters(environ.get("QUERY_STRING", "")))
        cursor = parse_cursor(environ.get("HTTP_LAST_EVENT_ID", ""))
        if cursor is None:
            cursor = query.get("since")
        messages, asked = self._messages, (self._authenticate(environ), session_uuid)
        updates = None
        if query.get("updates"):
            updates = Updates(messages, self._listeners, partial(messages.rows, *asked))
        poll = partial(messages.page, *asked, with_versions=updates is not None)
        return open_stream(self._listeners, environ, poll, cursor, updates)

    def message(self, environ: WSGIEnvironment, session_uuid: str, message_uuid: str) -> Reply:
        credential = self._authenticate(environ, can_hand_over(environ))
        found = self._messages.message(credential, session_uuid, message_uuid)
        return conditional_json(environ, *found)

    def status(self, environ: WSGIEnvironment, session_uuid: str, message_uuid: str) -> Reply:
        credential = self._authenticate(environ, can_hand_over(environ))
        found = self._messages.status(credential, session_uuid, message_uuid)
        return conditional_json(environ, *found)


# An idle tab repeats one query for good.
@lru_cache(maxsize=1024)
def _parse_page_query(schema: Schema, query_string: str) -> tuple[PageRequest, float, bool]:
    """Return the rows asked for, how long to wait for them, and whether `since` is a date."""
    parameters = _parameters(query_string)
    query: Any = schema.load(parameters)
    if query.get("latest"):
        return PageRequest(query["limit"], latest=True), 0, False
    request = PageRequest(query["limit"], query.get("since"), query.get("before"))
    by_date = _DATE.match(parameters.get("since", "")) is not None
    return request, query.get("wait", 0) if request.is_tail else 0, by_date


def _parameters(query_string: str) -> dict[str, str]:
    # As in PHP, the last of a repeated parameter counts.
    return dict(parse_qsl(query_string, keep_blank_values=True))
