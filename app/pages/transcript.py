"""Prepares a transcript's messages for its template."""

from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import Any, NamedTuple

from markupsafe import Markup

from app.pages.text import highlight, render_markdown
from db.layout.fields import Message
from schemas.common.feedback import Feedback, read_feedback

MAX_CHARACTERS = 8000
MAX_LABELS = 20


class Entry(NamedTuple):
    """A message as the poll publishes it, cut to what a page shows."""

    id: str
    row_id: int
    role: str | None
    status: str | None
    time: int
    node: str | None
    html: Markup
    omitted_characters: int
    hierarchy: list[dict[str, str]]
    tags: list[dict[str, str]]
    feedback: Feedback | None
    is_log: bool


def in_runs(entries: Iterable[Entry]) -> list[list[Entry]]:
    """Return the messages in runs: of log rows, and of the chat itself."""
    return [list(run) for _, run in groupby(entries, lambda entry: entry.is_log)]


def to_entry(words: Sequence[str], row: dict[str, Any], stored: Message) -> Entry:
    is_log = row["role"] == "log" or row.get("display") in ("log", "hidden")
    shown = row["content"][:MAX_CHARACTERS]
    feedback = read_feedback(row["metadata"])
    if feedback and feedback.content:
        feedback = feedback._replace(content=feedback.content[:MAX_CHARACTERS])
    return Entry(
        row["id"],
        stored.id,
        row["role"],
        row["status"],
        stored.timestamp,
        row["nodeId"],
        (highlight if is_log else render_markdown)(shown, words),
        len(row["content"]) - len(shown),
        row.get("hierarchy", [])[:MAX_LABELS],
        row.get("tags", [])[:MAX_LABELS],
        feedback,
        is_log,
    )
