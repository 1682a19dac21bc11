"""Writes rows as JSON Lines or CSV, in chunks."""

import codecs
import csv
import io
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import orjson

from schemas.common.lines import json_line

EXCEL_CELL_LENGTH = 32_767
# Excel's most rows, not counting the header.
EXCEL_ROWS = 1_048_575
# These end an export that broke off. Each is left unclosed, so that a parser fails on it.
_BROKEN_JSON = b'{"error": "This export broke off here, and is incomplete."\n'
_BROKEN_CSV = b'"ERROR: This export broke off here, and is incomplete.\r\n'

_CHUNK_BYTES = 64 * 1024
# A spreadsheet takes a cell that starts with one of these for a formula, even in quotes.
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")


class Format(NamedTuple):
    content_type: str
    # Takes the columns.
    header: Callable[[Sequence[str]], bytes]
    # Takes a row, the columns, and the export's counts.
    encode: Callable[[Mapping[str, Any], Sequence[str], Counter[str]], bytes]
    error_line: bytes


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


def _csv_row(row: Mapping[str, Any], columns: Sequence[str], counts: Counter[str]) -> bytes:
    if owner := row.get("owner"):
        row = {**row, "ownerUid": owner["uid"], "ownerName": owner["name"]}
    cells = ["" if value is None else _cell(value) for value in map(row.get, columns)]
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
    "jsonl": Format(
        "application/jsonl; charset=utf-8",
        lambda _: b"",
        lambda row, *_: json_line(row),
        _BROKEN_JSON,
    ),
    "csv": Format(
        "text/csv; charset=utf-8",
        lambda columns: codecs.BOM_UTF8 + _csv_line(columns),
        _csv_row,
        _BROKEN_CSV,
    ),
}


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
