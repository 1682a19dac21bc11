"""Counts every verdict, and logs each kind of trouble once an hour."""

import math
import time
from collections.abc import Collection

from app.auth.confirm.verdict import Result, Verdict
from app.observability.logs import log
from app.observability.metrics import CONFIRMATIONS

_QUIET_SECONDS = 3600
_MAX_KINDS = 200
_EVENTS = {Result.REFUSED: "refused_by_drupal", Result.NO_VERDICT: "no_verdict"}


class Reporter:
    def __init__(self) -> None:
        # Made now, since an alert cannot see the first rise of a series that starts at 1.
        self._counters = {result: CONFIRMATIONS.labels(result.value) for result in Result}
        self._logged: dict[Result, set[str]] = {}
        self._forget_at = -math.inf

    def report(self, verdict: Verdict, uid: int, session_uuid: str) -> None:
        self._counters[verdict.result].inc()
        if self._is_new(verdict.result, verdict.keys):
            log.warning("mismatch", keys=sorted(verdict.keys), uid=uid, session=session_uuid)
        elif verdict.result in _EVENTS and self._is_new(verdict.result, [verdict.cause]):
            log.warning(_EVENTS[verdict.result], cause=verdict.cause, uid=uid, session=session_uuid)

    def _is_new(self, result: Result, kinds: Collection[str]) -> bool:
        if (now := time.monotonic()) >= self._forget_at:
            self._logged, self._forget_at = {}, now + _QUIET_SECONDS
        logged = self._logged.setdefault(result, set())
        if logged.issuperset(kinds) or len(logged) >= _MAX_KINDS:
            return False
        logged.update(kinds)
        return True
