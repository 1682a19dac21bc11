"""Runs requests to Drupal in the background, two at a time and fairly between callers."""

import threading
import time
from collections import Counter
from collections.abc import Callable

from app.auth.confirm.verdict import Result, Verdict
from app.errors import Busy
from app.fairness import FairQueue
from app.observability.logs import describe, log

# Takes the verdict, or None if the turn to ask never came, and whether the request has ended.
OnVerdict = Callable[[Verdict | None, bool], None]

VERDICT_SECONDS = 5
# A Drupal that fails at once would otherwise be asked hundreds of times a second.
PAUSE_AFTER_FAILURE_SECONDS = 1

_IN_FLIGHT = 2
_QUEUE_SECONDS = 20
# A poll comes again soon, so few queue. That keeps the line short for callers who wait.
_BACKGROUND_PER_USER, _BACKGROUND = 8, 32
_WAITED_FOR_PER_USER = 128


class Scheduler:
    def __init__(self) -> None:
        # One for each user, so that no one can occupy both.
        self._queue = FairQueue("confirmations", 1, _IN_FLIGHT, _QUEUE_SECONDS)
        self._pending: Counter[int] = Counter()
        # Counts no more than a user's share, so that one user's waiters cannot fill it.
        self._total = 0
        self._lock = threading.Lock()
        # Whether the latest request failed or took too long.
        self.is_failing = False

    @property
    def is_full(self) -> bool:
        return self._total >= _BACKGROUND

    def reserve(self, uid: int, is_waited_for: bool) -> bool:
        """Take a place in the queue, if there is one. `start` must then follow."""
        with self._lock:
            is_within_share = self._pending[uid] < _BACKGROUND_PER_USER
            if is_waited_for:
                has_room = self._pending[uid] < _WAITED_FOR_PER_USER
            else:
                has_room = is_within_share and self._total < _BACKGROUND
            if has_room:
                self._pending[uid] += 1
                self._total += is_within_share
            return has_room

    def start(self, uid: int, ask: Callable[[], Verdict], on_verdict: OnVerdict) -> None:
        """After 5 s of asking, `on_verdict` gets no verdict, but a later answer still counts.

        Otherwise a Drupal that is slow because it has all the polls could never be rid of them.
        """
        threading.Thread(target=self._run, args=(uid, ask, on_verdict), daemon=True).start()

    def _run(self, uid: int, ask: Callable[[], Verdict], on_verdict: OnVerdict) -> None:
        def overdue() -> None:
            self.is_failing = True
            on_verdict(Verdict(Result.NO_VERDICT, f"no answer in {VERDICT_SECONDS} s"), False)

        try:
            with self._queue.turn(uid):
                timer = threading.Timer(VERDICT_SECONDS, overdue)
                timer.start()
                verdict = _without_raising(ask)
                was_overdue = timer.finished.is_set()
                timer.cancel()
                timer.join()
                self.is_failing = was_overdue or verdict.is_failure
                on_verdict(verdict, True)
                if verdict.is_failure:
                    time.sleep(PAUSE_AFTER_FAILURE_SECONDS)
        except Busy:
            on_verdict(None, True)
        finally:
            self._release(uid)

    def _release(self, uid: int) -> None:
        with self._lock:
            self._pending[uid] -= 1
            self._total -= self._pending[uid] < _BACKGROUND_PER_USER
            if not self._pending[uid]:
                del self._pending[uid]


def _without_raising(ask: Callable[[], Verdict]) -> Verdict:
    try:
        return ask()
    except Exception as error:
        log.error("internal_error", **describe(error))
        return Verdict(Result.NO_VERDICT, "internal error")
