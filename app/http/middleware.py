"""The first stage of every request.

It gives the request an id, our headers, a log line and a timing, starts a poll's deadline, and
turns the errors of later stages into responses. It is WSGI middleware because Flask's hooks cost a
tenth of an empty poll.
"""

import os
import re
import time
from collections.abc import Iterable
from typing import Any
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from werkzeug.wsgi import get_content_length

from app import __version__
from app.auth.confirm.client import SIDECAR_HEADER
from app.auth.confirm.request import DRUPAL_COOKIES, MARKER
from app.auth.credential import can_fall_back
from app.errors import Conflict, FallBack, RequestTooLarge
from app.http.error_handlers import ErrorHandler
from app.messages.decorators import within_deadline
from app.observability.logs import REQUEST_ID, log
from app.observability.metrics import REQUEST_SECONDS

# Where the WSGI environment names the route, if Flask's endpoint does not.
ROUTE = "flowdrop.route"
# Set there when the response is Drupal's own.
FROM_DRUPAL = "flowdrop.from_drupal"
MAX_BODY_BYTES = 16 * 1024

_SAFE_ID = re.compile(r"[\w@-]{8,64}", re.ASCII)
_FALL_BACK = f"{FallBack.status} Failed Dependency"


def observe_requests(
    app: WSGIApplication, on_error: ErrorHandler, poll_prefix: str
) -> WSGIApplication:
    with_deadline = within_deadline(app)

    def observe(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        started = time.perf_counter()
        sent_id = environ.get("HTTP_X_REQUEST_ID", "")
        request_id = sent_id if _SAFE_ID.fullmatch(sent_id) else os.urandom(16).hex()
        environ[REQUEST_ID] = request_id

        def start(status: str, headers: list[tuple[str, str]], *error: Any) -> Any:
            _record(environ, int(status[:3]), time.perf_counter() - started)
            headers = [
                *headers,
                ("X-Content-Type-Options", "nosniff"),
                ("X-Request-ID", request_id),
            ]
            headers += (("Set-Cookie", cookie) for cookie in environ.get(DRUPAL_COOKIES, ()))
            if FROM_DRUPAL not in environ:
                headers.append((SIDECAR_HEADER, __version__))
                # The proxy lets every other status through, since that may be Drupal's own.
                if status >= "400" and MARKER in environ and can_fall_back(environ):
                    status = _FALL_BACK
            return start_response(status, headers, *error)

        try:
            _check_request(environ)
            # Not startswith: the path may still start with a base path or a language.
            is_poll = poll_prefix in environ["PATH_INFO"]
            return with_deadline(environ, start) if is_poll else app(environ, start)
        except Exception as error:
            return on_error(error, environ)(environ, start)

    return observe


def _check_request(environ: WSGIEnvironment) -> None:
    """Refuse a request that no route may get."""
    if "HTTP_X_FLOWDROP_CONFIRM" in environ:
        environ[ROUTE] = "confirmation"
        if can_fall_back(environ):
            raise FallBack("confirmation")
        raise Conflict("Only Drupal answers a request with X-FlowDrop-Confirm.")
    if "CONTENT_LENGTH" in environ and (get_content_length(environ) or 0) > MAX_BODY_BYTES:
        raise RequestTooLarge


def _record(environ: WSGIEnvironment, status: int, seconds: float) -> None:
    # The route's name and not the URL, which can hold anything that a caller typed.
    request = environ.get("werkzeug.request")
    route = environ.get(ROUTE) or getattr(request, "endpoint", None) or "unknown"
    REQUEST_SECONDS.labels(route, status).observe(seconds)
    log.info(
        "request",
        request_id=environ[REQUEST_ID],
        client=environ.get("REMOTE_ADDR"),
        method=environ["REQUEST_METHOD"],
        route=route,
        status=status,
        ms=round(seconds * 1000, 2),
    )
