"""Flowise's filters. One definition serves GET and DELETE, so that they select the same rows."""

import json
import re
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any

from marshmallow import EXCLUDE, RAISE, Schema, ValidationError, fields, validate

from schemas.common.dates import parse_iso
from schemas.common.feedback import RATINGS

CHAT_TYPES = ("INTERNAL", "EXTERNAL", "EVALUATION", "MCP", "SCHEDULED", "WEBHOOK")
# An empty one of these matches nothing: a script whose variable is unset must not get everything.
_IDENTIFIERS = ("chatId", "sessionId", "messageId", "memoryType")


class Instant(fields.DateTime):
    def _deserialize(self, value: str, attr: Any, data: Any, **kwargs: Any) -> datetime:
        try:
            return parse_iso(value, UTC)[0]
        except ValueError:
            examples = "2025-01-13 or 2025-01-13T11:28:36Z"
            raise ValidationError(f"Not an ISO 8601 date, such as {examples}.") from None


class Word(fields.String):
    """One of a few words, in any letter case."""

    def __init__(self, *choices: str, **options: Any) -> None:
        super().__init__(validate=validate.OneOf(choices), **options)

    def _deserialize(self, value: Any, attr: Any, data: Any, **kwargs: Any) -> str:
        return super()._deserialize(value, attr, data, **kwargs).upper()


def _count(description: str) -> fields.Integer:
    return fields.Integer(
        validate=validate.Range(1, 2**31 - 1), metadata={"description": description}
    )


class _FilterSchema(Schema):
    chatflowid = fields.String(metadata={"description": "The workflow's machine name."})
    chatType = fields.List(Word(*CHAT_TYPES))
    chatId = fields.String()
    sessionId = fields.String()
    memoryType = fields.String()
    messageId = fields.String()
    startDate = Instant()
    endDate = Instant()
    feedbackType = fields.List(Word(*RATINGS))
    userId = fields.Integer(
        validate=validate.Range(0, 2**32 - 1), metadata={"description": "The owner's uid."}
    )
    order = Word("ASC", "DESC")


class StatsQuerySchema(_FilterSchema):
    class Meta:
        unknown = EXCLUDE


class ListQuerySchema(StatsQuerySchema):
    feedback = fields.Boolean(metadata={"description": "Adds the `feedback` key to each row."})
    page = _count("From 1. It needs `limit`.")
    limit = _count("Messages on a page or, with `feedback=true`, sessions.")


class DeleteQuerySchema(_FilterSchema):
    """The parameters of DELETE. Unknown ones are refused: ignoring one would delete too much."""

    class Meta:
        unknown = RAISE

    hardDelete = fields.Boolean(metadata={"description": "Also removes log and system rows."})
    isClearFromViewMessageDialog = fields.Boolean(
        metadata={"description": "Refuses to delete more than Flowise's dialog may have shown."}
    )


def load_query(schema: Schema, pairs: Iterable[tuple[str, str]]) -> dict[str, Any]:
    """Parse query parameters. Raises ValidationError, with its messages by parameter."""
    is_strict = schema.unknown == RAISE
    values: dict[str, Any] = {}
    for key, raw in pairs:
        name, value = re.sub(r"\[[0-9]*\]$", "", key), raw.strip()
        items = _items(value) if isinstance(schema.fields.get(name), fields.List) else None
        is_empty = not value or items == []
        if is_empty and is_strict:
            raise ValidationError({name: ["Empty. Give a value, or leave it out."]})
        if is_empty and name not in _IDENTIFIERS:
            continue
        if items:
            values.setdefault(name, []).extend(items)
        elif values.setdefault(name, value) != value and (is_strict or name in schema.fields):
            raise ValidationError({name: ["Given twice, with different values."]})
    query: dict[str, Any] = schema.load(values)
    if "page" in query and "limit" not in query:
        raise ValidationError({"page": ["Needs `limit`, the size of a page."]})
    return query


def explain(error: ValidationError) -> str:
    def first(messages: Any) -> str:
        return first(next(iter(messages.values()))) if isinstance(messages, dict) else messages[0]

    return " ".join(f"{name}: {first(why)}" for name, why in error.messages_dict.items())


def _items(value: str) -> list[Any]:
    """Read a JSON array, a JSON string, or words separated by commas."""
    try:
        if value.startswith("["):
            return list(json.loads(value))
        return [word.strip(' "') for word in value.split(",")]
    except (ValueError, RecursionError):
        return [value]  # The schema then names the valid words.
