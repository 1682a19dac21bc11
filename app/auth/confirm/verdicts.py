"""Reads Drupal's verdict from its answer to a poll, and remembers it by login and session."""

import json
import math
import re
import threading
import time
from typing import Any, Literal, NamedTuple

from cachetools import LRUCache

from app.auth.confirm.client import MAX_BODY_BYTES, Reply
from app.auth.confirm.request import PROXY_HEADER

VALID_SECONDS = 300
# While Drupal fails, so that an overloaded Drupal does not get all its polls back.
VALID_WITHOUT_VERDICT_SECONDS = 3600
# How long before Drupal is asked again after a refusal or a failure.
PAUSE_SECONDS = 30
MAX_REMEMBERED = 50_000

# Parsing more values than this would hold up the worker's other requests.
_MAX_VALUES = 500_000
_ENVELOPE_START = re.compile(rb'\s*\{\s*"success"\s*:\s*true\s*,\s*"data"\s*:\s*\[')

Page = dict[str, Any]
# The digest of a login, and a session's UUID.
Key = tuple[bytes, str]


class Verdict(NamedTuple):
    """What Drupal said about one login and session. Times are those of `time.monotonic`."""

    # "failed" includes too slow. A "misrouted" request did not reach Drupal as the caller's own.
    kind: Literal["confirmed", "refused", "failed", "misrouted"]
    cause: str = ""
    # The status of Drupal's answer, and the `WWW-Authenticate` header of a 401.
    status: int = 0
    challenge: str = ""
    # Whether Drupal's answer could be compared with ours.
    is_compared: bool = False
    asked_at: float = -math.inf
    confirmed_at: float = -math.inf

    @property
    def ends_at(self) -> float:
        if self.kind == "confirmed":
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
        return self.kind == "confirmed" or time.monotonic() >= self.asked_at + pause


_NEVER_ASKED = Verdict("failed")


class Verdicts:
    """The latest verdict on each login and session."""

    def __init__(self) -> None:
        self._verdicts = LRUCache[Key, Verdict](MAX_REMEMBERED)
        self._latest_sessions = LRUCache[bytes, str](MAX_REMEMBERED)
        self._lock = threading.Lock()

    def get(self, key: Key) -> Verdict:
        with self._lock:
            return self._verdicts.get(key, _NEVER_ASKED)

    def latest_session(self, login: bytes) -> str | None:
        """Return the session that Drupal last confirmed for this login."""
        with self._lock:
            return self._latest_sessions.get(login)

    def record(self, key: Key, verdict: Verdict, is_compared: bool) -> None:
        """Remember a verdict. Only after a failure does an earlier confirmation still count."""
        now, earlier = time.monotonic(), self.get(key)
        verdict = verdict._replace(asked_at=now)
        if verdict.kind == "confirmed":
            verdict = verdict._replace(confirmed_at=now, is_compared=is_compared)
        elif verdict.kind == "failed":
            verdict = verdict._replace(
                confirmed_at=earlier.confirmed_at, is_compared=earlier.is_compared
            )
        with self._lock:
            self._verdicts[key] = verdict
            if verdict.kind == "confirmed":
                self._latest_sessions[key[0]] = key[1]


def read_verdict(reply: Reply) -> tuple[Verdict, Page | None]:
    """Return the verdict, and Drupal's page if there is one that can be compared."""
    status, cause = reply.status, f"status {reply.status}"
    if reply.failure:
        return Verdict("failed", reply.failure), None
    if reply.from_sidecar:
        return Verdict("misrouted", "a sidecar answered"), None
    if reply.header(PROXY_HEADER):
        return Verdict("misrouted", "the proxy cannot carry the caller's address"), None
    if status in (408, 429) or status >= 500:
        return Verdict("failed", cause, status), None
    if status != 200:
        challenge = reply.header("WWW-Authenticate") if status == 401 else ""
        return Verdict("refused", cause, status, challenge), None
    if page := parse_page(reply.body):
        return Verdict("confirmed"), page
    has_ended = reply.is_complete or len(reply.body) > MAX_BODY_BYTES
    if has_ended and _is_too_large(reply.body) and _ENVELOPE_START.match(reply.body):
        return Verdict("confirmed"), None
    return Verdict("refused", "status 200 without the poll's envelope", status), None


def parse_page(body: bytes) -> Page | None:
    """Return a poll's envelope, or None if this is none, or is too large to parse."""
    try:
        page: Page = {} if _is_too_large(body) else json.loads(body)
    except (ValueError, RecursionError):
        return None
    match page:
        case {"success": True, "data": list()}:
            return page
    return None


def _is_too_large(body: bytes) -> bool:
    return len(body) > MAX_BODY_BYTES or body.count(b",") + body.count(b"[") > _MAX_VALUES
