"""Keeps one caller's heavy work from holding up the others on a worker."""

import gc
import math
import threading
import time
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TypeVar
from weakref import WeakValueDictionary

from app.errors import ApiError, Busy, ClientGone
from db.connection.semaphore import FairSemaphore

T = TypeVar("T")
R = TypeVar("R")

_CHUNK_ITEMS = 100
_CHUNK_BYTES = 256 * 1024
_MAX_PAUSE_SECONDS = 0.02
# Long enough for waiters whose clients have gone to notice that, and to leave.
_CLEAR_QUEUE_SECONDS = 0.5

_heavy_work = FairSemaphore(1)


class FairQueue:
    """Admits `total` requests at once, in order, and at most `per_client` of any one client's.

    A client's further requests wait behind its own, so they never delay another client.
    `max_waiting` bounds those. `max_requests` bounds all requests, admitted or waiting.
    """

    def __init__(
        self,
        what: str,
        per_client: int,
        total: int,
        max_waiting: int = 50_000,
        max_requests: float = math.inf,
        error: type[ApiError] = Busy,
    ) -> None:
        self._error, self._error_text = error, f"Too many {what} are under way. Try again shortly."
        self._per_client = per_client
        self._max_per_client = per_client + max_waiting
        self._room = max_requests
        self._total = FairSemaphore(total)
        # A semaphore lasts as long as some request refers to it.
        self._by_client = WeakValueDictionary[Hashable, FairSemaphore]()
        self._by_subject = WeakValueDictionary[Hashable, FairSemaphore]()
        self._requests: Counter[Hashable] = Counter()
        self._lock = threading.Lock()

    @property
    def is_empty(self) -> bool:
        """Whether no request holds a slot, or waits for one."""
        return not self._requests

    @contextmanager
    def slot(
        self,
        client: Hashable,
        wait: float,
        is_gone: Callable[[], bool] | None = None,
        subject: Hashable = None,
    ) -> Iterator[None]:
        """Hold a slot.

        Requests with the same `subject` go one at a time. While they wait, they take none of the
        `total`, and only one of each client's slots.
        Raises after `wait` seconds or if too many wait, and ClientGone if `is_gone` turns true.
        """
        if is_gone and self._requests[client] >= self._max_per_client:
            time.sleep(_CLEAR_QUEUE_SECONDS)
        semaphores = self._join(client, subject)
        ends_at, waited = time.monotonic() + wait, False
        with ExitStack() as stack:
            stack.callback(self._leave, client)
            for semaphore in semaphores:
                if not semaphore.acquire(0):
                    waited = True
                    self._wait_for(semaphore, max(0, ends_at - time.monotonic()), is_gone)
                stack.callback(semaphore.release)
            if waited and is_gone and is_gone():
                raise ClientGone
            yield

    def _wait_for(
        self, semaphore: FairSemaphore, seconds: float, is_gone: Callable[[], bool] | None
    ) -> None:
        if not semaphore.acquire(seconds, is_gone):
            raise ClientGone if is_gone and is_gone() else self._error(self._error_text)

    def _join(self, client: Hashable, subject: Hashable) -> list[FairSemaphore]:
        """Count a request, and return the semaphores that it must acquire, in order."""
        with self._lock:
            if not self._room or self._requests[client] >= self._max_per_client:
                raise self._error(self._error_text)
            self._room -= 1
            self._requests[client] += 1
            own = self._by_client.setdefault(client, FairSemaphore(self._per_client))
            if subject is None:
                return [own, self._total]
            # One request of each client waits for the subject, so a backlog delays no one else.
            own_on_subject = self._by_subject.setdefault((client, subject), FairSemaphore(1))
            on_subject = self._by_subject.setdefault((subject,), FairSemaphore(1))
            return [own_on_subject, own, on_subject, self._total]

    def _leave(self, client: Hashable) -> None:
        with self._lock:
            self._room += 1
            self._requests[client] -= 1
            if not self._requests[client]:
                del self._requests[client]


@contextmanager
def heavy_work() -> Iterator[None]:
    """Run a computation, one at a time, and then let waiting requests finish.

    The block must not wait for anything. A poll needs several rounds of the event loop, so merely
    yielding would make it wait for several such computations.
    """
    with _heavy_work:
        started = time.perf_counter()
        gc.disable()  # The collector would rescan a large JSON value while it is being built.
        try:
            yield
        finally:
            gc.enable()
        time.sleep(min((time.perf_counter() - started) / 6, _MAX_PAUSE_SECONDS))


def paced_map(
    convert: Callable[[T], R], items: Iterable[T], size_of: Callable[[T], int]
) -> Iterator[R]:
    """As `map`, but as heavy work, a short chunk at a time."""
    for chunk in _chunks(items, size_of):
        with heavy_work():
            converted = list(map(convert, chunk))
        yield from converted


def _chunks(items: Iterable[T], size_of: Callable[[T], int]) -> Iterator[list[T]]:
    """Group items. `constrained_batches` would read one ahead, and a row can hold megabytes."""
    chunk: list[T] = []
    size = 0
    for item in items:
        chunk.append(item)
        size += size_of(item)
        if len(chunk) == _CHUNK_ITEMS or size >= _CHUNK_BYTES:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk
