"""Decides whether a request is served, waits, is handed over or is refused, by Drupal's verdict."""

import math
import threading
import time
from collections import OrderedDict
from contextlib import suppress
from functools import partial
from typing import NamedTuple, TypeVar

from app.auth.confirm import scheduler
from app.auth.confirm.confirmation import EXTENSION_SECONDS, Confirmation, Mismatch
from app.auth.confirm.report import Reporter
from app.auth.confirm.request import credential_digest
from app.auth.confirm.verdict import Result, Verdict, Verifier
from app.auth.credential import Credential
from app.errors import DrupalUnavailable, HandedOver, RefusedByDrupal
from db.connection import deadline

K = TypeVar("K")
V = TypeVar("V")

# Of each kind, per worker. The least recently used go first.
MAX_REMEMBERED = 20_000

_RECHECK_SECONDS = 2
_RECENT_SECONDS = 3600


class Confirmed(NamedTuple):
    # Whether Drupal must give any answer that has rows.
    hand_over_rows: bool = False
    # When a request that stays open must be authorized again, by `time.monotonic`.
    recheck_at: float = math.inf


class RecentVerdicts(NamedTuple):
    """What Drupal last said of a user, on any session."""

    confirmed_session: str | None = None
    refused_at: float = -math.inf

    @property
    def was_refused(self) -> bool:
        return time.monotonic() - self.refused_at < _RECENT_SECONDS


class _RowDifference(NamedTuple):
    """The latest keys in which rows differed. They count until that session agrees."""

    keys: frozenset[str] = frozenset()
    session_uuid: str = ""
    seen_at: float = -math.inf

    @property
    def recent_keys(self) -> frozenset[str]:
        return self.keys if time.monotonic() - self.seen_at < _RECENT_SECONDS else frozenset()


class _Key(NamedTuple):
    credential: bytes
    session_uuid: str


