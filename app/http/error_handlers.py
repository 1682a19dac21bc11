"""Turns exceptions into responses."""

from collections.abc import Callable, Mapping
from typing import NamedTuple
from wsgiref.types import WSGIEnvironment

from flask import Response
from werkzeug.exceptions import HTTPException, MethodNotAllowed

from app import errors
from app.observability.logs import REQUEST_ID, describe, log
from app.observability.metrics import DATABASE_ERRORS, FALL_BACKS
from db.connection.errors import DatabaseError
from db.flowdrop.messages import RowTooLarge
from db.flowdrop.pages import PageOverflow

RETRY_AFTER_SECONDS = 3


class Problem(NamedTuple):
    """What the caller is told about an error."""

    status: int
    code: str
    text: str
    needs_login: bool = False
    # For a 401: how to authenticate.
    challenge: str = "Bearer"


# Gives a problem the body that its API uses.
ErrorFormat = Callable[[Problem, WSGIEnvironment], Response]
ErrorHandler = Callable[[Exception, WSGIEnvironment], Response]


def to_problem(error: Exception, request_id: str) -> Problem:
    """Return what the caller may be told, and log the rest."""
    if isinstance(error, HTTPException):
        return Problem(error.code or 500, error.name.upper().replace(" ", "_"), f"{error.name}.")
    if isinstance(error, errors.RefusedByDrupal) and error.challenge:
        return Problem(401, errors.Unauthorized.code, str(error), challenge=error.challenge)
    api_error = _to_api_error(error, request_id)
    return Problem(
        api_error.status,
        api_error.code,
        str(api_error),
        isinstance(api_error, errors.LoginRequired),
    )


def error_handler(formats: Mapping[str, ErrorFormat]) -> ErrorHandler:
    """`formats` is by path prefix. The first that matches is used, so put "" last."""

    def respond(error: Exception, environ: WSGIEnvironment) -> Response:
        if isinstance(error, errors.FallBack):
            return _fall_back(error)
        problem = to_problem(error, environ[REQUEST_ID])
        # Not startswith: the error may have come before the base path was removed.
        prefix = next(prefix for prefix in formats if prefix in environ["PATH_INFO"])
        response = formats[prefix](problem, environ)
        response.status_code = problem.status
        response.headers["Cache-Control"] = "no-store"
        if problem.status == 401:
            response.headers["WWW-Authenticate"] = problem.challenge
        elif problem.status in (429, 503):
            response.headers["Retry-After"] = str(RETRY_AFTER_SECONDS)
        elif problem.status == 405:
            allowed = error.valid_methods if isinstance(error, MethodNotAllowed) else None
            response.headers["Allow"] = ", ".join(sorted(allowed or ("GET", "HEAD")))
        return response

    return respond


def _fall_back(error: errors.FallBack) -> Response:
    FALL_BACKS.labels(str(error)).inc()
    response = Response(b"", error.status, [("Cache-Control", "no-store")])
    del response.headers["Content-Type"]
    return response


def _to_api_error(error: Exception, request_id: str) -> errors.ApiError:
    match error:
        case errors.ApiError():
            return error
        case PageOverflow(fitting=limit):
            return errors.PageTooLarge(f"The page is too large. Ask again with limit={limit}.")
        case RowTooLarge():
            log.warning("row_too_large", request_id=request_id)
            return errors.PageTooLarge("A message is above the database's max_allowed_packet.")
        case DatabaseError(is_lasting=lasting):
            DATABASE_ERRORS.inc()
            log.warning(
                "database_unavailable", request_id=request_id, reason=str(error), lasting=lasting
            )
            return errors.DatabaseMisconfigured() if lasting else errors.DatabaseUnavailable()
    log.error("internal_error", request_id=request_id, **describe(error))
    return errors.InternalError()
