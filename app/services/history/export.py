"""Exports a selection as JSON Lines or CSV, session by session and in flat memory."""

import codecs
import csv
import io
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from datetime import tzinfo
from typing import Any, NamedTuple

import orjson

from app.services.fairness import paced_map
from app.services.history.selection import Selection
from db.drupal.users import user_names
from db.flowdrop.messages import load_messages
from db.flowdrop.packing import size_of
from db.flowdrop.records import StoredSession
from db.flowdrop.sorted_keys import BY_SESSION_AND_NUMBER
from db.layout.fields import Message
from schemas.common.stored import text
from schemas.flowdrop.message import ExportedMessageSchema, message_values

_SCHEMA = ExportedMessageSchema()
_CHUNK_BYTES = 64 * 1024
_CSV_COLUMNS = (
    *("workflow", "sessionId", "sessionName", "ownerUid", "ownerName"),
    *(
        name
        for name in _SCHEMA.fields
        if name not in ("workflow", "sessionId", "sessionName", "owner")
    ),
)
# A spreadsheet takes a cell that starts with one of these for a formula, even in quotes.
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")


class ExportedRow(NamedTuple):
    session: StoredSession
    owner_name: str | None
    message: Message


class ExportFormat(NamedTuple):
    content_type: str
    header: bytes
    encode: Callable[[dict[str, Any]], bytes]

    def encoder(self, zone: tzinfo, hidden: frozenset[str]) -> Callable[[ExportedRow], bytes]:
        def encode(row: ExportedRow) -> bytes:
            values = message_values(row.message, row.session.uuid, zone, hidden)
            values["workflow"], values["sessionName"] = (
                text(row.session.workflow),
                text(row.session.name),
            )
            values["owner"] = {"uid": row.session.owner, "name": row.owner_name}
            return self.encode(_SCHEMA.dump(values))

        return encode


def export_lines(selection: Selection, chosen: ExportFormat) -> Iterator[bytes]:
    """Yield each message's line, in short stretches that let other requests run."""
    encode = chosen.encoder(selection.actor.zone, selection.hidden)
    return paced_map(encode, exported_rows(selection), lambda row: size_of(row.message))


def exported_rows(
    selection: Selection, on_sessions: Callable[[int], object] = int
) -> Iterator[ExportedRow]:
    """Yield the selected messages in order. `on_sessions` is told of each group that is done."""
    for group in selection.session_groups():
        sessions = {session.id: session for session in group}
        names = user_names(selection.store, {session.owner for session in group})
        for batch in selection.ordered_keys(group, BY_SESSION_AND_NUMBER):
            for message in load_messages(selection.store, [key.id for key in batch]):
                if session := sessions.get(message.session_id):
                    yield ExportedRow(session, names.get(session.owner), message)
        on_sessions(len(group))


def in_chunks(parts: Iterable[bytes]) -> Generator[bytes, None, None]:
    """Join small parts into chunks that are worth a write."""
    chunk = bytearray()
    for part in parts:
        chunk += part
        if len(chunk) >= _CHUNK_BYTES:
            yield bytes(chunk)
            chunk.clear()
    yield bytes(chunk)


def _json_line(row: dict[str, Any]) -> bytes:
    return orjson.dumps(row, option=orjson.OPT_APPEND_NEWLINE)


def _csv_row(row: dict[str, Any]) -> bytes:
    row |= {"ownerUid": row["owner"]["uid"], "ownerName": row["owner"]["name"]}
    return _csv_line([_cell(row.get(name)) for name in _CSV_COLUMNS])


def _csv_line(cells: Sequence[str]) -> bytes:
    line = io.StringIO()
    csv.writer(line).writerow(cells)
    return line.getvalue().encode()


def _cell(value: object) -> str:
    cell = (
        value if isinstance(value, str) else "" if value is None else orjson.dumps(value).decode()
    )
    return f"'{cell}" if cell.startswith(_FORMULA_STARTS) else cell


FORMATS = {
    "jsonl": ExportFormat("application/jsonl; charset=utf-8", b"", _json_line),
    "csv": ExportFormat(
        "text/csv; charset=utf-8", codecs.BOM_UTF8 + _csv_line(_CSV_COLUMNS), _csv_row
    ),
}
