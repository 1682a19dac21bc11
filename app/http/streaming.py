"""Streamed responses."""

from collections.abc import Callable, Iterable, Iterator

from flask import Response, request

# A reader that takes longer than this over one slice has fallen behind, and is dropped.
STALL_SECONDS = 30
_SLICE_BYTES = 64 * 1024


def streamed(chunks: Iterable[bytes], content_type: str, release: Callable[[], object]) -> Response:
    """`release` runs however the response ends, also if it never starts."""
    if connection := request.environ.get("gunicorn.socket"):
        connection.settimeout(STALL_SECONDS)
    headers = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
    response = Response(_sliced(chunks), headers=headers, content_type=content_type)
    response.call_on_close(release)
    return response


def _sliced(chunks: Iterable[bytes]) -> Iterator[bytes]:
    for chunk in chunks:
        for start in range(0, len(chunk), _SLICE_BYTES):
            yield chunk[start : start + _SLICE_BYTES]
        del chunk  # The next one may be a long time coming.
