"""What a worker remembers of Drupal's verdicts on one credential and session."""

import math
import random
import threading
from dataclasses import dataclass
from enum import IntEnum

from app.auth.confirm.verdict import Result

VALID_SECONDS = 300
# So that an overloaded Drupal does not get all its polls back.
VALID_WITHOUT_VERDICT_SECONDS = 3600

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
    confirmed_at: float = -math.inf
    # When to ask again in the background, and when for a caller who waits.
    renew_at: float = -math.inf
    retry_at: float = -math.inf
    pause: float = 0
    # Exists while Drupal is being asked, and is set once its callers need wait no longer.
    answered: threading.Event | None = None

    def stands(self, now: float) -> bool:
        is_unanswered = self.result is Result.NO_VERDICT
        limit = VALID_WITHOUT_VERDICT_SECONDS if is_unanswered else VALID_SECONDS
        return now - self.confirmed_at < limit

    def record(self, result: Result, now: float) -> None:
        if result in _PAUSES:
            first, longest = _PAUSES[result]
            self.pause = min(2 * self.pause, longest) if result is self.result else 0
            self.pause = max(self.pause, first)
            self.retry_at, self.renew_at = now + first, now + self.pause
        else:
            self.confirmed_at = now
            self.retry_at = self.renew_at = now + random.uniform(*_RENEW_AFTER_SECONDS)
        if result is Result.REFUSED:
            self.confirmed_at = -math.inf
        self.result = result
