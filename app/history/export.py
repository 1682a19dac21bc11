"""Exports a selection by message, turn or conversation, session by session and in flat memory."""

from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any, TypeVar

from more_itertools import constrained_batches

from app.fairness import paced_map
from app.history.audit import audited_export
from app.history.formats import FORMATS, in_chunks
from app.history.reasons import Reason, read_reasons
from app.history.rows import Key, Loaded
from app.history.scan import Scan
from app.history.selection import Selection
from app.history.turns import Turn
from db.drupal.users import user_names
from db.flowdrop.filters import HistoryFilter
from db.flowdrop.records import StoredSession
from schemas.common.lines import json_line
from schemas.common.stored import iso_time, text
from schemas.flowdrop.message import ExportedMessageSchema, message_values

T = TypeVar("T")
Sessions = Sequence[StoredSession]

_SCHEMA = ExportedMessageSchema()
_KEYS_AT_ONCE = 5000


class Export:
    """An export by message. Its subclasses put something else on a line."""

    formats: Sequence[str] = tuple(FORMATS)
    columns: Sequence[str] = (
        *("workflow", "sessionId", "sessionName", "ownerUid", "ownerName"),
        *(n for n in _SCHEMA.fields if n not in ("workflow", "sessionId", "sessionName", "owner")),
    )

    def __init__(self, selection: Selection, format_name: str) -> None:
        self._selection = selection
        self._format = FORMATS[format_name]
        self._counts: Counter[str] = Counter()
        self._names: dict[int | None, str] = {}
        self._last_session: StoredSession | None = None

    def chunks(
        self, counts: Counter[str], on_sessions: Callable[[int], object] = int
    ) -> Iterator[bytes]:
        """Yield the export, and count its `rows`, `turns`, `sessions` and `long_cells`.

        `on_sessions` is told of each group of sessions that is done.
        """
        self._counts = counts

        def lines() -> Iterator[bytes]:
            yield self._format.header(self.columns)
            for group in self._selection.session_groups():
                self._names = user_names(self._selection.store, {each.owner for each in group})
                yield from self._group_lines(group)
                on_sessions(len(group))

        return in_chunks(lines(), self._format.error_line)

    def download(self) -> Generator[bytes, None, None]:
        """Yield the export, and log it once the last chunk has been taken."""
        with audited_export(self._selection.audit) as counts:
            yield from self.chunks(counts)

    def _group_lines(self, group: Sessions) -> Iterator[bytes]:
        """Yield some sessions' lines. One that matches by its title alone has all its messages."""
        selection = self._selection
        unsearched = selection.with_filter(replace(selection.filter, words=()))
        titled = Scan(selection, group).matched_by_title()
        for is_titled, sessions in groupby(group, lambda session: session.id in titled):
            yield from self._lines(unsearched if is_titled else selection, list(sessions))

    def _lines(self, selection: Selection, group: Sessions) -> Iterator[bytes]:
        sessions = {session.id: session for session in group}

        def encode(row: Loaded) -> bytes:
            session, zone = sessions[row.key.session_id], selection.actor.zone
            values = message_values(row.message, session.uuid, zone, selection.hidden)
            values |= self._start(session) | {"sessionName": text(session.name)}
            self._counts["rows"] += 1
            return self._encode(_SCHEMA.dump(values))

        return self._map(encode, selection.load(Scan(selection, group).messages()), Loaded.size)

    def _start(self, session: StoredSession) -> dict[str, Any]:
        """Count the session, and return what each of its lines says of it."""
        self._counts["sessions"] += session is not self._last_session
        self._last_session = session
        owner = {"uid": session.owner, "name": self._names.get(session.owner)}
        return {"sessionId": session.uuid, "workflow": text(session.workflow), "owner": owner}

    def _encode(self, row: dict[str, Any]) -> bytes:
        return self._format.encode(row, self.columns, self._counts)

    def _map(
        self, encode: Callable[[T], bytes], items: Iterable[T], size: Callable[[T], int]
    ) -> Iterator[bytes]:
        # A command shares its process with no one, so it need not pause.
        is_alone = self._selection.actor.is_operator
        return map(encode, items) if is_alone else paced_map(encode, items, size)


