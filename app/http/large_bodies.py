"""Sends a large body from a temporary file, so that a slow reader holds no memory."""

import tempfile
from collections.abc import Hashable, Iterator
from contextlib import ExitStack
from functools import partial
from wsgiref.types import WSGIEnvironment

from app.fairness import FairQueue
from app.http.streaming import SLICE_BYTES, paced_body

LARGE_BYTES = 256 * 1024
MAX_UNSENT_PER_CLIENT = 32
MAX_UNSENT = 256

_unsent = FairQueue("large responses", MAX_UNSENT_PER_CLIENT, MAX_UNSENT)


def spooled(environ: WSGIEnvironment, body: bytes, client: Hashable) -> Iterator[bytes]:
    with ExitStack() as stack:
        stack.enter_context(_unsent.slot(client, wait=0))
        file = stack.enter_context(tempfile.TemporaryFile())
        file.write(body)
        file.seek(0)
        return paced_body(
            environ, iter(partial(file.read, SLICE_BYTES), b""), stack.pop_all().close
        )
