"""Prepares one page of a transcript."""

from collections.abc import Sequence
from datetime import tzinfo
from itertools import groupby
from typing import Any, NamedTuple

from markupsafe import Markup

from app.pages.text import highlight, render_markdown
from app.services.fairness import paced_map
from db.flowdrop.messages import load_messages
from db.flowdrop.packing import size_of
from db.layout.fields import Message
from db.layout.store import Store
from schemas.flowdrop.message import MessageSchema, message_values

PAGE_SIZE = 100
MAX_CHARACTERS = 8000
MAX_LABELS = 20

_SCHEMA = MessageSchema()
# Rendering Markdown costs about this many times as much, byte for byte, as decoding JSON.
_MARKDOWN_COST = 32


class Entry(NamedTuple):
    """A message as the poll publishes it, cut to what a page shows."""

    id: str
    role: str | None
    status: str | None
    time: int
    node: str | None
    html: Markup
    omitted_characters: int
    hierarchy: list[dict[str, str]]
    tags: list[dict[str, str]]
    rating: object
    comment: str
    is_log: bool


def read_entries(
    store: Store,
    ids: Sequence[int],
    session_uuid: str,
    zone: tzinfo,
    hidden: frozenset[str],
    words: Sequence[str],
) -> list[list[Entry]]:
    """Return the messages in runs: of log rows, and of the chat itself."""

    def to_entry(message: Message) -> Entry:
        return _entry(
            _SCHEMA.dump(message_values(message, session_uuid, zone, hidden)),
            message.timestamp,
            words,
        )

    def cost(message: Message) -> int:
        return size_of(message) + _MARKDOWN_COST * len(message.content or b"")

    entries = paced_map(to_entry, load_messages(store, ids), cost)
    return [list(run) for _, run in groupby(entries, lambda entry: entry.is_log)]


def _entry(row: dict[str, Any], time: int, words: Sequence[str]) -> Entry:
    is_log = row["role"] == "log" or row.get("display") in ("log", "hidden")
    shown = row["content"][:MAX_CHARACTERS]
    feedback = row["metadata"].get("feedback")
    feedback = feedback if isinstance(feedback, dict) else {}
    comment = feedback.get("content")
    return Entry(
        row["id"],
        row["role"],
        row["status"],
        time,
        row["nodeId"],
        (highlight if is_log else render_markdown)(shown, words),
        len(row["content"]) - len(shown),
        row.get("hierarchy", [])[:MAX_LABELS],
        row.get("tags", [])[:MAX_LABELS],
        feedback.get("rating"),
        comment[:MAX_CHARACTERS] if isinstance(comment, str) else "",
        is_log,
    )
