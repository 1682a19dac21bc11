"""Builds the responses to polls: our own with their ETags, and those fetched from Drupal."""

import hashlib
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from wsgiref.types import WSGIEnvironment

from app.auth.authorizer import ClientId
from app.auth.confirm.client import Reply
from app.fairness import FairQueue
from app.http.middleware import FROM_DRUPAL
from app.http.streaming import SLICE_BYTES, paced_body

Body = bytes | Iterator[bytes]
# A body, a status and headers, as Flask takes them from a view.
Answer = tuple[Body, int, list[tuple[str, str]]]

LARGE_BYTES = 256 * 1024
MAX_UNSENT_PER_CLIENT = 32
MAX_UNSENT = 256

# These describe the connection to the proxy, or are added to every response of ours.
_NOT_PASSED_ON = (
    *("connection", "keep-alive", "transfer-encoding", "upgrade", "content-length"),
    *("date", "server", "set-cookie", "access-control-", "x-content-type-options"),
)
_unsent = FairQueue("large responses", MAX_UNSENT_PER_CLIENT, MAX_UNSENT)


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


def conditional_json(environ: WSGIEnvironment, body: bytes, client: ClientId) -> Answer:
    """Return the body with its ETag, or 304 if the client already has it."""
    tag = hashlib.sha256(body).hexdigest()[:32]
    headers = cache_headers(tag)
    if is_current(environ, tag):
        return b"", 304, headers
    headers += ("Content-Type", "application/json"), ("Content-Length", str(len(body)))
    return _spooled(environ, body, client), 200, headers


def drupals_response(environ: WSGIEnvironment, reply: Reply, client: ClientId) -> Answer:
    headers = [each for each in reply.headers if not each[0].lower().startswith(_NOT_PASSED_ON)]
    headers.append(("Content-Length", str(len(reply.body))))
    body = _spooled(environ, reply.body, client)
    environ[FROM_DRUPAL] = True
    return body, reply.status, headers


def _spooled(environ: WSGIEnvironment, body: bytes, client: ClientId) -> Body:
    """Move a large body into a temporary file, so that a slow reader holds no memory."""
    if len(body) < LARGE_BYTES:
        return body
    with ExitStack() as stack:
        stack.enter_context(_unsent.slot(client, wait=0))
        file = stack.enter_context(tempfile.TemporaryFile())
        file.write(body)
        file.seek(0)
        slices = iter(partial(file.read, SLICE_BYTES), b"")
        return paced_body(environ, slices, stack.pop_all().close)
