"""Reads one session's transcript, a page at a time."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

from app.errors import NotFound
from app.fairness import heavy_work, paced_map
from app.history.selection import Selection
from db.flowdrop.contents import read_starts
from db.flowdrop.messages import load_messages
from db.flowdrop.packing import size_of
from db.flowdrop.records import FAILED, StoredSession, Turn
from db.flowdrop.transcript import count_messages, locate_message, read_message_ids
from db.layout.fields import Message
from schemas.common.lines import json_line
from schemas.flowdrop.message import MessageSchema, message_values
from schemas.flowdrop.query import parse_uuid

T = TypeVar("T")

PART_SIZE = 100
MAX_FAILURES = 50

_SCHEMA = MessageSchema()
# Rendering costs up to this many times as much, byte for byte, as decoding JSON.
_RENDER_COST = 64
_NO_SUCH_MESSAGE = "This conversation has no such message. It may have been deleted."


class Part(NamedTuple):
    """One page of a transcript. Parts are numbered from 1."""

    number: int
    last_number: int
    total_messages: int

    @property
    def positions(self) -> range:
        return range((self.number - 1) * PART_SIZE, self.number * PART_SIZE)


class Failure(NamedTuple):
    """The first failed row of a turn, or its question if only its run failed."""

    turn_number: int
    message_uuid: str
    # False if the turn recovered from the failure.
    fails_turn: bool


class Turns(NamedTuple):
    # The turns on one part and their runs' errors, each by its question's row id.
    shown: dict[int, Turn]
    errors: dict[int, bytes | None]
    # The first MAX_FAILURES failures of the whole session.
    failures: list[Failure]
    total_failures: int


class Transcript:
    def __init__(self, selection: Selection, session: StoredSession) -> None:
        self.session = session
        self._selection = selection
        self._store = selection.store

    def part(self, number: int) -> Part:
        total = count_messages(self._store, self.session.id)
        last = max(1, math.ceil(total / PART_SIZE))
        if number > last:
            raise NotFound(f"This conversation ends on page {last}.")
        return Part(number, last, total)

    def part_with(self, message_uuid: str) -> Part:
        return self.part(self._locate(message_uuid)[1] // PART_SIZE + 1)

    def turns(self, part: Part) -> Turns:
        shown, failed, total = {}, list[tuple[int, int, bool]](), 0
        position = number = 0
        for turn in self._selection.turns([self.session]):
            number += bool(turn.outcome)
            if turn.outcome and position in part.positions:
                shown[turn.question.id] = turn
            position += len(turn.keys)
            first = next((key for key in turn.keys if key.flags & FAILED), None)
            if first or turn.outcome == "failed":
                total += 1
                if total <= MAX_FAILURES:
                    failed.append((number, (first or turn.question).id, turn.outcome == "failed"))
        rows = read_starts(self._store, [row_id for _, row_id, _ in failed])
        failures = [
            Failure(number, rows[row_id].message_uuid, fails)
            for number, row_id, fails in failed
            if row_id in rows
        ]
        return Turns(shown, self._selection.run_errors(shown.values()), failures, total)

    def read(self, part: Part, render: Callable[[dict[str, Any], Message], T]) -> Iterator[T]:
        """Yield what `render` makes of each row, as the poll publishes it and as it is stored."""
        ids = read_message_ids(self._store, self.session.id, part.positions)
        self._audit(len(ids))

        def convert(message: Message) -> T:
            return render(self._published(message), message)

        def cost(message: Message) -> int:
            return _RENDER_COST * size_of(message)

        return paced_map(convert, load_messages(self._store, ids), cost)

    def content(self, message_uuid: str) -> bytes:
        """Return the whole text of one message."""
        return self._message(message_uuid).content or b""

    def as_json(self, message_uuid: str) -> bytes:
        """Return one message as the poll publishes it."""
        message = self._message(message_uuid)
        with heavy_work():
            return json_line(self._published(message))

    def _message(self, message_uuid: str) -> Message:
        for message in load_messages(self._store, [self._locate(message_uuid)[0]]):
            self._audit(1)
            return message
        raise NotFound(_NO_SUCH_MESSAGE)

    def _published(self, message: Message) -> dict[str, Any]:
        zone, hidden = self._selection.actor.zone, self._selection.hidden
        row: dict[str, Any] = _SCHEMA.dump(message_values(message, self.session.uuid, zone, hidden))
        return row

    def _locate(self, message_uuid: str) -> tuple[int, int]:
        uuid = parse_uuid(message_uuid)
        if location := locate_message(self._store, self.session.id, uuid) if uuid else None:
            return location
        raise NotFound(_NO_SUCH_MESSAGE)

    def _audit(self, rows: int) -> None:
        if not self._selection.actor.owns(self.session.owner):
            self._selection.audit.info("viewed", rows=rows)
