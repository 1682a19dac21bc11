"""Splits a message's metadata into what is published, lifted and withheld."""

from typing import Any, NamedTuple

from schemas.common.limits import size_limit
from schemas.common.stored import read_json

# Each key is looked at in Python, during which no other request runs.
MAX_KEYS = 10_000

_LIFTED = frozenset({"hierarchy", "tags", "display", "origin", "toolArtifacts", "tool_artifacts"})


class Metadata(NamedTuple):
    published: dict[str, Any]
    # The keys that belong at the top level of a row.
    lifted: dict[str, Any]
    # If it is past a limit, both of those are empty.
    is_omitted: bool = False


def is_private(key: str) -> bool:
    """Artifacts held during a pause must stay private, and the key they wait under is unknown."""
    return key.startswith("_") or "artifact" in key.lower()


def split_metadata(raw: bytes | None, hidden: frozenset[str]) -> Metadata:
    """`hidden` holds further keys to drop, in lower case."""
    stored, is_past_limit = read_json(raw)
    if not isinstance(stored, dict):
        return Metadata({}, {}, is_past_limit)
    if len(stored) > size_limit(MAX_KEYS):
        return Metadata({}, {}, is_omitted=True)
    metadata = Metadata({}, {})
    for key, value in stored.items():
        if key.lower() in hidden:
            continue
        if key in _LIFTED:
            metadata.lifted[key] = value
        elif not is_private(key):
            metadata.published[key] = value
    return metadata
