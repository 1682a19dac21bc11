"""Turns exceptions into responses."""

from typing import NamedTuple
from wsgiref.types import WSGIEnvironment

import orjson
from flask import Flask, Response, request
from werkzeug.exceptions import HTTPException, MethodNotAllowed

from app.api.flowise.routes import PREFIX as FLOWISE_PREFIX
from app.errors import ApiError, InternalError, PageTooLarge, ServiceUnavailable
from app.observability.logs import REQUEST_ID, describe, log
from db.connection.database import DatabaseError
from db.flowdrop.messages import RowTooLarge
from db.flowdrop.pages import PageOverflow
from schemas.flowdrop.envelopes import encode_error
from schemas.flowise.message import error_body

RETRY_AFTER_SECONDS = 3


class Problem(NamedTuple):
    status: int
    code: str
    text: str


def install(app: Flask) -> None:
    app.register_error_handler(Exception, lambda error: error_response(error, request.environ))


def diagnose(error: Exception, request_id: str) -> Problem:
    """What the caller may be told. The rest goes to the log."""
    if isinstance(error, HTTPException):
        return Problem(error.code or 500, error.name.upper().replace(" ", "_"), f"{error.name}.")
    if isinstance(error, ApiError):
        api_error = error
    elif isinstance(error, PageOverflow):
        api_error = PageTooLarge(f"The page is too large. Ask again with limit={error.fitting}.")
    elif isinstance(error, RowTooLarge):
        api_error = PageTooLarge("A message is larger than the database's max_allowed_packet.")
    elif isinstance(error, DatabaseError):
        log.warning("database_unavailable", request_id=request_id, reason=str(error))
        api_error = ServiceUnavailable()
    else:
        log.error("internal_error", request_id=request_id, **describe(error))
        api_error = InternalError()
    return Problem(api_error.status, api_error.code, str(api_error))


def error_response(error: Exception, environ: WSGIEnvironment) -> Response:
    problem = diagnose(error, environ[REQUEST_ID])
    if environ["PATH_INFO"].startswith(FLOWISE_PREFIX):
        body = orjson.dumps(error_body(problem.status, problem.text))
    else:
        body = encode_error(problem.code, problem.text)
    response = Response(body, problem.status, content_type="application/json")
    response.headers["Cache-Control"] = "no-store"
    if problem.status == 401:
        response.headers["WWW-Authenticate"] = "Bearer"
    elif problem.status in (429, 503):
        response.headers["Retry-After"] = str(RETRY_AFTER_SECONDS)
    elif problem.status == 405:
        allowed = error.valid_methods if isinstance(error, MethodNotAllowed) else None
        response.headers["Allow"] = ", ".join(sorted(allowed or ("GET", "HEAD")))
    return response
