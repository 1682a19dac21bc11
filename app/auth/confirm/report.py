"""Counts every confirmation, and logs each kind of trouble once an hour."""

import threading
from collections.abc import Collection

from cachetools import TTLCache

from app.observability.logs import log
from app.observability.metrics import CONFIRMATIONS

RESULTS = ("agreed", "not_compared", "mismatch", "refused", "no_verdict")

_EVENTS = {"mismatch": "mismatch", "refused": "refused_by_drupal", "no_verdict": "no_verdict"}
_QUIET_SECONDS = 3600
_MAX_CAUSES = 1000


class Reporter:
    def __init__(self) -> None:
        # Made now, since an alert cannot see the first rise of a series that starts at 1.
        self._counters = {result: CONFIRMATIONS.labels(result) for result in RESULTS}
        self._logged: TTLCache[str, bool] = TTLCache(_MAX_CAUSES, _QUIET_SECONDS)
        self._lock = threading.Lock()

    def report(self, result: str, causes: Collection[str] = (), **details: object) -> None:
        """Count a result. Log it, with `details`, if one of its `causes` is new."""
        self._counters[result].inc()
        with self._lock:
            new = [cause for cause in causes if cause not in self._logged]
            self._logged.update(dict.fromkeys(new, True))
        if new:
            log.warning(_EVENTS[result], **details)
