"""What every request gets: an id, a size limit, our mark, a log line and a timing."""

import os
import re
import time

from flask import Flask, Response, g, request

from app import __version__
from app.logs import log
from app.metrics import request_timer
from app.refusals import RequestTooLarge

MARK_HEADER = "X-FlowDrop-Sidecar"
MAX_BODY_BYTES = 16 * 1024

_REQUEST_ID = re.compile(r"[\w@-]{8,64}", re.ASCII)


def install(app: Flask) -> None:
    app.before_request(_begin)
    app.after_request(_finish)


def _begin() -> None:
    g.started = time.perf_counter()
    given = request.environ.get("HTTP_X_REQUEST_ID", "")
    g.request_id = given if _REQUEST_ID.fullmatch(given) else os.urandom(16).hex()
    if (request.content_length or 0) > MAX_BODY_BYTES:
        raise RequestTooLarge


def _finish(response: Response) -> Response:
    seconds = time.perf_counter() - g.started
    route = request.endpoint or "unknown"
    response.headers.add(MARK_HEADER, __version__)
    response.headers.add("X-Request-ID", g.request_id)
    response.headers.add("X-Content-Type-Options", "nosniff")
    request_timer(route, response.status_code).observe(seconds)
    # The route's name and not the URL, which can hold anything that a caller typed.
    log.info(
        "request",
        request_id=g.request_id,
        client=request.remote_addr,
        method=request.method,
        route=route,
        status=response.status_code,
        ms=round(seconds * 1000, 2),
    )
    return response
