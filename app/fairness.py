"""Keeps one caller's heavy work from holding up the others on a worker."""

import gc
import math
import threading
import time
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TypeVar

from app.errors import Busy, ClientGone
from db.connection import deadline
from db.connection.semaphore import FairSemaphore

T = TypeVar("T")
R = TypeVar("R")

_SLICE_ITEMS = 100
_SLICE_BYTES = 256 * 1024
_MAX_PAUSE_SECONDS = 0.02
_CHECK_CLIENT_SECONDS = 0.25

_heavy_work = FairSemaphore(1)


class _Line(FairSemaphore):
    def __init__(self, permits: int) -> None:
        super().__init__(permits)
        self.served_at = -math.inf
        # The deadlines of the requests whose turn it is.
        self.holders: list[deadline.Deadline | None] = []

    def moved_at(self) -> float:
        """Return when a request last finished its turn, or showed that it is getting on."""
        return max([self.served_at, *(each.restarted_at for each in self.holders if each)])


class FairQueue:
    """Admits `total` requests at once, in order, and at most `per_client` of any one client's.

    A client's further requests wait in a line of their own, so they never delay another client.
    While a line moves, the time in it does not count against a request's deadline.
    """

    def __init__(
        self, what: str, per_client: int, total: int, wait: float, max_waiting: int = 50_000
    ) -> None:
        self._busy_text = f"Too many {what} are under way. Try again shortly."
        self._per_client = per_client
        self._wait = wait
        self._max_requests = per_client + max_waiting
        self._total = _Line(total)
        self._lines: dict[Hashable, _Line] = {}
        self._requests: Counter[Hashable] = Counter()
        self._lock = threading.Lock()

    @contextmanager
    def turn(
        self, client: Hashable, is_gone: Callable[[], bool] | None = None, can_wait: bool = True
    ) -> Iterator[bool]:
        """Wait for the client's turn, and yield whether there was a wait.

        Raises Busy if the wait or the line is too long, and ClientGone if `is_gone` turns true.
        """
        if is_gone and self._requests[client] >= self._max_requests:
            time.sleep(2 * _CHECK_CLIENT_SECONDS)  # Those whose clients have gone leave meanwhile.
        with self._lock:
            if self._requests[client] >= self._max_requests:
                raise Busy(self._busy_text)
            self._requests[client] += 1
            lines = self._lines.setdefault(client, _Line(self._per_client)), self._total
        ends_at = time.monotonic() + self._wait
        with ExitStack() as held:
            held.callback(self._leave, client)
            waited = False
            for line in lines:
                if not line.try_acquire():
                    if not can_wait:
                        raise Busy(self._busy_text)
                    waited = True
                    self._wait_for(line, ends_at, is_gone)
                held.callback(line.release)
                line.holders.append(own := deadline.current())
                held.callback(line.holders.remove, own)
            yield waited
            for line in lines:
                line.served_at = time.monotonic()

    def _wait_for(self, line: _Line, ends_at: float, is_gone: Callable[[], bool] | None) -> None:
        def more_time() -> float:
            deadline.restart(line.moved_at())
            if deadline.has_passed() or (is_gone and is_gone()):
                return 0
            seconds = deadline.time_left(max(0, ends_at - time.monotonic()))
            return min(seconds, _CHECK_CLIENT_SECONDS) if is_gone else seconds

        with ExitStack() as on_failure:
            if acquired := line.acquire(more_time(), more_time):
                on_failure.callback(line.release)
            if is_gone and is_gone():
                raise ClientGone
            deadline.restart(line.moved_at())
            deadline.check()
            if not acquired:
                raise Busy(self._busy_text)
            on_failure.pop_all()

    def _leave(self, client: Hashable) -> None:
        with self._lock:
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
