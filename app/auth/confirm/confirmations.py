"""Decides, by Drupal's verdict, whether the sidecar may answer a request that SQL allows."""

import math
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from app.auth.authorizer import AuthorizedSession
from app.auth.confirm.client import Reply
from app.auth.confirm.drupal import TIMEOUT_SECONDS, DrupalClient
from app.auth.confirm.mismatches import (
    Comparison,
    Mismatch,
    Mismatches,
    SessionState,
    compare,
    without_changes,
)
from app.auth.confirm.request import can_pass_on, login_digest
from app.auth.confirm.verdicts import (
    PAUSE_SECONDS,
    Key,
    Page,
    Verdict,
    Verdicts,
    parse_page,
    read_verdict,
)
from app.auth.credential import Credential, can_fall_back
from app.errors import ApiError, Busy, DrupalUnavailable, FallBack, HiddenMessages, RefusedByDrupal
from app.fairness import heavy_work
from app.observability.logs import log
from app.observability.metrics import CONFIRMATIONS
from app.settings import Settings
from app.throttle import Throttle
from db.connection.deadline import Deadline
from db.connection.errors import DatabaseError

# Returns the sidecar's own answer to the request that Drupal gets, or None if it is too large.
ReadPage = Callable[[], bytes | None]

RESULTS = ("agreed", "not_compared", "mismatch", "refused", "no_verdict")

# After a failure, for a caller who has no other way to an answer.
_RETRY_SECONDS = 3
# A poll must be answered before the proxy gives up on it, after 6 s.
_POLL_SECONDS = TIMEOUT_SECONDS + 0.5
# Each cause of trouble is logged once in this time.
_QUIET_SECONDS = 3600


