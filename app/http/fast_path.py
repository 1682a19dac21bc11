"""Takes the hottest GETs straight to their views: 221 µs an empty poll, against 439 µs in Flask.

Flask's request hooks never run on this path, so registering one is an error. Write WSGI middleware
instead. Any other request, and any other spelling of these, goes through Flask.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from http import HTTPStatus
from typing import Any, NamedTuple, NoReturn
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from flask import Flask, Request
from werkzeug.routing import MapAdapter

from app.http.error_handlers import ErrorHandler
from app.http.etags import Reply
from app.http.middleware import ROUTE

_STATUS_LINES = {status.value: f"{status.value} {status.phrase}" for status in HTTPStatus}
_HOOKS = (
    "before_request_funcs",
    "after_request_funcs",
    "teardown_request_funcs",
    "url_value_preprocessors",
)


class FastRoute(NamedTuple):
    """`view` takes the WSGI environment and the pattern's one group."""

    endpoint: str
    pattern: re.Pattern[str]
    view: Callable[[WSGIEnvironment, str], Reply]


class PathRoutedFlask(Flask):
    """Routes by method and path alone, as the fast path does. `Host` and `Upgrade` play no part."""

    def create_url_adapter(self, request: Request | None) -> MapAdapter | None:
        if request is None:
            return None
        return self.url_map.bind(
            "", request.script_root or "/", default_method=request.method, path_info=request.path
        )


class _NoHooks(list[Any]):
    def append(self, _hook: Any) -> NoReturn:
        raise RuntimeError("Flask's request hooks do not run on polls. Use WSGI middleware.")

    extend = append


def fast_path(app: Flask, routes: Sequence[FastRoute], on_error: ErrorHandler) -> WSGIApplication:
    for hooks in (getattr(app, name) for name in _HOOKS):
        for hook in filter(None, hooks.values()):
            _NoHooks().append(hook)
        hooks[None] = _NoHooks()
    flask = app.wsgi_app

    def dispatch(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        for route in routes if environ["REQUEST_METHOD"] == "GET" else ():
            if match := route.pattern.fullmatch(environ["PATH_INFO"]):
                break
        else:
            return flask(environ, start_response)
        environ[ROUTE] = route.endpoint
        try:
            body, status, headers = route.view(environ, match[1])
        except Exception as error:
            return on_error(error, environ)(environ, start_response)
        start_response(_STATUS_LINES.get(status) or f"{status} Unknown", headers)
        return (body,) if isinstance(body, bytes) else body

    return dispatch
