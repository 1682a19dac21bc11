"""Reads the feedback that a workflow stored in a message's metadata."""

from collections.abc import Mapping
from typing import Any, NamedTuple

KEY = "feedback"
HELPFUL, UNHELPFUL = RATINGS = ("THUMBS_UP", "THUMBS_DOWN")


class Feedback(NamedTuple):
    """A message's feedback. Each field is None unless the metadata holds text for it."""

    id: str | None
    rating: str | None
    content: str | None
    created: str | None

    @property
    def is_helpful(self) -> bool:
        return self.rating == HELPFUL

    @property
    def is_unhelpful(self) -> bool:
        return self.rating == UNHELPFUL


def read_feedback(metadata: Mapping[str, Any]) -> Feedback | None:
    stored = metadata.get(KEY)
    if not stored or not isinstance(stored, dict):
        return None
    values = map(stored.get, ("id", "rating", "content", "createdDate"))
    return Feedback._make(value if value and isinstance(value, str) else None for value in values)
