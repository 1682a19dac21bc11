"""Looks for changes in all watched sessions together, in at most four statements a tick.

It only wakes listeners whose own cursor or status is behind. They then poll as any caller does.
"""

import random
import time
from collections import deque
from collections.abc import Mapping

import gevent

from app.live.listener import Listener
from app.observability.logs import describe, log
from db.connection.errors import DatabaseError
from db.flowdrop import changes
from db.site import Site

_TICK_SECONDS = 0.1
# Row ids commit out of order, so the last two seconds' worth are read again, up to a bound.
_LOOK_BACK_TICKS = 20
_LOOK_BACK_ROWS = 2000
# Whatever that misses is found by asking for each session's newest number this often.
# Whole seconds, so that sessions share a statement, yet not all the same one.
_SWEEP_SECONDS = (2, 3, 4)


class Watcher:
    def __init__(self, site: Site) -> None:
        self._site = site
        self.listeners: dict[int, set[Listener]] = {}
        self._next_sweep: dict[int, float] = {}
        self._running = False

    def add(self, listener: Listener) -> None:
        self.listeners.setdefault(listener.session_id, set()).add(listener)
        # At once, for a row that came between the listener's first read and now.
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

        watched = list(self.listeners)
        statuses = changes.statuses(store, watched)
        for session_id in watched:
            for listener in self.listeners.get(session_id, ()):
                if session_id not in statuses or statuses[session_id] != listener.status:
                    listener.wake()

        now = time.monotonic()
        due = [session_id for session_id, at in self._next_sweep.items() if at <= now]
        if due:
            self._next_sweep |= {each: int(now) + random.choice(_SWEEP_SECONDS) for each in due}
            self._wake_behind(changes.newest_in(store, due))

    def _wake_behind(self, newest: Mapping[int, int]) -> None:
        for session_id, number in newest.items():
            for listener in self.listeners.get(session_id, ()):
                if listener.cursor is None or listener.cursor < number:
                    listener.wake()