class Confirmer:
    def __init__(self, verifier: Verifier, has_access_hooks: bool) -> None:
        self.has_access_hooks = has_access_hooks
        self._verifier = verifier
        self._scheduler = scheduler.Scheduler()
        self._reporter = Reporter()
        self._lock = threading.Lock()
        self._confirmations: OrderedDict[_Key, Confirmation] = OrderedDict()
        self._by_user: OrderedDict[int, RecentVerdicts] = OrderedDict()
        self._by_session: OrderedDict[str, Mismatch] = OrderedDict()
        self._row_difference = _RowDifference()

    def require(self, credential: Credential, uid: int, session_uuid: str) -> Confirmed:
        """Raise unless Drupal lets the caller read this session. SQL must have allowed it."""
        credential = _as_sent(credential, uid)
        key = _Key(credential_digest(credential), session_uuid)
        now = time.monotonic()
        confirmation = self._find(key)
        if now >= confirmation.renew_at or not confirmation.stands(now):
            confirmation = self._renew(key, credential, uid, now)
            now = time.monotonic()
        if not confirmation.stands(now):
            is_refused = confirmation.result is Result.REFUSED
            if credential.can_fall_back:
                raise HandedOver("refused" if is_refused else "unconfirmed")
            raise (RefusedByDrupal if is_refused else DrupalUnavailable)(confirmation.status)
        mismatch = Mismatch.NONE
        if credential.can_fall_back:
            mismatch = max(confirmation.mismatch, self._by_session.get(session_uuid, mismatch))
        if mismatch is Mismatch.ENVELOPE:
            raise HandedOver("mismatch")
        recheck_at = max(confirmation.renew_at, now + _RECHECK_SECONDS)
        return Confirmed(mismatch is Mismatch.ROWS, recheck_at)

    def recent_verdicts(self, uid: int) -> RecentVerdicts:
        return self._by_user.get(uid, RecentVerdicts())

    def _find(self, key: _Key) -> Confirmation:
        with suppress(KeyError):
            self._confirmations.move_to_end(key)
            return self._confirmations[key]
        return Confirmation()

    def _renew(self, key: _Key, credential: Credential, uid: int, now: float) -> Confirmation:
        """Ask Drupal if it is time to, and wait if the request has no other way to be answered."""
        answered = None
        with self._lock:
            confirmation = self._find(key)
            # Its turn may not come in time. One that ended long ago must be asked about itself.
            if (self._scheduler.is_full and confirmation.stands(now)) or (
                self._scheduler.is_failing and confirmation.stands(now - EXTENSION_SECONDS)
            ):
                confirmation.extend(now)
            must_wait = not (confirmation.stands(now) or credential.can_fall_back)
            ask_at = confirmation.retry_at if must_wait else confirmation.renew_at
            is_due = now >= ask_at and confirmation.answered is None
            if is_due and self._scheduler.reserve(uid, must_wait):
                answered = confirmation.answered = threading.Event()
                _remember(self._confirmations, key, confirmation)
        if answered:
            known = self._row_difference.recent_keys
            ask = partial(self._verifier.verify, credential, key.session_uuid, known)
            self._scheduler.start(uid, ask, partial(self._record, key, confirmation, answered, uid))
        if must_wait and (answered := confirmation.answered):
            # A little longer, so that a request which was sent at once has had its time.
            answered.wait(scheduler.VERDICT_SECONDS + 0.1)
            deadline.restart()
        return confirmation

    def _record(
        self,
        key: _Key,
        confirmation: Confirmation,
        answered: threading.Event,
        uid: int,
        verdict: Verdict | None,
        has_ended: bool,
    ) -> None:
        if verdict and not (answered.is_set() and verdict.result is Result.NO_VERDICT):
            self._reporter.report(verdict, uid, key.session_uuid)
        with self._lock:
            if verdict:
                self._apply(verdict, key.session_uuid, confirmation, uid)
            if has_ended:
                confirmation.answered = None
        answered.set()

    def _apply(
        self, verdict: Verdict, session_uuid: str, confirmation: Confirmation, uid: int
    ) -> None:
        now, recent = time.monotonic(), self.recent_verdicts(uid)
        if verdict.result in (Result.AGREED, Result.MISMATCH):
            recent = recent._replace(confirmed_session=session_uuid)
            earlier = confirmation.mismatch
            confirmation.mismatch = self._note_mismatch(session_uuid, earlier, verdict)
        elif verdict.result is Result.REFUSED and verdict.status != 401:  # That is about a token.
            recent = recent._replace(refused_at=now)
        _remember(self._by_user, uid, recent)
        confirmation.record(verdict, now)

    def _note_mismatch(self, session_uuid: str, earlier: Mismatch, verdict: Verdict) -> Mismatch:
        kinds = {Mismatch.ROWS if "." in key else Mismatch.ENVELOPE for key in verdict.keys}
        mismatch = max(kinds, default=Mismatch.NONE)
        if verdict.compared_rows is None:
            mismatch = earlier
        elif mismatch:
            _remember(self._by_session, session_uuid, mismatch)
        else:
            self._by_session.pop(session_uuid, None)
        if verdict.compared_rows:
            # Another session may agree only because it has no value under those keys.
            keys = frozenset(key for key in verdict.keys if "." in key)
            if keys or session_uuid == self._row_difference.session_uuid:
                self._row_difference = _RowDifference(keys, session_uuid, time.monotonic())
            return mismatch
        # A chat is first confirmed while it is empty. Its rows would differ as others do.
        return max(mismatch, Mismatch.ROWS) if self._row_difference.recent_keys else mismatch


def _as_sent(credential: Credential, uid: int) -> Credential:
    """Drop a cookie that logs no one in, so that made-up cookies share one confirmation."""
    return credential if uid else credential._replace(cookie="")


def _remember(entries: OrderedDict[K, V], key: K, value: V) -> None:
    entries[key] = value
    entries.move_to_end(key)
    if len(entries) > MAX_REMEMBERED:
        entries.popitem(last=False)
