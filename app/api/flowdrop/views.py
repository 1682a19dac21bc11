"""The views of FlowDrop's message routes. They take the WSGI environment, not Flask's request."""

import re
import time
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, NamedTuple
from urllib.parse import parse_qsl
from wsgiref.types import WSGIEnvironment

from flask import Response
from marshmallow import Schema

from app.auth.authenticator import Authenticator
from app.auth.credential import can_fall_back
from app.errors import FallBack
from app.http.middleware import ROUTE
from app.http.responses import Answer, can_wait, conditional_json, drupals_response
from app.live.listener import Listener
from app.live.registry import ListenerRegistry
from app.live.stream import open_stream
from app.live.updates import Updates
from app.messages.reader import MessageReader
from app.messages.service import MessageService
from app.throttle import Throttle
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

# Drupal refreshes a login at most this often.
LOGIN_SECONDS = 180

_STREAM_QUERY = StreamQuerySchema()
# Editors before 1.10 send a date as `since`.
_DATE = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}")
# PHP drops those beyond its max_input_vars.
_MAX_PARAMETERS = 20
_PLAIN_PARAMETER = re.compile(
    r"(since|before)=[0-9]{1,9}|limit=[1-9][0-9]{0,3}|latest=true"
    r"|(?!(since|before|limit|latest)=)\w+=.*",
    re.ASCII,
)


class PageQuery(NamedTuple):
    request: PageRequest
    # How long to wait for rows.
    wait: float = 0
    is_by_date: bool = False
    # Whether the contract says what Drupal answers to it.
    is_comparable: bool = True


@dataclass(frozen=True)
class MessageViews:
    group: RouteGroup
    authenticator: Authenticator
    messages: MessageService
    reader: MessageReader
    listeners: ListenerRegistry
    # Without confirmations, only a fall-back now and then keeps a login from expiring.
    keep_alive: Throttle | None

    def page(self, environ: WSGIEnvironment, session_uuid: str) -> Answer:
        query = _parse_page_query(self.group.query, environ.get("QUERY_STRING", ""))
        may_fall_back = can_fall_back(environ)
        # The proxy soon gives up on a request that can fall back, so that one must not be held.
        if query.wait and not may_fall_back:
            return self._long_poll(environ, session_uuid, query)
        if query.is_by_date and may_fall_back:
            raise FallBack("old_editor")
        is_idle = query.request.is_tail and can_wait(environ)
        credential = self.authenticator.authenticate(environ, is_idle)
        page, reply = self.messages.poll(
            credential, session_uuid, query.request, query.is_comparable
        )
        if reply:
            return drupals_response(environ, reply, page.client)
        if may_fall_back and self.keep_alive and page.login_time is not None:
            is_stale = time.time() - page.login_time > LOGIN_SECONDS
            if is_stale and self.keep_alive.admits(credential.lookup):
                raise FallBack("keep_alive")
        return conditional_json(environ, page.body, page.client)

    def _long_poll(self, environ: WSGIEnvironment, session_uuid: str, query: PageQuery) -> Answer:
        credential = self.authenticator.authenticate(environ)
        self.listeners.require_gevent()
        environ[ROUTE] = f"{self.group.name}.wait"
        confirmed_until = self.messages.confirm(credential, session_uuid)
        poll = partial(self.messages.page, credential, session_uuid, query.request)
        page = poll()
        reply = conditional_json(environ, page.body, page.client)
        # A stale ETag means that the status changed between two polls.
        if page.rows or ("HTTP_IF_NONE_MATCH" in environ and reply[1] == 200):
            return reply
        ends_at = min(confirmed_until, time.monotonic() + query.wait)
        listener = Listener(page, query.request.since)
        page = self.listeners.wait_for_news(listener, environ, poll, ends_at)
        return conditional_json(environ, page.body, page.client)

    def stream(self, environ: WSGIEnvironment, session_uuid: str) -> Response:
        query: Any = _STREAM_QUERY.load(_parameters(environ.get("QUERY_STRING", "")))
        cursor = parse_cursor(environ.get("HTTP_LAST_EVENT_ID", ""))
        if cursor is None:
            cursor = query.get("since")
        messages, target = self.messages, (self.authenticator.authenticate(environ), session_uuid)
        updates = None
        if query.get("updates"):
            updates = Updates(self.reader, self.listeners, partial(messages.rows, *target))
        confirm = partial(messages.confirm, *target)
        poll = partial(messages.page, *target, with_versions=updates is not None)
        return open_stream(self.listeners, environ, confirm, poll, cursor, updates)

    def message(
        self, environ: WSGIEnvironment, session_uuid: str, uuid: str, only_status: bool = False
    ) -> Answer:
        credential = self.authenticator.authenticate(environ)
        body, client = self.messages.message(credential, session_uuid, uuid, only_status)
        return conditional_json(environ, body, client)


# Cached, since an idle tab sends the same query on every poll.
@lru_cache(maxsize=1024)
def _parse_page_query(schema: Schema, query_string: str) -> PageQuery:
    parameters = _parameters(query_string)
    query: Any = schema.load(parameters)
    is_comparable = query_string.count("&") < _MAX_PARAMETERS and _is_plain(parameters)
    if query.get("latest"):
        return PageQuery(PageRequest(query["limit"], latest=True), is_comparable=is_comparable)
    request = PageRequest(query["limit"], query.get("since"), query.get("before"))
    is_by_date = _DATE.match(parameters.get("since", "")) is not None
    wait = query.get("wait", 0) if request.is_tail else 0
    return PageQuery(request, wait, is_by_date, is_comparable)


def _is_plain(parameters: dict[str, str]) -> bool:
    """Return whether PHP surely reads a query as we do. If not, a caller could cause a mismatch."""
    return not parameters.keys() >= {"since", "before"} and all(
        _PLAIN_PARAMETER.fullmatch(f"{name}={value}") for name, value in parameters.items()
    )


def _parameters(query_string: str) -> dict[str, str]:
    # As in PHP, the last of a repeated parameter counts.
    return dict(parse_qsl(query_string, keep_blank_values=True))
