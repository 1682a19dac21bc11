"""Remembers where Drupal's answers have differed from the sidecar's."""

import math
import threading
import time
from enum import IntEnum
from typing import NamedTuple

from cachetools import LRUCache

from app.auth.confirm.differences import Difference, Severity, differences
from app.auth.confirm.verdicts import Page
from app.fairness import heavy_work

MAX_SESSIONS = 20_000
# For this long after rows have differed anywhere, Drupal gives every answer that has rows.
DISTRUST_SECONDS = 3600


class Mismatch(IntEnum):
    """How a session's answers differ. Each kind calls for more care than the one before."""

    NONE = 0
    # In how a message is written out.
    ROWS = 1
    # In a key such as `sessionStatus`, or in messages that only Drupal has.
    ENVELOPE = 2
    # Drupal hides or rewords a message.
    HIDDEN = 3


class Comparison(NamedTuple):
    differences: frozenset[Difference]
    # The ids of the messages that were compared.
    rows: frozenset[str]
    # Whether these are the session's newest messages, and whether they are all that it has.
    is_newest: bool = False
    is_whole: bool = False


class SessionState(NamedTuple):
    # What has shown twice, to any user.
    known: Mismatch = Mismatch.NONE
    # What has shown only once, to this user.
    suspected: Mismatch = Mismatch.NONE


class _Seen(NamedTuple):
    """The differences that one user's answers have shown in one session."""

    kinds: frozenset[tuple[str, Mismatch]]
    state: SessionState
    # A message that differed. Only a comparison that includes it shows that the cause has gone.
    row: str


def compare(theirs: Page, ours: Page, hidden: frozenset[str]) -> Comparison:
    with heavy_work():
        real = {d for d in differences(theirs, ours, hidden) if d.severity is Severity.REAL}
    rows = (row for page in (theirs, ours) for row in page["data"] if isinstance(row, dict))
    return Comparison(frozenset(real), frozenset(str(row.get("id")) for row in rows))


def without_changes(comparison: Comparison, changes: Comparison) -> Comparison:
    """Leave out whatever changed in the database while Drupal was answering."""
    rows = {each.row for each in changes.differences if each.row}
    keys = {each.key for each in changes.differences if not each.row}
    kept = (d for d in comparison.differences if d.row not in rows and d.key not in keys)
    return comparison._replace(differences=frozenset(kept), rows=comparison.rows - rows)


class Mismatches:
    def __init__(self, hides_everywhere: bool) -> None:
        """With `hides_everywhere`, every session counts as one with hidden messages."""
        self._default = SessionState(Mismatch.HIDDEN if hides_everywhere else Mismatch.NONE)
        # By session, and then by user, since Drupal may hide a message from only some people.
        self._sessions = LRUCache[str, dict[int, _Seen]](MAX_SESSIONS)
        self._has_agreed = False
        self._differed_at = -math.inf
        self._lock = threading.Lock()

    @property
    def trusts_rows(self) -> bool:
        """Whether the sidecar may give answers that have rows."""
        return self._has_agreed and time.monotonic() - self._differed_at > DISTRUST_SECONDS

    def state(self, session_uuid: str, uid: int) -> SessionState:
        with self._lock:
            by_user = self._sessions.get(session_uuid)
            if not by_user:
                return self._default
            known = max(self._default.known, *(seen.state.known for seen in by_user.values()))
            return SessionState(
                known, by_user[uid].state.suspected if uid in by_user else Mismatch.NONE
            )

    def record(self, session_uuid: str, uid: int, comparison: Comparison) -> list[str]:
        """Note a comparison, and return the keys that have now differed twice."""
        with self._lock:
            by_user = self._sessions.pop(session_uuid, {})
            before = {kind for seen in by_user.values() for kind in seen.kinds}
            now = _seen(comparison, before)
            if seen := _merge(by_user.pop(uid, None), now, comparison):
                by_user[uid] = seen
            if by_user:
                self._sessions[session_uuid] = by_user
            repeated = sorted({key for key, _ in now.kinds & before})
            if comparison.rows and repeated:
                self._differed_at = time.monotonic()
            elif comparison.rows and not now.kinds:
                self._has_agreed = True
            return repeated


def _kind(difference: Difference) -> Mismatch:
    if difference.is_hidden_by_drupal:
        return Mismatch.HIDDEN
    return Mismatch.ROWS if difference.key.startswith("data.") else Mismatch.ENVELOPE


def _seen(comparison: Comparison, before: set[tuple[str, Mismatch]]) -> _Seen:
    kinds = frozenset((each.key, _kind(each)) for each in comparison.differences)
    known, suspected = (
        max((kind for _, kind in group), default=Mismatch.NONE)
        for group in (kinds & before, kinds - before)
    )
    worst = max(comparison.differences, key=lambda each: (_kind(each), each.row), default=None)
    return _Seen(kinds, SessionState(known, suspected), worst.row if worst else "")


def _merge(earlier: _Seen | None, now: _Seen, comparison: Comparison) -> _Seen | None:
    """Return what to remember. An earlier difference stays unless it was looked at again."""
    if earlier is None or comparison.is_whole or earlier.row in (*comparison.rows, ""):
        return now if now.kinds else None
    known, suspected = earlier.state
    # Requests that cannot fall back can check only the newest rows, so a suspicion ends here.
    # An older message that was hidden once must then count as hidden.
    if comparison.is_newest:
        known, suspected = suspected if suspected is Mismatch.HIDDEN else known, Mismatch.NONE
    state = SessionState(max(known, now.state.known), max(suspected, now.state.suspected))
    row = now.row if max(now.state) > max(earlier.state) else earlier.row
    return _Seen(earlier.kinds | now.kinds, state, row)
