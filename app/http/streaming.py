"""Streamed responses, which drop a reader that has stopped reading."""

import socket
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, suppress
from itertools import chain
from wsgiref.types import WSGIEnvironment

from flask import Response, request
from werkzeug.wsgi import ClosingIterator

from app.http.error_handlers import to_problem
from app.observability.logs import REQUEST_ID, log

# A reader that takes longer than this over one slice is dropped.
STALL_SECONDS = 30
# A proxy's own buffers can hide a slow reader's progress for minutes.
PROXIED_DOWNLOAD_STALL_SECONDS = 300
SLICE_BYTES = 64 * 1024


def paced_body(
    environ: WSGIEnvironment,
    chunks: Iterable[bytes],
    release: Callable[[], object],
    stall_seconds: float | None = None,
) -> Iterator[bytes]:
    """Return a WSGI body. `release` runs however the response ends, also if it never starts."""
    if connection := environ.get("gunicorn.socket"):
        connection.settimeout(stall_seconds or STALL_SECONDS)
        # Otherwise the kernel queues megabytes, and reports progress only after a third of them.
        with suppress(OSError, AttributeError):  # Not a TCP socket, or not Linux or macOS.
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, SLICE_BYTES)
    return ClosingIterator(_sliced(chunks), release)  # type: ignore[arg-type]


def streamed(
    chunks: Iterable[bytes],
    content_type: str,
    release: Callable[[], object],
    stall_seconds: float | None = None,
) -> Response:
    headers = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
    body = paced_body(request.environ, chunks, release, stall_seconds)
    return Response(body, headers=headers, content_type=content_type)


def download(chunks: Generator[bytes, None, None], content_type: str, stack: ExitStack) -> Response:
    """Stream a long result. The response takes over `stack`, and closes it at its end.

    The first chunk is made now, so that an early failure still gets its own status.
    """
    stack.callback(chunks.close)
    first = next(chunks, b"")
    body = _logged(chain([first], chunks), request.environ[REQUEST_ID])
    is_proxied = "X-Forwarded-For" in request.headers
    stall_seconds = PROXIED_DOWNLOAD_STALL_SECONDS if is_proxied else None
    return streamed(body, content_type, stack.pop_all().close, stall_seconds)


def _logged(chunks: Iterable[bytes], request_id: str) -> Iterator[bytes]:
    """The request's own log line has said 200 by the time that a download breaks off."""
    try:
        yield from chunks
    except GeneratorExit:
        log.warning("response_aborted", request_id=request_id, cause="CLIENT_GONE")
        raise
    except Exception as error:
        cause = to_problem(error, request_id).code
        log.error("response_aborted", request_id=request_id, cause=cause)
        raise


def _sliced(chunks: Iterable[bytes]) -> Iterator[bytes]:
    for chunk in chunks:
        for start in range(0, len(chunk), SLICE_BYTES):
            yield chunk[start : start + SLICE_BYTES]
        del chunk  # The next chunk may be far off.
