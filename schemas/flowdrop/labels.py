"""Hierarchy items and tags."""

from typing import Any

from marshmallow import fields

from schemas.common.base import DictSchema


class HierarchyItemSchema(DictSchema):
    id = fields.String(required=True)
    label = fields.String(required=True)
    icon = fields.String()


class TagSchema(HierarchyItemSchema):
    color = fields.String()
    variant = fields.String()
    type = fields.String()


def sanitize_labels(items: object) -> list[dict[str, Any]]:
    """Keep what the editor can list: an id and a label each, and no id twice."""
    sanitized: dict[str, dict[str, Any]] = {}
    for item in items if isinstance(items, list) else ():
        if isinstance(item, dict):
            words = {key: value for key, value in item.items() if type(value) in (str, int, float)}
            if "id" in words and "label" in words:
                sanitized.setdefault(str(words["id"]), words)
    return list(sanitized.values())
