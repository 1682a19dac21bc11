"""Remembers Drupal's verdicts, by login and session."""

import math
import threading
import time
from typing import NamedTuple

from cachetools import LRUCache

from app.auth.confirm.verdict import Result, Verdict

VALID_SECONDS = 300
# While Drupal fails, so that an overloaded Drupal does not get all its polls back.
VALID_WITHOUT_VERDICT_SECONDS = 3600
# How long before Drupal is asked again after a refusal or a failure.
PAUSE_SECONDS = 30
MAX_REMEMBERED = 50_000

# The digest of a login, and a session's UUID.
Key = tuple[bytes, str]


class Confirmation(NamedTuple):
    """Drupal's latest verdict on one login and session. Times are those of `time.monotonic`."""

    verdict: Verdict = Verdict(Result.NO_VERDICT)
    asked_at: float = -math.inf
    confirmed_at: float = -math.inf
    # Whether Drupal's answer could be compared with ours.
    is_compared: bool = False

    @property
    def ends_at(self) -> float:
        if self.verdict.result is Result.CONFIRMED:
            return self.confirmed_at + VALID_SECONDS
        extended = min(
            self.asked_at + PAUSE_SECONDS, self.confirmed_at + VALID_WITHOUT_VERDICT_SECONDS
        )
        return max(self.confirmed_at + VALID_SECONDS, extended)

    def is_valid(self) -> bool:
        return time.monotonic() < self.ends_at

    def is_due(self, pause: float) -> bool:
        """Return whether to ask Drupal again."""
        if self.is_valid():
            return False
        return self.verdict.result is Result.CONFIRMED or time.monotonic() >= self.asked_at + pause


class Verdicts:
    def __init__(self) -> None:
        self._confirmations = LRUCache[Key, Confirmation](MAX_REMEMBERED)
        self._latest_sessions = LRUCache[bytes, str](MAX_REMEMBERED)
        self._lock = threading.Lock()

    def get(self, key: Key) -> Confirmation:
        with self._lock:
            return self._confirmations.get(key) or Confirmation()

    def latest_session(self, login: bytes) -> str | None:
        """Return the session that Drupal last confirmed for this login."""
        with self._lock:
            return self._latest_sessions.get(login)

    def record(self, key: Key, verdict: Verdict, is_compared: bool = False) -> Confirmation:
        now = time.monotonic()
        confirmation = Confirmation(verdict, now)
        if verdict.result is Result.NO_VERDICT:
            confirmation = self.get(key)._replace(verdict=verdict, asked_at=now)
        with self._lock:
            if verdict.result is Result.CONFIRMED:
                confirmation = Confirmation(verdict, now, now, is_compared)
                self._latest_sessions[key[0]] = key[1]
            self._confirmations[key] = confirmation
        return confirmation
