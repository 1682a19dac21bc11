"""Adds the CORS headers that Drupal would, to every response. Preflights stay with Drupal."""

from collections.abc import Iterable
from typing import Any
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from app.settings.site_file import Cors

# Above any real origin. It bounds the work of the site's patterns.
_MAX_ORIGIN_LENGTH = 300


def fixed_origin(cors: Cors) -> str | None:
    """Return the allowed origin, if it does not depend on the request."""
    if "*" in cors.origins:
        return None if cors.credentials else "*"
    return cors.origins[0] if len(cors.origins) == 1 and not cors.origin_patterns else None


def cors_headers(cors: Cors, origin: str | None) -> list[tuple[str, str]]:
    headers = []
    allowed = fixed_origin(cors)
    if allowed is None:
        allowed = origin if origin and _is_allowed(cors, origin) else None
        headers.append(("Vary", "Origin"))
    if allowed:
        headers.append(("Access-Control-Allow-Origin", allowed))
        if cors.credentials:
            headers.append(("Access-Control-Allow-Credentials", "true"))
        if cors.exposed_headers:
            headers.append(("Access-Control-Expose-Headers", ", ".join(cors.exposed_headers)))
    return headers


def with_cors(app: WSGIApplication, cors: Cors) -> WSGIApplication:
    def respond(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        def start(status: str, headers: list[tuple[str, str]], *error: Any) -> Any:
            added = cors_headers(cors, environ.get("HTTP_ORIGIN"))
            return start_response(status, headers + added, *error)

        return app(environ, start)

    return respond


def _is_allowed(cors: Cors, origin: str) -> bool:
    if len(origin) > _MAX_ORIGIN_LENGTH or not origin.isprintable():
        return False
    listed = "*" in cors.origins or origin in cors.origins
    return listed or any(pattern.search(origin) for pattern in cors.origin_patterns)
