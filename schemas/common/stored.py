"""Turns stored bytes into values that are safe to publish. Damage gives an empty value."""

import json
from datetime import datetime, tzinfo
from typing import Any, Protocol

import orjson

from schemas.common.limits import PastLimit, size_limit

MAX_DEPTH = 250
# Parsing stops the worker, and each value takes up to 100 bytes of memory.
MAX_VALUES = 1_000_000

# Finding 19 digits in a row this way is ten times as fast as with a regular expression.
_DIGITS_TO_ZERO = bytes.maketrans(b"123456789", b"000000000")
_LONG_INTEGER = b"0" * 19
_LAST_SECOND = 253_402_200_000  # Still in the year 9999 in every zone.


class StoredMessage(Protocol):
    """A named tuple of a message's stored fields."""

    def _asdict(self) -> dict[str, Any]: ...


def text(raw: bytes | None) -> str | None:
    return None if raw is None else raw.decode(errors="replace")


def to_datetime(seconds: int, zone: tzinfo) -> datetime:
    return datetime.fromtimestamp(min(max(seconds, -(2**31)), _LAST_SECOND), zone)


def iso_time(seconds: int, zone: tzinfo) -> str:
    # The cut drops the seconds of a historic offset, as PHP does.
    return to_datetime(seconds, zone).isoformat()[:25]


def parse_json(raw: bytes) -> Any:
    """Parse stored JSON, only to look at it. Raises ValueError, or its subclass PastLimit."""
    if len(raw) > size_limit(MAX_VALUES) and _has_too_many_values(raw):
        raise PastLimit("too many values")
    try:
        return orjson.loads(raw)
    except orjson.JSONDecodeError as error:
        # Valid JSON that is past orjson's own limits: 1,024 levels, and the range of a double.
        if "depth" in error.msg or "infinity" in error.msg:
            raise PastLimit(error.msg) from None
        raise


def decode_json(raw: bytes) -> Any:
    """As `parse_json`, for a value that is to be written out again, exactly."""
    value = parse_json(raw)
    if len(raw) > 2 * MAX_DEPTH and raw.count(b"[") + raw.count(b"{") > MAX_DEPTH:
        try:
            orjson.dumps([[[[value]]]])  # orjson writes 254 levels; a row needs a few of them.
        except orjson.JSONEncodeError:
            raise PastLimit("nested too deeply") from None
    if _LONG_INTEGER in raw.translate(_DIGITS_TO_ZERO):  # orjson rounds integers past 64 bits.
        return json.loads(raw, parse_int=_exact_integer)
    return value


def read_json(raw: bytes | None) -> tuple[Any, bool]:
    """Return the value, or None if it is damaged or past a limit, and whether it is past one."""
    try:
        return (decode_json(raw) if raw else None), False
    except ValueError as error:
        return None, isinstance(error, PastLimit)


def _has_too_many_values(raw: bytes) -> bool:
    """Count the strings, and the commas and opening brackets outside them, without parsing."""
    if _separators(raw) + raw.count(b'"') // 2 <= MAX_VALUES:
        return False
    plain = raw.replace(b"\\\\", b"").replace(b'\\"', b"")
    return (
        plain.count(b'"') > 2 * MAX_VALUES
        or _separators(b"".join(plain.split(b'"')[::2])) > MAX_VALUES
    )


def _separators(raw: bytes) -> int:
    return raw.count(b",") + raw.count(b"[") + raw.count(b"{")


def _exact_integer(digits: str) -> int | orjson.Fragment:
    number = int(digits)
    return number if -(2**63) <= number < 2**64 else orjson.Fragment(digits)