class TurnExport(Export):
    columns = (
        *("sessionId", "workflow", "ownerUid", "ownerName", "timestamp", "question", "answer"),
        *("outcome", "seconds", "rating", "reason", "prompts", "steps"),
    )

    def _lines(self, selection: Selection, group: Sessions) -> Iterator[bytes]:
        def encode(item: tuple[Turn, dict[Key, Loaded], Reason | None]) -> bytes:
            return self._encode(self._values(*item))

        turns = (turn for turn in Scan(selection, group).turns() if turn.matches)
        batches = constrained_batches(
            turns, _KEYS_AT_ONCE, get_len=lambda t: len(t.keys), strict=False
        )
        for batch in batches:
            items = self._with_texts(batch)
            yield from self._map(
                encode, items, lambda item: sum(map(Loaded.size, item[1].values()))
            )

    def _with_texts(
        self, turns: Sequence[Turn]
    ) -> Iterator[tuple[Turn, dict[Key, Loaded], Reason | None]]:
        """Yield each turn with the rows that its line quotes, unless its question is gone."""
        reasons = read_reasons(self._selection, turns)
        turn_of = {
            key: turn
            for turn in turns
            for key in (turn.question, *turn.answers, *turn.prompts, *turn.failures())
        }
        for turn, loaded in groupby(self._selection.load(turn_of), lambda row: turn_of[row.key]):
            rows = {row.key: row for row in loaded}
            if turn.question in rows:
                yield turn, rows, reasons.get(turn)

    def _values(self, turn: Turn, rows: dict[Key, Loaded], reason: Reason | None) -> dict[str, Any]:
        asked_at = turn.question.time
        answers = [rows[key].content() for key in turn.answers if key in rows]
        prompts = [rows[key] for key in turn.prompts if key in rows]
        self._counts.update(turns=1, rows=turn.count_messages(turn.keys))
        return {
            **self._start(turn.session),
            "timestamp": iso_time(asked_at, self._selection.actor.zone) if asked_at else None,
            "question": rows[turn.question].content(),
            "answer": "\n\n".join(answers) or None,
            "outcome": turn.outcome,
            "seconds": turn.seconds,
            "rating": turn.rating,
            "reason": reason and str(reason),
            "prompts": [{"question": row.content(), "answer": row.answer()} for row in prompts],
            "steps": [
                {
                    "node": step.node,
                    "label": step.label,
                    "status": step.status,
                    "count": step.rounds,
                    "ms": step.ms if step.ms is None else round(step.ms),
                    "error": rows[step.failure].error() or None if step.failure in rows else None,
                }
                for step in turn.steps()
            ],
        }


class ConversationExport(Export):
    """Writes each line in pieces, since a conversation has no limit on its size."""

    formats = ("jsonl",)

    def _lines(self, selection: Selection, group: Sessions) -> Iterator[bytes]:
        matching = (session for session, _ in Scan(selection, group).sessions())
        sessions = [session for session in matching if self._selection.allows(session.id)]
        whole = self._selection.with_filter(HistoryFilter())
        keys = (key for turn in Scan(whole, sessions).turns() for key in turn.dialogue)
        by_session = groupby(whole.load(keys), lambda row: row.key.session_id)
        upcoming = next(by_session, None)
        for session in sessions:
            about = {"sessionName": text(session.name), "status": text(session.status)}
            yield json_line(self._start(session) | about).removesuffix(b"}\n") + b',"messages":['
            if upcoming and upcoming[0] == session.id:
                pieces = self._map(self._encode_messages, upcoming[1], Loaded.size)
                yield from (b"," + piece if n else piece for n, piece in enumerate(pieces))
                upcoming = next(by_session, None)
            yield b"]}\n"

    def _encode_messages(self, row: Loaded) -> bytes:
        """Encode a question or a reply, and after a prompt its answer."""
        messages = [{"role": role, "content": content} for role, content in row.texts()]
        self._counts["rows"] += len(messages)
        return json_line(messages)[1:-2]


EXPORTS = {"message": Export, "turn": TurnExport, "conversation": ConversationExport}
