"""Packs each message into one value in SQL: 556 µs for 50 rows, against 1,146 µs unpacked.

PyMySQL parses in Python, column by column. A packed row also serves as a cache key, and is
often never unpacked. To every other module, a `MessageRow` is opaque.
"""

from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

from more_itertools import intersperse
from sqlalchemy import ColumnElement, LargeBinary, bindparam, case, cast, func

from db.layout.fields import MESSAGE_COLUMNS, Message
from db.layout.tables import ZERO, literal_bytes

# A packed message, or a `Message` that was too large to pack.
MessageRow = Hashable

LONG_FIELDS = tuple(name for name, column in MESSAGE_COLUMNS.items() if column.long)

# Valid UTF-8 holds none of these bytes. In damaged text, the third replaces the other two.
_SEPARATOR, _NULL, _DAMAGE = b"\xff", b"\xfe", b"\xfd"
_IS_NUMBER = [name in MESSAGE_COLUMNS and MESSAGE_COLUMNS[name].integer for name in Message._fields]


class LargeRow(NamedTuple):
    """Stands for a row that is above the cap, or above the server's max_allowed_packet."""

    id: int
    size: int


def pack(values: Mapping[str, ColumnElement[Any]]) -> ColumnElement[Any]:
    """Return the SQL for a row, given its fields. The statement takes the parameter `cap`."""
    lengths = (func.coalesce(func.length(values[n]), ZERO) for n in LONG_FIELDS if n in values)
    size = sum(lengths, ZERO)
    parts = [
        _escape(values[name], is_number) if name in values else literal_bytes(_NULL)
        for name, is_number in zip(Message._fields, _IS_NUMBER, strict=True)
    ]
    packed = case((size <= bindparam("cap", None), _join(parts)))
    stand_in = values["id"], size
    return func.coalesce(packed, _join([literal_bytes(b""), *map(_bytes, stand_in)]))


def as_large(row: Any) -> LargeRow | None:
    """Return what stands for the row, if the server did not pack it."""
    return LargeRow(*map(int, row[1:].split(_SEPARATOR))) if row[0] == _SEPARATOR[0] else None


def size_of(row: Any) -> int:
    """Return about how many bytes of text a row holds, or stands for."""
    if isinstance(row, Message):
        return sum(len(value) for value in row if isinstance(value, bytes))
    large = as_large(row)
    return large.size if large else len(row)


def unpack(row: Any) -> Message:
    if isinstance(row, Message):
        return row
    parts = [None if part == _NULL else part for part in row.split(_SEPARATOR)]
    return Message._make(
        [int(part or 0) if number else part for part, number in zip(parts, _IS_NUMBER, strict=True)]
    )


def _escape(value: ColumnElement[Any], is_number: bool) -> ColumnElement[Any]:
    escaped = _bytes(value)
    if not is_number:  # Any text column may be binary on some site.
        for reserved in (_SEPARATOR, _NULL):
            escaped = func.replace(escaped, literal_bytes(reserved), literal_bytes(_DAMAGE))
    # Not COALESCE: CAST also gives NULL for a value above max_allowed_packet.
    return case((value.is_(None), literal_bytes(_NULL)), else_=escaped)


def _join(parts: list[ColumnElement[Any]]) -> ColumnElement[Any]:
    return func.concat(*intersperse(literal_bytes(_SEPARATOR), parts))


def _bytes(value: ColumnElement[Any]) -> ColumnElement[Any]:
    return cast(value, LargeBinary)
