"""Decides, by Drupal's verdict, whether the sidecar may answer a request that SQL allows."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from app.auth.authorizer import AuthorizedSession
from app.auth.confirm.client import NoReply, Reply
from app.auth.confirm.drupal import TIMEOUT_SECONDS, Drupal
from app.auth.confirm.mismatches import Comparison, Mismatch, Mismatches, compare, without_changes
from app.auth.confirm.report import Reporter
from app.auth.confirm.request import can_carry_address, login_digest
from app.auth.confirm.verdict import Page, Result, Verdict, parse_page, read_verdict
from app.auth.confirm.verdicts import PAUSE_SECONDS, Confirmation, Key, Verdicts
from app.auth.credential import Credential
from app.errors import (
    ApiError,
    Busy,
    DrupalUnavailable,
    FallBack,
    HiddenMessages,
    RefusedByDrupal,
)
from app.fairness import heavy_work
from app.settings import Settings
from db.connection.deadline import Deadline
from db.connection.errors import DatabaseError

# Returns the sidecar's own answer to the request that Drupal gets, or None if it is too large.
ReadPage = Callable[[], bytes | None]

# After a failure, for a caller who has no other way to an answer.
_RETRY_SECONDS = 3
# For reading the sidecar's own answer, so that a stalled database gives 503 within 5 s.
_READ_SECONDS = 4
# A poll must be answered before the proxy gives up on it, after 6 s.
_POLL_SECONDS = TIMEOUT_SECONDS + 0.5


class Confirmations:
    def __init__(self, drupal: Drupal, settings: Settings) -> None:
        self._drupal = drupal
        self._hidden_keys = settings.hidden_metadata_keys
        self._verdicts = Verdicts()
        self._mismatches = Mismatches(bool(settings.site_file.message_hooks))
        self._reporter = Reporter()

    def latest_session(self, credential: Credential) -> str | None:
        """Return the session that Drupal last confirmed for this login."""
        return self._verdicts.latest_session(login_digest(credential))

    def confirm_poll(
        self, viewer: AuthorizedSession, has_rows: bool, ours: bytes | None, read: ReadPage
    ) -> Reply | None:
        """Return Drupal's answer to a poll, or None if the sidecar may give its own.

        `ours` is the sidecar's answer, or None if Drupal's cannot be compared with it.
        """
        credential, key = viewer.credential, _key(viewer)
        if not self._needs_drupal(viewer, key, has_rows):
            return None
        if credential.can_fall_back and credential.request["REQUEST_METHOD"] == "HEAD":
            raise FallBack("unconfirmed")  # Its answer has no body to confirm anything by.
        with self._slot(viewer, key):
            if not self._needs_drupal(viewer, key, has_rows):
                return None
            reply, confirmation = self._pass_on_poll(viewer, key, ours, read)
        has_failed = confirmation.verdict.result is Result.NO_VERDICT
        if has_failed and confirmation.is_valid() and self._may_answer(viewer, key, has_rows):
            return None
        if reply:
            return reply
        raise _error(credential, confirmation.verdict)

    def require(
        self, viewer: AuthorizedSession, read_newest: ReadPage, refusal_seconds: float
    ) -> float:
        """Have Drupal confirm any other request, unless it has. Return until when that holds.

        A refusal is believed for `refusal_seconds`.
        """
        credential, key = viewer.credential, _key(viewer)
        if credential.is_api_key:
            self.recheck(viewer)
            return math.inf
        # If it can fall back, a confirmation might cost Drupal two requests in place of one.
        if not credential.can_fall_back and self._needs_newest(viewer, key, refusal_seconds):
            with self._slot(viewer, key):
                # Another request may have asked meanwhile.
                if self._needs_newest(viewer, key, refusal_seconds):
                    self._poll_newest(viewer, key, read_newest)
                # A difference counts only when it shows twice.
                if self._is_suspect(viewer, key):
                    self._poll_newest(viewer, key, read_newest)
        confirmation = self._verdicts.get(key)
        if not confirmation.is_valid():
            raise _error(credential, confirmation.verdict)
        if credential.can_fall_back and not self._may_answer(viewer, key, has_rows=True):
            raise FallBack("mismatch")
        self.recheck(viewer)
        return confirmation.ends_at

    def recheck(self, viewer: AuthorizedSession) -> None:
        """Raise if Drupal is known to refuse the caller, or to hide messages. It is not asked."""
        verdict = self._verdicts.get(_key(viewer)).verdict
        if verdict.result is Result.REFUSED:
            raise _error(viewer.credential, verdict)
        state = self._mismatches.state(viewer.session.uuid, viewer.caller.uid)
        if Mismatch.HIDDEN in state and not viewer.caller.administers:
            raise HiddenMessages if state.known is Mismatch.HIDDEN else DrupalUnavailable

    def _needs_drupal(self, viewer: AuthorizedSession, key: Key, has_rows: bool) -> bool:
        """Return whether to pass a poll on. Raises where Drupal's answer would teach nothing."""
        credential, confirmation = viewer.credential, self._verdicts.get(key)
        pause = PAUSE_SECONDS if credential.can_fall_back else _pause(confirmation, PAUSE_SECONDS)
        if confirmation.is_due(pause):
            return True
        if not confirmation.is_valid():
            raise _error(credential, confirmation.verdict)
        if self._may_answer(viewer, key, has_rows):
            return False
        known = self._mismatches.state(viewer.session.uuid, viewer.caller.uid).known
        is_failing = confirmation.verdict.result is Result.NO_VERDICT
        if credential.can_fall_back and (known >= Mismatch.ENVELOPE or is_failing):
            raise FallBack("mismatch")
        return True

    def _may_answer(self, viewer: AuthorizedSession, key: Key, has_rows: bool) -> bool:
        """Return whether the sidecar's answer to a poll would be Drupal's, as far as is known."""
        mismatch = max(self._mismatches.state(viewer.session.uuid, viewer.caller.uid))
        if not has_rows:
            return mismatch < Mismatch.ENVELOPE
        return not mismatch and self._mismatches.trusts_rows and self._verdicts.get(key).is_compared

    def _needs_newest(self, viewer: AuthorizedSession, key: Key, refusal_seconds: float) -> bool:
        confirmation = self._verdicts.get(key)
        is_due = confirmation.is_due(_pause(confirmation, refusal_seconds))
        return is_due or self._is_suspect(viewer, key)

    def _is_suspect(self, viewer: AuthorizedSession, key: Key) -> bool:
        """Return whether Drupal allows the caller, but its answer to them has differed once."""
        suspected = self._mismatches.state(viewer.session.uuid, viewer.caller.uid).suspected
        return bool(suspected) and self._verdicts.get(key).verdict.result is Result.CONFIRMED

    @contextmanager
    def _slot(self, viewer: AuthorizedSession, key: Key) -> Iterator[None]:
        """Hold a slot. A request that can fall back does so rather than wait for one."""
        environ, can_wait = viewer.credential.request, not viewer.credential.can_fall_back
        if not (can_wait or can_carry_address(environ)):
            raise FallBack("unconfirmed")
        with ExitStack() as stack:
            try:
                stack.enter_context(self._drupal.slot(environ, viewer.client, can_wait, key))
            except Busy:
                if can_wait:
                    raise
                raise FallBack("unconfirmed") from None
            yield

    def _pass_on_poll(
        self, viewer: AuthorizedSession, key: Key, ours: bytes | None, read: ReadPage
    ) -> tuple[Reply | None, Confirmation]:
        """Return Drupal's answer, if it is one to give to the caller, and the new verdict."""
        environ, ends_at = viewer.credential.request, time.monotonic() + _POLL_SECONDS
        try:
            reply = self._drupal.pass_on(environ)
        except NoReply as error:
            return None, self._record(viewer, key, Verdict(Result.NO_VERDICT, str(error)))
        if self._drupal.redirected_language(environ, environ["PATH_INFO"], reply) is not None:
            return reply, Confirmation()
        verdict, theirs = read_verdict(reply)
        with Deadline(ends_at - time.monotonic()):
            comparison = self._compare(theirs, ours, read)
        confirmation = self._record(viewer, key, verdict, comparison)
        return (reply if reply.is_for_caller else None), confirmation

    def _poll_newest(self, viewer: AuthorizedSession, key: Key, read: ReadPage) -> None:
        with Deadline(_READ_SECONDS):
            ours = read()
        try:
            reply = self._drupal.poll_newest(viewer.credential.request, viewer.session.uuid)
            verdict, theirs = read_verdict(reply)
        except NoReply as error:
            verdict, theirs = Verdict(Result.NO_VERDICT, str(error)), None
        with Deadline(_READ_SECONDS):
            comparison = self._compare(theirs, ours, read)
        if theirs and comparison:
            is_whole = theirs.get("hasOlder") is False
            comparison = comparison._replace(is_newest=True, is_whole=is_whole)
        self._record(viewer, key, verdict, comparison)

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
        self,
        viewer: AuthorizedSession,
        key: Key,
        verdict: Verdict,
        comparison: Comparison | None = None,
    ) -> Confirmation:
        uid, session = viewer.caller.uid, viewer.session.uuid
        keys = self._mismatches.record(session, uid, comparison) if comparison else []
        if verdict.result is not Result.CONFIRMED:
            result = "refused" if verdict.result is Result.REFUSED else "no_verdict"
            cause = verdict.cause
            self._reporter.report(result, [cause], cause=cause, uid=uid, session=session)
        elif keys:
            self._reporter.report("mismatch", keys, keys=keys, uid=uid, session=session)
        else:
            agrees = comparison and not comparison.differences
            self._reporter.report("agreed" if agrees else "not_compared")
        return self._verdicts.record(key, verdict, comparison is not None)


def _key(viewer: AuthorizedSession) -> Key:
    return login_digest(viewer.credential), viewer.session.uuid


def _pause(confirmation: Confirmation, refusal_seconds: float) -> float:
    return refusal_seconds if confirmation.verdict.result is Result.REFUSED else _RETRY_SECONDS


def _parsed(body: bytes | None) -> Page | None:
    with heavy_work():
        return parse_page(body) if body else None


def _error(credential: Credential, verdict: Verdict) -> ApiError:
    is_refused = verdict.result is Result.REFUSED
    if credential.can_fall_back:
        return FallBack("refused" if is_refused else "unconfirmed")
    if is_refused:
        return RefusedByDrupal(verdict.status, verdict.challenge)
    return DrupalUnavailable()
