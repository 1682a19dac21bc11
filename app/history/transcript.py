"""Reads one session's transcript, a page at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeVar

from app.errors import AccessDenied, NotFound
from app.fairness import heavy_work, paced_map
from app.history.reasons import Reason, read_reasons
from app.history.rows import FAILED, STEP_FAILED, Key, Loaded
from app.history.scan import Scan
from app.history.selection import Selection
from app.history.turns import Turn
from db.flowdrop.records import StoredSession
from db.flowdrop.runs import read_root_field
from schemas.common.lines import json_line
from schemas.flowdrop.message import MessageSchema, message_values
from schemas.flowdrop.query import parse_uuid

T = TypeVar("T")

# A page shows this many messages, and has at most this many rows with those that are folded.
PAGE_MESSAGES, PAGE_ROWS = 100, 2000
MAX_FAILURES = 50

_SCHEMA = MessageSchema()
# Rendering costs up to this many times as much, byte for byte, as decoding JSON.
_RENDER_COST = 64
_NO_SUCH_MESSAGE = "This conversation has no such message. It may have been deleted."


class Failure(NamedTuple):
    """The first failed row of a turn, or its question if no row failed."""

    turn_number: int
    message_uuid: str
    # False if the turn recovered from the failure.
    fails_turn: bool


@dataclass
class Page:
    """One page of a transcript, numbered from 1, with the totals of the whole."""

    number: int = 0
    # Why this is not the page that was asked for.
    problem: str = ""
    # Each turn on the page, with those of its keys that are on it.
    keys: dict[Turn, list[Key]] = field(default_factory=dict)
    # How each of those turns ended, if not simply in a reply.
    reasons: dict[Turn, Reason] = field(default_factory=dict)
    last_number: int = 1
    total_turns: int = 0
    total_messages: int = 0
    total_failures: int = 0
    # The first MAX_FAILURES of them.
    failures: list[Failure] = field(default_factory=list)

    @property
    def messages(self) -> int:
        """How many of `total_messages` are on this page."""
        return sum(turn.count_messages(keys) for turn, keys in self.keys.items())


class Transcript:
    def __init__(self, selection: Selection, session: StoredSession) -> None:
        self.session = session
        self._selection = selection

    def page(self, number: int = 1, message_uuid: str = "") -> Page:
        """Return the page with this number or, if a message is named, the page that holds it."""
        target = self._find(message_uuid) if message_uuid else None
        page, pager = Page(0 if target else number), _Pager()
        if message_uuid and not target:
            page.problem = _NO_SUCH_MESSAGE
        failed: dict[Key, tuple[int, bool]] = {}
        for turn in Scan(self._selection, [self.session]).turns():
            page.total_turns += bool(turn.outcome)
            page.total_messages += turn.count_messages(turn.keys)
            first = next((key for key in turn.keys if key.flags & (FAILED | STEP_FAILED)), None)
            if first or turn.outcome == "failed":
                page.total_failures += 1
                if page.total_failures <= MAX_FAILURES:
                    failed[first or turn.question] = page.total_turns, turn.outcome == "failed"
            for key in pager.add(turn):
                if target and key.id == target.id:
                    page.number = pager.number
                if page.number == pager.number:
                    page.keys = pager.keys
        page.last_number = pager.number
        if not 0 < page.number <= page.last_number:
            page.number, page.keys = pager.number, pager.keys
            page.problem = f"This conversation ends on page {page.last_number}."
        for row in self._selection.load(failed):
            turn_number, fails_turn = failed[row.key]
            page.failures.append(Failure(turn_number, row.message.uuid.decode(), fails_turn))
        page.reasons = read_reasons(self._selection, list(page.keys))
        return page

    def read(self, page: Page, render: Callable[[Turn, Loaded, dict[str, Any]], T]) -> Iterator[T]:
        """Yield what `render` makes of each row, given also as the poll publishes it."""
        turn_of = {key: turn for turn, keys in page.keys.items() for key in keys}
        self._audit(len(turn_of))
        return paced_map(
            lambda row: render(turn_of[row.key], row, self._published(row)),
            self._selection.load(turn_of),
            lambda row: _RENDER_COST * row.size(),
        )

    def content(self, message_uuid: str) -> bytes:
        """Return the whole text of one message."""
        return self._load(message_uuid).message.content or b""

    def as_json(self, message_uuid: str) -> bytes:
        """Return one message as the poll publishes it."""
        row = self._load(message_uuid)
        with heavy_work():
            return json_line(self._published(row))

    def run_error(self, message_uuid: str) -> bytes:
        """Return the whole error of the run that wrote a message."""
        if not self._selection.actor.administers:
            raise AccessDenied("Only an administrator may see a run's error.")
        run = self._load(message_uuid).message.execution_id or b""
        return read_root_field(self._selection.store, [run], "error_message", None).get(run, b"")

    def _find(self, message_uuid: str) -> Key | None:
        if uuid := parse_uuid(message_uuid):
            only = self._selection.with_filter(replace(self._selection.filter, message_uuid=uuid))
            return next(Scan(only, [self.session]).messages(), None)
        return None

    def _load(self, message_uuid: str) -> Loaded:
        for row in self._selection.load(filter(None, [self._find(message_uuid)])):
            self._audit(1)
            return row
        raise NotFound(_NO_SUCH_MESSAGE)

    def _published(self, row: Loaded) -> dict[str, Any]:
        zone = self._selection.actor.zone
        values = message_values(row.message, self.session.uuid, zone, row.hidden)
        published: dict[str, Any] = _SCHEMA.dump(values)
        return published

    def _audit(self, rows: int) -> None:
        if not self._selection.actor.owns(self.session.owner):
            self._selection.audit.info("viewed", rows=rows)


class _Pager:
    """Fills one page after another. A turn is split only if it is longer than a page."""

    def __init__(self) -> None:
        self.number = 0
        self._start_page()

    def add(self, turn: Turn) -> Iterator[Key]:
        """Yield each of the turn's keys, once it is on the current page."""
        shown = [not turn.is_folded(key) for key in turn.keys]
        if self._rows and not self._has_room(sum(shown), len(shown)):
            self._start_page()
        for key, is_shown in zip(turn.keys, shown, strict=True):
            if not self._has_room(is_shown, 1):
                self._start_page()
            self._messages += is_shown
            self._rows += 1
            self.keys.setdefault(turn, []).append(key)
            yield key

    def _has_room(self, messages: int, rows: int) -> bool:
        return self._messages + messages <= PAGE_MESSAGES and self._rows + rows <= PAGE_ROWS

    def _start_page(self) -> None:
        self.number += 1
        self.keys: dict[Turn, list[Key]] = {}
        self._messages = self._rows = 0
