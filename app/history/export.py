"""Exports a selection by message, turn or conversation, session by session and in flat memory."""

from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from itertools import chain, groupby
from operator import attrgetter
from typing import Any, TypeVar

from app.fairness import paced_map
from app.history.audit import audited_export
from app.history.formats import FORMATS, in_chunks
from app.history.selection import KeyBatches, Selection
from app.history.turns import batched
from db.drupal.users import user_names
from db.flowdrop.messages import load_messages
from db.flowdrop.packing import size_of
from db.flowdrop.records import StoredSession, Turn
from db.layout.fields import Message
from schemas.common.lines import json_line
from schemas.common.stored import iso_time, text
from schemas.flowdrop.message import ExportedMessageSchema, message_values

T = TypeVar("T")
Sessions = Sequence[StoredSession]

_SCHEMA = ExportedMessageSchema()
_LOADED_AT_ONCE = 200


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
                yield from self._lines(group)
                on_sessions(len(group))

        return in_chunks(lines(), self._format.error_line)

    def download(self) -> Generator[bytes, None, None]:
        """Yield the export, and log it once the last chunk has been taken."""
        with audited_export(self._selection.audit) as counts:
            yield from self.chunks(counts)

    def _lines(self, group: Sessions) -> Iterator[bytes]:
        selection, sessions = self._selection, {session.id: session for session in group}

        def encode(message: Message) -> bytes:
            session = sessions[message.session_id]
            values = message_values(message, session.uuid, selection.actor.zone, selection.hidden)
            values |= self._start(session) | {"sessionName": text(session.name)}
            self._counts["rows"] += 1
            return self._encode(_SCHEMA.dump(values))

        return self._map(encode, self._load(selection.ordered_keys(group)), size_of)

    def _start(self, session: StoredSession) -> dict[str, Any]:
        """Count the session, and return what each of its lines says of it."""
        self._counts["sessions"] += session is not self._last_session
        self._last_session = session
        owner = {"uid": session.owner, "name": self._names.get(session.owner)}
        return {"sessionId": session.uuid, "workflow": text(session.workflow), "owner": owner}

    def _encode(self, row: dict[str, Any]) -> bytes:
        return self._format.encode(row, self.columns, self._counts)

    def _load(self, batches: KeyBatches) -> Iterator[Message]:
        """Yield the messages, but none that has moved to another session since it was selected."""
        for batch in batches:
            sessions = {key.id: key.session_id for key in batch}
            messages = load_messages(self._selection.store, list(sessions))
            yield from (each for each in messages if each.session_id == sessions[each.id])

    def _map(
        self, encode: Callable[[T], bytes], items: Iterable[T], size: Callable[[T], int]
    ) -> Iterator[bytes]:
        # A command shares its process with no one, so it need not pause.
        is_alone = self._selection.actor.is_operator
        return map(encode, items) if is_alone else paced_map(encode, items, size)


class TurnExport(Export):
    columns = (
        *("sessionId", "workflow", "ownerUid", "ownerName", "timestamp"),
        *("question", "answer", "outcome", "seconds", "rating"),
    )

    def _lines(self, group: Sessions) -> Iterator[bytes]:
        turns = self._selection.confirmed_turns(group)
        rows = chain.from_iterable(map(self._with_texts, batched(turns, _LOADED_AT_ONCE)))
        return self._map(self._encode_turn, rows, lambda row: sum(map(len, row[1])))

    def _with_texts(self, turns: list[Turn]) -> Iterator[tuple[Turn, list[bytes]]]:
        """Yield each turn with its question and replies, unless the question has been deleted."""
        keys = {key: turn for turn in turns for key in (turn.question, *turn.replies)}
        turn_of = {key.id: turn for key, turn in keys.items()}
        messages = self._load(batched(keys, _LOADED_AT_ONCE))
        for turn, rows in groupby(messages, lambda message: turn_of[message.id]):
            texts = {message.id: message.content or b"" for message in rows}
            if turn.question.id in texts:
                yield turn, list(texts.values())

    def _encode_turn(self, row: tuple[Turn, list[bytes]]) -> bytes:
        turn, (question, *replies) = row
        asked_at = turn.question.time
        self._counts.update(turns=1, rows=1 + len(replies))
        return self._encode(
            {
                **self._start(turn.session),
                "timestamp": iso_time(asked_at, self._selection.actor.zone) if asked_at else None,
                "question": text(question),
                "answer": text(b"\n\n".join(replies)) if replies else None,
                "outcome": turn.outcome,
                "seconds": turn.seconds,
                "rating": turn.rating,
            }
        )


class ConversationExport(Export):
    """Writes each line in pieces, since a conversation has no limit on its size."""

    formats = ("jsonl",)

    def _lines(self, group: Sessions) -> Iterator[bytes]:
        sessions = self._selection.matching_sessions(group)
        keys = self._selection.dialogue_keys(sessions)
        by_session = groupby(self._load(keys), attrgetter("session_id"))
        upcoming = next(by_session, None)
        for session in sessions:
            about = {"sessionName": text(session.name), "status": text(session.status)}
            yield json_line(self._start(session) | about).removesuffix(b"}\n") + b',"messages":['
            if upcoming and upcoming[0] == session.id:
                pieces = self._map(self._encode_message, upcoming[1], size_of)
                yield from (b"," + piece if n else piece for n, piece in enumerate(pieces))
                upcoming = next(by_session, None)
            yield b"]}\n"

    def _encode_message(self, message: Message) -> bytes:
        self._counts["rows"] += 1
        return json_line({"role": text(message.role), "content": text(message.content) or ""})[:-1]


EXPORTS = {"message": Export, "turn": TurnExport, "conversation": ConversationExport}
