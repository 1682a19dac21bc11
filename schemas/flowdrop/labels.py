"""Hierarchy items and tags."""

import orjson
from marshmallow import Schema, fields

MAX_LABELS = 10_000


class HierarchyItemSchema(Schema):
    id = fields.String(required=True)
    label = fields.String(required=True)
    icon = fields.String()


class TagSchema(HierarchyItemSchema):
    color = fields.String()
    variant = fields.String()
    type = fields.String()


# The keys of an item, by the list's key in a message.
LABEL_KEYS = {"hierarchy": tuple(HierarchyItemSchema().fields), "tags": tuple(TagSchema().fields)}


def sanitize_labels(name: str, items: object) -> list[dict[str, str]]:
    """Keep what the editor can list: known keys with text, an id and a label each, no id twice."""
    sanitized: dict[str, dict[str, str]] = {}
    for item in items if isinstance(items, list) else ():
        if not isinstance(item, dict):
            continue
        words = {}
        for key in LABEL_KEYS[name]:
            value = item.get(key)
            if type(value) in (str, int, float):
                words[key] = str(value)
            elif type(value) is orjson.Fragment:  # An integer beyond 64 bits.
                words[key] = orjson.dumps(value).decode()
        if "id" in words and "label" in words:
            sanitized.setdefault(words["id"], words)
    return list(sanitized.values())
