"""Keeps one caller's heavy work from holding up the others on a worker."""

import gc
import time
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TypeVar

from app.errors import Busy, ClientGone
from db.connection.semaphore import FairSemaphore

T = TypeVar("T")
R = TypeVar("R")

_SLICE_ITEMS = 100
_SLICE_BYTES = 256 * 1024
_MAX_PAUSE_SECONDS = 0.02
_CHECK_CLIENT_SECONDS = 0.25

_heavy_work = FairSemaphore(1)


class FairQueue:
    """Admits `total` requests at once, in order, and at most `per_client` of any one client's.

    A client's further requests wait in a line of their own, so they never delay another client.
    """

    def __init__(
        self, what: str, per_client: int, total: int, wait: float, max_waiting: int = 50_000
    ) -> None:
        self._busy_text = f"Too many {what} are under way. Try again shortly."
        self._per_client = per_client
        self._wait = wait
        self._max_requests = per_client + max_waiting
        self._total = FairSemaphore(total)
        self._lines: dict[Hashable, FairSemaphore] = {}
        self._requests: Counter[Hashable] = Counter()

    @contextmanager
    def turn(self, client: Hashable, is_gone: Callable[[], bool] | None = None) -> Iterator[bool]:
        """Wait for the client's turn, and yield whether there was a wait.

        Raises Busy if the wait or the line is too long, and ClientGone if `is_gone` turns true.
        """
        if self._requests[client] >= self._max_requests:
            raise Busy(self._busy_text)
        self._requests[client] += 1
        line = self._lines.setdefault(client, FairSemaphore(self._per_client))
        with ExitStack() as held:
            held.callback(self._leave, client)
            waited = False
            for semaphore in (line, self._total):
                if not semaphore.try_acquire():
                    waited = True
                    self._wait_for(semaphore, is_gone)
                held.callback(semaphore.release)
            yield waited

    def _wait_for(self, semaphore: FairSemaphore, is_gone: Callable[[], bool] | None) -> None:
        if is_gone is None:
            acquired = semaphore.acquire(self._wait)
        else:
            deadline = time.monotonic() + self._wait
            acquired = semaphore.acquire(
                _CHECK_CLIENT_SECONDS, lambda: time.monotonic() < deadline and not is_gone()
            )
            if is_gone():
                if acquired:
                    semaphore.release()
                raise ClientGone
        if not acquired:
            raise Busy(self._busy_text)

    def _leave(self, client: Hashable) -> None:
        self._requests[client] -= 1
        if not self._requests[client]:
            del self._requests[client], self._lines[client]


@contextmanager
def heavy_work() -> Iterator[None]:
    """Run a stretch of computation, one at a time, and then let waiting requests finish.

    The block must not wait for anything. A poll needs several turns of the event loop, so merely
    yielding would make it wait for several such stretches.
    """
    with _heavy_work:
        started = time.perf_counter()
        gc.disable()  # It would walk a large JSON value over and over while that is being built.
        try:
            yield
        finally:
            gc.enable()
        time.sleep(min((time.perf_counter() - started) / 6, _MAX_PAUSE_SECONDS))


def paced_map(
    convert: Callable[[T], R], items: Iterable[T], size_of: Callable[[T], int]
) -> Iterator[R]:
    """As `map`, but in short stretches of heavy work."""
    for stretch in _slices(items, size_of):
        with heavy_work():
            converted = list(map(convert, stretch))
        yield from converted


def _slices(items: Iterable[T], size_of: Callable[[T], int]) -> Iterator[list[T]]:
    stretch: list[T] = []
    size = 0
    for item in items:
        stretch.append(item)
        size += size_of(item)
        if len(stretch) == _SLICE_ITEMS or size >= _SLICE_BYTES:
            yield stretch
            stretch, size = [], 0
    if stretch:
        yield stretch
