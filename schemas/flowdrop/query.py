"""The poll's query. No value is ever refused: what cannot be read is left out."""

import re
from typing import Any

from marshmallow import EXCLUDE, Schema, fields

LARGEST = 2**63 - 1
MAX_WAIT_SECONDS = 30

_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


def parse_uuid(value: str) -> str | None:
    value = value.lower()
    return value if _UUID.fullmatch(value) else None


def parse_cursor(value: str) -> int | None:
    if not (value.isascii() and value.isdigit()):
        return None
    return min(int(value.lstrip("0")[:20] or 0), LARGEST)


class Cursor(fields.Integer):
    def _deserialize(self, value: str, attr: Any, data: Any, **kwargs: Any) -> Any:
        return parse_cursor(value)


class Limit(fields.Integer):
    def __init__(self, default: int, most: int) -> None:
        text = f"Clamped to 1..{most}. Anything but an integer means the default."
        super().__init__(load_default=default, metadata={"description": text})
        self._most = most

    def _deserialize(self, value: str, attr: Any, data: Any, **kwargs: Any) -> Any:
        match = re.fullmatch(r"\s*([+-]?)([0-9]+)\s*", value)
        if not match:
            return self.load_default
        return 1 if match[1] == "-" else min(parse_cursor(match[2]) or 1, self._most)


class Switch(fields.Boolean):
    def _deserialize(self, value: str, attr: Any, data: Any, **kwargs: Any) -> bool:
        return value.strip().lower() in ("true", "1", "yes", "on")


class Wait(fields.Float):
    def _deserialize(self, value: str, attr: Any, data: Any, **kwargs: Any) -> float:
        is_number = re.fullmatch(r"[0-9]+\.?[0-9]*|\.[0-9]+", value)
        return min(float(value), MAX_WAIT_SECONDS) if is_number else 0


class _SinceSchema(Schema):
    class Meta:
        unknown = EXCLUDE

    since = Cursor(metadata={"description": "Rows above this sequence number. Digits only."})


class StreamQuerySchema(_SinceSchema):
    updates = Switch(metadata={"description": "Also send edited rows, in `update` events."})


class PageQuerySchema(_SinceSchema):
    before = Cursor(metadata={"description": "The newest rows below this one. Digits only."})
    latest = Switch(metadata={"description": "The newest rows; the cursors are ignored."})
    wait = Wait(
        metadata={"description": f"With `since`: seconds, up to {MAX_WAIT_SECONDS}, to await news."}
    )
    limit = Limit(default=50, most=100)


class PlaygroundQuerySchema(PageQuerySchema):
    limit = Limit(default=100, most=500)