class Confirmations:
    def __init__(self, drupal: DrupalClient, settings: Settings) -> None:
        self._drupal = drupal
        self._hidden_keys = settings.hidden_metadata_keys
        self._verdicts = Verdicts()
        self._mismatches = Mismatches(bool(settings.site_file.message_hooks))
        # Made now, since an alert cannot see the first rise of a series that starts at 1.
        self._counters = {result: CONFIRMATIONS.labels(result) for result in RESULTS}
        self._logged = Throttle(_QUIET_SECONDS)

    def latest_session(self, credential: Credential) -> str | None:
        """Return the session that Drupal last confirmed for this login."""
        return self._verdicts.latest_session(login_digest(credential))

    def confirm_poll(
        self, viewer: AuthorizedSession, has_rows: bool, ours: bytes | None, read: ReadPage
    ) -> Reply | None:
        """Return Drupal's answer to a poll, or None if the sidecar may give its own.

        `ours` is the sidecar's answer, or None if Drupal's cannot be compared with it.
        """
        if not self._needs_drupal(viewer, has_rows):
            return None
        environ = viewer.credential.request
        can_wait = not can_fall_back(environ)
        if not (can_wait or can_pass_on(environ)):
            raise FallBack("unconfirmed")
        try:
            with self._drupal.slot(environ, viewer.client, can_wait, _key(viewer)):
                # Another request may have asked meanwhile.
                if not self._needs_drupal(viewer, has_rows):
                    return None
                return self._pass_on_poll(viewer, has_rows, ours, read)
        except Busy:
            if can_wait:
                raise
            raise FallBack("unconfirmed") from None

    def require(
        self, viewer: AuthorizedSession, read_newest: ReadPage, refusal_seconds: float
    ) -> float:
        """Have Drupal confirm a request that cannot fall back. Return until when that holds.

        Drupal is asked only if that is due. A refusal is believed for `refusal_seconds`.
        """
        if viewer.credential.is_api_key:
            self.recheck(viewer)
            return math.inf
        if self._needs_newest(viewer, refusal_seconds):
            with self._drupal.slot(viewer.credential.request, viewer.client, True, _key(viewer)):
                # Another request may have asked meanwhile.
                if self._needs_newest(viewer, refusal_seconds):
                    self._poll_newest(viewer, read_newest)
                # A difference counts only when it shows twice.
                if self._is_suspect(viewer):
                    self._poll_newest(viewer, read_newest)
        verdict = self._verdict(viewer)
        if not verdict.is_valid():
            raise _error(verdict)
        self.recheck(viewer)
        return verdict.ends_at

    def require_earlier(self, viewer: AuthorizedSession) -> None:
        """Fall back unless a poll has been confirmed. Asking now could cost Drupal two requests."""
        verdict = self._verdict(viewer)
        if not verdict.is_valid():
            raise _error(verdict, falls_back=True)
        if not self._may_answer(viewer, verdict, has_rows=True):
            raise FallBack("mismatch")

    def recheck(self, viewer: AuthorizedSession) -> None:
        """Raise if Drupal is known to refuse the caller, or to hide messages. It is not asked."""
        verdict, state = self._verdict(viewer), self._state(viewer)
        if verdict.kind == "refused":
            raise _error(verdict)
        if Mismatch.HIDDEN in state and not viewer.caller.administers:
            raise HiddenMessages if state.known is Mismatch.HIDDEN else DrupalUnavailable

    def _verdict(self, viewer: AuthorizedSession) -> Verdict:
        return self._verdicts.get(_key(viewer))

    def _state(self, viewer: AuthorizedSession) -> SessionState:
        return self._mismatches.state(viewer.session.uuid, viewer.caller.uid)

    def _needs_drupal(self, viewer: AuthorizedSession, has_rows: bool) -> bool:
        """Return whether to pass a poll on. Raises where Drupal's answer would teach nothing."""
        verdict = self._verdict(viewer)
        falls_back = can_fall_back(viewer.credential.request)
        pause = PAUSE_SECONDS if falls_back else _pause(verdict, PAUSE_SECONDS)
        if verdict.is_due(pause):
            return True
        if not verdict.is_valid():
            raise _error(verdict, falls_back)
        if self._may_answer(viewer, verdict, has_rows):
            return False
        is_failing = verdict.kind == "failed"
        if falls_back and (self._state(viewer).known >= Mismatch.ENVELOPE or is_failing):
            raise FallBack("mismatch")
        return True

    def _may_answer(self, viewer: AuthorizedSession, verdict: Verdict, has_rows: bool) -> bool:
        """Return whether the sidecar's answer to a poll would be Drupal's, as far as is known."""
        mismatch = max(self._state(viewer))
        if not has_rows:
            return mismatch < Mismatch.ENVELOPE
        return not mismatch and self._mismatches.trusts_rows and verdict.is_compared

    def _needs_newest(self, viewer: AuthorizedSession, refusal_seconds: float) -> bool:
        verdict = self._verdict(viewer)
        is_due = verdict.is_due(_pause(verdict, refusal_seconds))
        return is_due or self._is_suspect(viewer)

    def _is_suspect(self, viewer: AuthorizedSession) -> bool:
        """Return whether Drupal allows the caller, but its answer to them has differed once."""
        is_allowed = self._verdict(viewer).kind == "confirmed"
        return is_allowed and bool(self._state(viewer).suspected)

    def _pass_on_poll(
        self, viewer: AuthorizedSession, has_rows: bool, ours: bytes | None, read: ReadPage
    ) -> Reply | None:
        """Return Drupal's answer, or None if it gave no verdict and an earlier one stands."""
        environ, ends_at = viewer.credential.request, time.monotonic() + _POLL_SECONDS
        reply = self._drupal.pass_on(environ)
        if self._drupal.redirected_language(environ, environ["PATH_INFO"], reply) is not None:
            return reply
        verdict, theirs = read_verdict(reply)
        with Deadline(ends_at - time.monotonic()):
            self._record(viewer, verdict, self._compare(theirs, ours, read))
        verdict = self._verdict(viewer)
        keeps_access = verdict.kind == "failed" and verdict.is_valid()
        if keeps_access and self._may_answer(viewer, verdict, has_rows):
            return None
        if reply.is_for_caller:
            return reply
        raise _error(verdict, can_fall_back(environ))

    def _poll_newest(self, viewer: AuthorizedSession, read: ReadPage) -> None:
        ours = read()
        reply = self._drupal.poll_newest(viewer.credential.request, viewer.session.uuid)
        verdict, theirs = read_verdict(reply)
        comparison = self._compare(theirs, ours, read)
        if theirs and comparison:
            is_whole = theirs.get("hasOlder") is False
            comparison = comparison._replace(is_newest=True, is_whole=is_whole)
        self._record(viewer, verdict, comparison)

    def _compare(
        self, theirs: Page | None, ours: bytes | None, read: ReadPage
    ) -> Comparison | None:
        """Compare Drupal's page with ours from just before it and, if they differ, just after."""
        if theirs is None or (before := _parsed(ours)) is None:
            return None
        comparison = compare(theirs, before, self._hidden_keys)
        if comparison.differences:
            with suppress(ApiError, DatabaseError):
                if after := _parsed(read()):
                    return without_changes(comparison, compare(after, before, frozenset()))
        return comparison

    def _record(
        self, viewer: AuthorizedSession, verdict: Verdict, comparison: Comparison | None
    ) -> None:
        """Remember, count and log what Drupal has answered."""
        uid, session, cause = viewer.caller.uid, viewer.session.uuid, verdict.cause
        keys = self._mismatches.record(session, uid, comparison) if comparison else []
        if verdict.kind == "refused":
            result = "refused"
            self._warn("refused_by_drupal", [cause], cause=cause, uid=uid, session=session)
        elif verdict.kind != "confirmed":
            result = "no_verdict"
            self._warn("no_verdict", [cause], cause=cause, uid=uid, session=session)
        elif keys:
            result = "mismatch"
            self._warn("mismatch", keys, keys=keys, uid=uid, session=session)
        else:
            result = "agreed" if comparison and not comparison.differences else "not_compared"
        self._counters[result].inc()
        self._verdicts.record(_key(viewer), verdict, comparison is not None)

    def _warn(self, event: str, causes: Sequence[str], **details: object) -> None:
        new_causes = [cause for cause in causes if self._logged.admits(cause)]
        if new_causes:
            log.warning(event, **details)


def _key(viewer: AuthorizedSession) -> Key:
    return login_digest(viewer.credential), viewer.session.uuid


def _pause(verdict: Verdict, refusal_seconds: float) -> float:
    return refusal_seconds if verdict.kind == "refused" else _RETRY_SECONDS


def _parsed(body: bytes | None) -> Page | None:
    with heavy_work():
        return parse_page(body) if body else None


def _error(verdict: Verdict, falls_back: bool = False) -> ApiError:
    is_refused = verdict.kind == "refused"
    if falls_back:
        return FallBack("refused" if is_refused else "unconfirmed")
    return RefusedByDrupal(verdict.status, verdict.challenge) if is_refused else DrupalUnavailable()
