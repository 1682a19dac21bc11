"""Conditional responses."""

import hashlib
from collections.abc import Iterator
from wsgiref.types import WSGIEnvironment

from app.auth.authorizer import ClientId
from app.http.large_bodies import LARGE_BYTES, spooled

# A body, a status and headers, as Flask takes them from a view.
Reply = tuple[bytes | Iterator[bytes], int, list[tuple[str, str]]]


def is_current(environ: WSGIEnvironment, tag: str) -> bool:
    """Return whether `If-None-Match` has this tag, which is a hex digest.

    A proxy that compresses weakens the tag, or adds a suffix such as `-gzip` or `-br`.
    """
    known = environ.get("HTTP_IF_NONE_MATCH", "")
    return f'"{tag}"' in known or f'"{tag}-' in known or known == "*"


def can_wait(environ: WSGIEnvironment) -> bool:
    """Return whether the client has an answer already, and the worker serves others meanwhile."""
    return "HTTP_IF_NONE_MATCH" in environ and environ["wsgi.multithread"]


def cache_headers(tag: str, max_age: int = 0) -> list[tuple[str, str]]:
    if max_age:  # With Vary, a new login misses the browser's cache.
        control = f"private, max-age={max_age}"
        return [("ETag", f'"{tag}"'), ("Cache-Control", control), ("Vary", "Cookie, Authorization")]
    return [("ETag", f'"{tag}"'), ("Cache-Control", "private, no-cache")]


def conditional_json(environ: WSGIEnvironment, body: bytes, client: ClientId) -> Reply:
    """Return the body with its ETag, or 304 if the client already has it."""
    tag = hashlib.sha256(body).hexdigest()[:32]
    headers = cache_headers(tag)
    if is_current(environ, tag):
        return b"", 304, headers
    headers += ("Content-Type", "application/json"), ("Content-Length", str(len(body)))
    return (body if len(body) < LARGE_BYTES else spooled(environ, body, client)), 200, headers
