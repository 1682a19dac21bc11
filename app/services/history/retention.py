"""Removes whole sessions: old ones, or one person's.

Each transaction holds about 1,000 rows. A session's messages go oldest first, and its own row with
the last of them. So whatever an interrupted run leaves is selected again by the next.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, groupby
from operator import attrgetter

from app.services.history.selection import Selection
from db.flowdrop.delete import (
    RUNNING,
    Activity,
    SessionDeleter,
    SessionPart,
    SessionState,
    read_activity,
)
from db.flowdrop.records import StoredSession
from db.flowdrop.sorted_keys import BY_SESSION_AND_TIME

BATCH_ROWS = 1000


@dataclass
class Receipt:
    sessions: int = 0
    messages: int = 0
    # Why each session stays, by its UUID: "running", or "active" if it changed meanwhile.
    skipped: dict[str, str] = field(default_factory=dict)


class SessionRemoval:
    def __init__(self, selection: Selection, before: int | None = None) -> None:
        """With `before`, only sessions whose last activity is earlier than that second go."""
        self._selection = selection
        self._before = before
        self.receipt = Receipt()

    def count(self, on_sessions: Callable[[int], object]) -> None:
        """Fill in the receipt as `remove` would, but remove nothing."""
        for _, activity in self._groups(on_sessions):
            self.receipt.sessions += len(activity)
            self.receipt.messages += sum(each.messages for each in activity.values())

    def remove(self, on_sessions: Callable[[int], object]) -> None:
        deleter = SessionDeleter(self._selection.store, self._selection.actor.check_cancelled)
        for group, activity in self._groups(on_sessions):
            stopped: set[int] = set()
            for parts in _batches(self._parts(group, activity)):
                parts = [part for part in parts if part.session_id not in stopped]
                removed = deleter.delete_parts(parts, self._is_still_wanted)
                self.receipt.sessions += len(removed.session_ids)
                self.receipt.messages += len(removed.message_ids)
                for state in removed.kept:
                    stopped.add(state.id)
                    self.receipt.skipped[state.uuid] = (
                        "running" if state.status == RUNNING else "active"
                    )
                deleter.purge_removed(removed)

    def _groups(
        self, on_sessions: Callable[[int], object]
    ) -> Iterator[tuple[list[StoredSession], dict[int, Activity]]]:
        """Yield the sessions to remove, with the activity of each."""
        for group in self._selection.session_groups():
            candidates = [session for session in group if self._is_old(session.changed)]
            found = read_activity(self._selection.store, [session.id for session in candidates])
            selected = {}
            for session in candidates:
                activity = found.get(session.id, Activity())
                is_dated = session.changed is not None or activity.newest_time is not None
                if not self._is_old(activity.newest_time) or not (is_dated or self._before is None):
                    continue
                if session.status == RUNNING:
                    self.receipt.skipped[session.uuid] = "running"
                else:
                    selected[session.id] = activity
            if selected:
                yield [session for session in candidates if session.id in selected], selected
            on_sessions(len(group))

    def _parts(
        self, group: Sequence[StoredSession], activity: dict[int, Activity]
    ) -> Iterator[SessionPart]:
        """Leave out any message that is newer than the decision to remove its session."""
        keys = chain.from_iterable(self._selection.ordered_keys(group, BY_SESSION_AND_TIME))
        known = (
            k for k in keys if k.id <= activity[k.session_id].highest_id and self._is_old(k.time)
        )
        empty = set(activity)
        for session_id, own_keys in groupby(known, attrgetter("session_id")):
            empty.discard(session_id)
            ids: list[int] = []
            for key in own_keys:
                if len(ids) == BATCH_ROWS:
                    yield SessionPart(session_id, ids, is_last=False)
                    ids = []
                ids.append(key.id)
            yield SessionPart(session_id, ids, is_last=True)
        yield from (SessionPart(session_id, [], is_last=True) for session_id in sorted(empty))

    def _is_old(self, second: int | None) -> bool:
        return self._before is None or second is None or second < self._before

    def _is_still_wanted(self, state: SessionState) -> bool:
        return self._is_old(state.changed) and self._selection.filter.owner in (None, state.owner)


def _batches(parts: Iterator[SessionPart]) -> Iterator[list[SessionPart]]:
    batch: list[SessionPart] = []
    rows = 0
    for part in parts:
        if batch and rows + len(part.message_ids) > BATCH_ROWS:
            yield batch
            batch, rows = [], 0
        batch.append(part)
        rows += len(part.message_ids)
    if batch:
        yield batch
