"""Lets look-ups that arrive at about the same moment share one statement."""

import threading
import time
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

from db.connection import deadline
from db.connection.errors import DatabaseError
from db.connection.semaphore import FairSemaphore

Item = TypeVar("Item")
Result = TypeVar("Result")

MAX_ITEMS = 200
# How long an item that is not urgent waits for others to join its batch.
GATHER_SECONDS = 0.019
# A batch waits no longer than this for the one before it, so a slow statement delays no other.
_MAX_WAIT_SECONDS = 0.01


class _Batch(Generic[Item, Result]):
    def __init__(self) -> None:
        self.items: list[Item] = []
        self.outcome: Result | Exception = DatabaseError("the look-up was interrupted")
        self.ran_out_of_time = False
        self.gathering, self.running = threading.Lock(), threading.Lock()
        self.gathering.acquire()
        self.running.acquire()


class Batcher(Generic[Item, Result]):
    """An item joins a batch only before its statement is sent, so no result predates a request."""

    def __init__(self) -> None:
        self._open: dict[Hashable, _Batch[Item, Result]] = {}
        self._mutex = threading.Lock()
        self._slot = FairSemaphore(1)

    def run(
        self,
        key: Hashable,
        item: Item,
        load: Callable[[list[Item]], Result],
        can_wait: bool = False,
    ) -> Result:
        """Return `load` of a list that holds `item`. Items with the same key may share a call.

        An item that cannot wait goes at once, and takes the waiting ones along.
        """
        with self._mutex:
            batch = self._open.get(key)
            is_first = batch is None or len(batch.items) >= MAX_ITEMS
            if batch is None or is_first:
                batch = self._open[key] = _Batch()
            batch.items.append(item)
            if not (is_first or can_wait) and batch.gathering.locked():
                batch.gathering.release()
        if is_first:
            self._lead(key, batch, load, can_wait)
        else:
            with batch.running:
                pass
            # The batch had its first item's deadline. This item may have time left.
            if batch.ran_out_of_time:
                return self.run(key, item, load)
        if isinstance(batch.outcome, Exception):
            raise batch.outcome
        return batch.outcome

    def _lead(
        self,
        key: Hashable,
        batch: _Batch[Item, Result],
        load: Callable[[list[Item]], Result],
        can_wait: bool,
    ) -> None:
        has_slot = False
        try:
            try:
                if can_wait:
                    batch.gathering.acquire(timeout=GATHER_SECONDS)
                else:
                    time.sleep(0)  # Requests that have already arrived join the batch.
                has_slot = self._slot.acquire(_MAX_WAIT_SECONDS)
            finally:
                with self._mutex:
                    if self._open.get(key) is batch:
                        del self._open[key]
            batch.outcome = load(batch.items)
        except Exception as error:
            batch.outcome, batch.ran_out_of_time = error, deadline.has_passed()
        finally:
            batch.running.release()
            if has_slot:
                self._slot.release()
