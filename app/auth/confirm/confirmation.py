"""What a worker remembers of Drupal's verdicts on one credential and session."""

import math
import random
import threading
from dataclasses import dataclass
from enum import IntEnum

from app.auth.confirm.verdict import Result, Verdict

VALID_SECONDS = 300
# So that an overloaded Drupal does not get all its polls back.
VALID_WITHOUT_VERDICT_SECONDS = 3600
# Each sign of Drupal's trouble extends a confirmation by this much, so that it ends soon after.
EXTENSION_SECONDS = 120

_RENEW_AFTER_SECONDS = (255, 290)
# The first and the longest pause before asking again. It doubles while the result repeats.
_PAUSES = {Result.REFUSED: (30, 300), Result.NO_VERDICT: (3, 60)}


class Mismatch(IntEnum):
    """What differs between Drupal's answer and ours."""

    NONE = 0
    ROWS = 1
    ENVELOPE = 2


@dataclass(slots=True)
class Confirmation:
    """Times are those of `time.monotonic`."""

    result: Result | None = None
    mismatch: Mismatch = Mismatch.NONE
    # Of Drupal's latest answer, or 0 if there was none.
    status: int = 0
    confirmed_at: float = -math.inf
    ends_at: float = -math.inf
    # When to ask again in the background, and when for a caller who waits.
    renew_at: float = -math.inf
    retry_at: float = -math.inf
    pause: float = 0
    # Exists while Drupal is being asked, and is set once its callers need wait no longer.
    answered: threading.Event | None = None

    def stands(self, now: float) -> bool:
        return now < self.ends_at

    def extend(self, now: float) -> None:
        limit = self.confirmed_at + VALID_WITHOUT_VERDICT_SECONDS
        self.ends_at = max(self.ends_at, min(now + EXTENSION_SECONDS, limit))

    def record(self, verdict: Verdict, now: float) -> None:
        result = verdict.result
        if result in _PAUSES:
            first, longest = _PAUSES[result]
            self.pause = min(2 * self.pause, longest) if result is self.result else 0
            self.pause = max(self.pause, first)
            self.retry_at, self.renew_at = now + first, now + self.pause
        else:
            self.confirmed_at, self.ends_at = now, now + VALID_SECONDS
            self.retry_at = self.renew_at = now + random.uniform(*_RENEW_AFTER_SECONDS)
        if result is Result.REFUSED:
            self.confirmed_at = self.ends_at = -math.inf
        elif result is Result.NO_VERDICT:
            self.extend(now)
        self.result, self.status = result, verdict.status
