"""Looks for changes in all watched sessions together, in at most four statements a tick.

It only wakes listeners whose own cursor or status is behind. They then poll as any caller does.
"""

import math
import random
import time
from collections import deque
from collections.abc import Mapping

import gevent

from app.live.listener import Listener
from app.observability.logs import describe, log
from db.connection.errors import DatabaseError
from db.flowdrop import changes
from db.layout.store import Store
from db.site import Site

_TICK_SECONDS = 0.1
# Row ids commit out of order, so the last two seconds' worth are read again, up to a bound.
_LOOK_BACK_TICKS = 20
_LOOK_BACK_ROWS = 2000
# How often each session's newest number is read, to find rows that the re-reading missed.
# Whole seconds put sessions into a few groups, each of which shares a statement.
_SWEEP_SECONDS = (2, 3, 4)
# Without the index, a sweep reads each session's rows. The rest wait for the next tick.
_SWEPT_WITHOUT_INDEX = 200
# Waking a listener costs little, but thousands in a row would stall the event loop.
_WAKES_AT_ONCE = 200


class Watcher:
    def __init__(self, site: Site) -> None:
        self._statuses: dict[int, str | None] = {}
        self._woken = 0
        self._site = site
        self.listeners: dict[int, set[Listener]] = {}
        self._next_sweep: dict[int, float] = {}
        self._running = False

    def add(self, listener: Listener) -> None:
        self.listeners.setdefault(listener.session_id, set()).add(listener)
        # Check at once, since a row may have come after the listener's first read.
        self._next_sweep.setdefault(listener.session_id, 0)
        if not self._running:
            self._running = True
            gevent.spawn(self._run)

    def remove(self, listener: Listener) -> None:
        self.listeners[listener.session_id].remove(listener)
        if not self.listeners[listener.session_id]:
            del self.listeners[listener.session_id], self._next_sweep[listener.session_id]

    def _run(self) -> None:
        last_ids: deque[int] = deque(maxlen=_LOOK_BACK_TICKS)
        while self.listeners:
            pause = _TICK_SECONDS
            try:
                self._tick(last_ids)
            except Exception as error:  # Listeners stay, and catch up once it works again.
                details = (
                    {"reason": str(error)} if isinstance(error, DatabaseError) else describe(error)
                )
                log.warning("watcher_failed", **details)
                pause = 1.0
            gevent.sleep(pause)
        self._running = False

    def _tick(self, last_ids: deque[int]) -> None:
        store = self._site.current().store
        last_ids.append(changes.last_row_id(store))
        if last_ids[-1] > last_ids[0]:
            start = max(last_ids[0], last_ids[-1] - _LOOK_BACK_ROWS)
            self._wake_behind(changes.newest_above(store, start))

        now = time.monotonic()
        due = [session_id for session_id, at in self._next_sweep.items() if at <= now]
        watched = list(self.listeners)
        before, self._statuses = self._statuses, changes.statuses(store, watched)
        changed = {session_id for session_id, _ in before.items() ^ self._statuses.items()}
        for session_id in changed.union(due):
            is_gone = session_id not in self._statuses
            for listener in self._listeners_of(session_id):
                if is_gone or self._statuses[session_id] != listener.status:
                    self._wake(listener)
        if due:
            self._sweep(store, due, now)

    def _sweep(self, store: Store, due: list[int], now: float) -> None:
        due = [session_id for session_id in due if session_id in self.listeners]
        if not store.layout.sequence_index:
            due = sorted(due, key=self._next_sweep.__getitem__)[:_SWEPT_WITHOUT_INDEX]
        self._next_sweep |= {each: int(now) + random.choice(_SWEEP_SECONDS) for each in due}
        newest = changes.newest_in(store, due)
        # Without the index, a long session gets no result. Its listeners then read it themselves.
        self._wake_behind({each: newest.get(each, math.inf) for each in due})

    def _wake_behind(self, newest: Mapping[int, float | None]) -> None:
        for session_id, number in newest.items():
            for listener in self._listeners_of(session_id):
                if number is not None and (listener.cursor is None or listener.cursor < number):
                    self._wake(listener)

    def _listeners_of(self, session_id: int) -> tuple[Listener, ...]:
        """Return a copy, since listeners come and go whenever the watcher gives way."""
        return tuple(self.listeners.get(session_id, ()))

    def _wake(self, listener: Listener) -> None:
        listener.wake()
        self._woken += 1
        if self._woken % _WAKES_AT_ONCE == 0:
            gevent.sleep(0.001)
