"""Exports a selection as JSON Lines or CSV, session by session and in flat memory."""

import codecs
import csv
import io
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple

import orjson

from app.fairness import paced_map
from app.services.history.audit import audited_export
from app.services.history.selection import Selection
from db.drupal.users import user_names
from db.flowdrop.messages import load_messages
from db.flowdrop.packing import size_of
from db.flowdrop.records import StoredSession
from db.flowdrop.sorted_keys import BY_SESSION_AND_NUMBER
from db.layout.fields import Message
from schemas.common.lines import json_line
from schemas.common.stored import text
from schemas.flowdrop.message import ExportedMessageSchema, message_values

EXCEL_CELL_LENGTH = 32_767
# Besides the header.
EXCEL_ROWS = 1_048_575
# These end an export that broke off. Each is left unclosed, so that a parser fails on it.
_BROKEN_JSON = b'{"error": "This export broke off here, and is incomplete."\n'
_BROKEN_CSV = b'"ERROR: This export broke off here, and is incomplete.\r\n'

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


class ExportFormat(NamedTuple):
    content_type: str
    header: bytes
    # Takes a row, and the export's counts.
    encode: Callable[[dict[str, Any], Counter[str]], bytes]
    error_line: bytes


class _Row(NamedTuple):
    session: StoredSession
    owner_name: str | None
    message: Message


def export_chunks(
    selection: Selection,
    chosen: ExportFormat,
    counts: Counter[str],
    on_sessions: Callable[[int], object] = int,
) -> Iterator[bytes]:
    """Yield the export, and count its `rows`, `sessions` and `long_cells`.

    `on_sessions` is told of each group of sessions that is done.
    """
    actor, last_session = selection.actor, None

    def encode(row: _Row) -> bytes:
        nonlocal last_session
        session = row.session
        counts["rows"] += 1
        if session is not last_session:
            counts["sessions"] += 1
            last_session = session
        values = message_values(row.message, session.uuid, actor.zone, selection.hidden)
        values["workflow"], values["sessionName"] = text(session.workflow), text(session.name)
        values["owner"] = {"uid": session.owner, "name": row.owner_name}
        return chosen.encode(_SCHEMA.dump(values), counts)

    rows = _rows(selection, on_sessions)
    # A command shares its process with no one, so it need not pause.
    lines = map(encode, rows) if actor.is_operator else paced_map(encode, rows, _size)
    return in_chunks(chain([chosen.header], lines), chosen.error_line)


def download_chunks(selection: Selection, chosen: ExportFormat) -> Generator[bytes, None, None]:
    """Yield the export, and log it once the last chunk has been taken."""
    with audited_export(selection.audit) as counts:
        yield from export_chunks(selection, chosen, counts)


def in_chunks(parts: Iterable[bytes], error_line: bytes = _BROKEN_JSON) -> Iterator[bytes]:
    """Join small parts into chunks that are worth a write.

    If the parts fail after a chunk has gone out, `error_line` follows. Neither a redirected output
    nor a response over HTTP/1.0 has another way to show that it is incomplete.
    """
    chunk, has_begun = bytearray(), False
    try:
        for part in parts:
            chunk += part
            if len(chunk) >= _CHUNK_BYTES:
                yield bytes(chunk)
                chunk, has_begun = bytearray(), True
    except (Exception, KeyboardInterrupt):
        if has_begun:
            yield bytes(chunk) + error_line
        raise
    yield bytes(chunk)


def _rows(selection: Selection, on_sessions: Callable[[int], object]) -> Iterator[_Row]:
    for group in selection.session_groups():
        sessions = {session.id: session for session in group}
        names = user_names(selection.store, {session.owner for session in group})
        for batch in selection.ordered_keys(group, BY_SESSION_AND_NUMBER):
            for message in load_messages(selection.store, [key.id for key in batch]):
                if session := sessions.get(message.session_id):
                    yield _Row(session, names.get(session.owner), message)
        on_sessions(len(group))


def _size(row: _Row) -> int:
    return size_of(row.message)


def _csv_row(row: dict[str, Any], counts: Counter[str]) -> bytes:
    row |= {"ownerUid": row["owner"]["uid"], "ownerName": row["owner"]["name"]}
    cells = ["" if value is None else _cell(value) for value in map(row.get, _CSV_COLUMNS)]
    line = _csv_line(cells)
    if len(line) > EXCEL_CELL_LENGTH:
        # Excel counts UTF-16 units, of which an emoji has two.
        lengths = (len(cell.encode("utf-16-le")) // 2 for cell in cells)
        counts["long_cells"] += sum(length > EXCEL_CELL_LENGTH for length in lengths)
    return line


def _csv_line(cells: Sequence[str]) -> bytes:
    line = io.StringIO()
    csv.writer(line).writerow(cells)
    return line.getvalue().encode()


def _cell(value: object) -> str:
    cell = value if isinstance(value, str) else orjson.dumps(value).decode()
    return f"'{cell}" if cell.startswith(_FORMULA_STARTS) else cell


FORMATS = {
    "jsonl": ExportFormat(
        "application/jsonl; charset=utf-8", b"", lambda row, _: json_line(row), _BROKEN_JSON
    ),
    "csv": ExportFormat(
        "text/csv; charset=utf-8", codecs.BOM_UTF8 + _csv_line(_CSV_COLUMNS), _csv_row, _BROKEN_CSV
    ),
}
