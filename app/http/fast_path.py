"""Takes a GET of a page straight to its view.

Flask's routing, contexts and response object are a quarter of an empty poll, and this view needs
none of them. Any other request, and any other spelling of this one, goes through Flask.
"""

import re
from collections.abc import Iterable, Sequence
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from app.api.flowdrop.routes import PollViews
from app.http.error_handlers import error_response
from app.http.middleware import ROUTE

_PAGE_PATH = re.compile(r"(.*)/([0-9a-f-]{36})/messages")
_STATUS_LINES = {200: "200 OK", 304: "304 Not Modified"}


def fast_path(flask: WSGIApplication, views: Sequence[PollViews]) -> WSGIApplication:
    by_prefix = {view.group.prefix: view for view in views}

    def dispatch(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        path = _PAGE_PATH.fullmatch(environ["PATH_INFO"])
        if not path or path[1] not in by_prefix or environ["REQUEST_METHOD"] != "GET":
            return flask(environ, start_response)
        view = by_prefix[path[1]]
        environ[ROUTE] = f"{view.group.name}.page"
        try:
            body, status, headers = view.page(environ, path[2])
        except Exception as error:
            return error_response(error, environ)(environ, start_response)
        start_response(_STATUS_LINES[status], headers)
        return (body,)

    return dispatch
