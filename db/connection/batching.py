"""Lets look-ups that are waiting at the same moment share one statement."""

import threading
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

from db.connection.errors import DatabaseError
from db.connection.semaphore import FairSemaphore

Item = TypeVar("Item")
Result = TypeVar("Result")

MAX_ITEMS = 200
# A batch waits no longer than this for the one before it, so a slow statement delays no other.
_MAX_WAIT_SECONDS = 0.01


class _Batch(Generic[Item, Result]):
    def __init__(self) -> None:
        self.items: list[Item] = []
        self.outcome: Result | Exception = DatabaseError("the look-up was interrupted")
        self.running = threading.Lock()
        self.running.acquire()


class Batcher(Generic[Item, Result]):
    """An item joins a batch only before its statement is sent, so no result predates a request."""

    def __init__(self) -> None:
        self._open: dict[Hashable, _Batch[Item, Result]] = {}
        self._mutex = threading.Lock()
        self._turn = FairSemaphore(1)

    def run(self, key: Hashable, item: Item, load: Callable[[list[Item]], Result]) -> Result:
        """Return `load` of a list that holds `item`. Items with the same key may share a call."""
        with self._mutex:
            batch = self._open.get(key)
            is_first = batch is None or len(batch.items) >= MAX_ITEMS
            if batch is None or is_first:
                batch = self._open[key] = _Batch()
            batch.items.append(item)
        if is_first:
            self._lead(key, batch, load)
        else:
            with batch.running:
                pass
        if isinstance(batch.outcome, Exception):
            raise batch.outcome
        return batch.outcome

    def _lead(
        self, key: Hashable, batch: _Batch[Item, Result], load: Callable[[list[Item]], Result]
    ) -> None:
        has_turn = False
        try:
            try:
                has_turn = self._turn.acquire(_MAX_WAIT_SECONDS)
            finally:
                with self._mutex:
                    if self._open.get(key) is batch:
                        del self._open[key]
            batch.outcome = load(batch.items)
        except Exception as error:
            batch.outcome = error
        finally:
            batch.running.release()
            if has_turn:
                self._turn.release()
