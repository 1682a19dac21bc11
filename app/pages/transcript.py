"""Prepares a transcript's messages for its template, within limits on each and on the page."""

import re
import time
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import Any, NamedTuple

import orjson
from markupsafe import Markup

from app.history.conversations import SEARCH_SECONDS
from app.history.search import around_match
from app.history.transcript import Part, Transcript
from app.pages.markdown import render_markdown
from app.pages.markdown_parser import NotRendered, ParseBudget
from app.pages.text import highlight
from db.flowdrop.records import END_OF_REASONING, REASONING_TAGS, Excerpt
from db.layout.fields import Message
from schemas.common.feedback import Feedback, read_feedback

# The most characters shown of a message's text, and of each extra: reasoning, tool results,
# metadata and labels.
MAX_CHARACTERS = 8000
# The extras on a page share PAGE_CHARACTERS. Once that is used up, each gets MIN_CHARACTERS.
PAGE_CHARACTERS, MIN_CHARACTERS = 400_000, 500
PAGE_STEPS = 100_000

# A label's HTML is about this long.
_LABEL_CHARACTERS = 30
_OPENS_REASONING = re.compile(rf"\s*<({'|'.join(REASONING_TAGS)})>")
_DETAILS = {"Tool results": "toolArtifacts", "Metadata": "metadata"}


class Text(NamedTuple):
    html: Markup
    omitted_characters: int
    is_rendered: bool = False
    # Why a reply is shown as plain text, if it could not be rendered.
    why_unformatted: str = ""

    @property
    def is_marked(self) -> bool:
        return "<mark>" in self.html


class Entry(NamedTuple):
    """A message as the poll publishes it, cut to what a page shows."""

    id: str
    row_id: int
    role: str | None
    status: str | None
    time: int
    node: str | None
    is_log: bool
    reasoning: Text | None
    content: Text
    hierarchy: list[dict[str, str]]
    tags: list[dict[str, str]]
    feedback: Feedback | None
    # Tool results and metadata as indented text, by title.
    details: dict[str, str]
    # Whether labels or details were cut.
    has_more_details: bool
    # A search word in the text that was cut.
    later_match: Excerpt | None = None


def read_entries(
    transcript: Transcript, part: Part, words: Sequence[str], target: str
) -> Iterator[Entry]:
    """Yield a page's messages. `target` is the UUID of the one at which it opens."""
    deadline = time.monotonic() + SEARCH_SECONDS
    for entry, omitted in transcript.read(part, _Page(words).to_entry):
        match = None
        if words and (time.monotonic() < deadline or entry.id.lower() == target):
            empty = Excerpt(entry.id, entry.time, (entry.role or "").encode(), "")
            match = around_match(empty, omitted, words)
        yield entry._replace(later_match=match and match._replace(starts_late=True))


def in_runs(entries: Iterable[Entry]) -> list[list[Entry]]:
    """Group consecutive messages by whether they are log rows."""
    return [list(run) for _, run in groupby(entries, lambda entry: entry.is_log)]


class _Page:
    def __init__(self, words: Sequence[str]) -> None:
        self._words = words
        self._budget = ParseBudget(PAGE_STEPS)
        self._characters = PAGE_CHARACTERS
        self._was_cut = False

    def to_entry(self, row: dict[str, Any], stored: Message) -> tuple[Entry, str]:
        """Return the entry, and the part of its text that it leaves out."""
        is_log = row["role"] == "log" or row.get("display") in ("log", "hidden")
        is_reply = row["role"] == "assistant" and not is_log
        reasoning, content = _split_reasoning(row["content"]) if is_reply else ("", row["content"])
        shown_reasoning = self._cut([reasoning])
        self._was_cut = False
        feedback = read_feedback(row["metadata"])
        entry = Entry(
            row["id"],
            stored.id,
            row["role"],
            row["status"],
            stored.timestamp,
            row["nodeId"],
            is_log,
            self._unformatted(reasoning, len(shown_reasoning)) if reasoning else None,
            self._reply(content) if is_reply else self._unformatted(content, MAX_CHARACTERS),
            self._labels(row.get("hierarchy", [])),
            self._labels(row.get("tags", [])),
            feedback and feedback._replace(content=self._cut([feedback.content or ""])),
            {name: self._cut(_outline(row[key])) for name, key in _DETAILS.items() if row.get(key)},
            self._was_cut,
        )
        return entry, _after(reasoning, len(shown_reasoning)) + _after(content, MAX_CHARACTERS)

    def _unformatted(self, text: str, limit: int, why: str = "") -> Text:
        return Text(highlight(text[:limit], self._words), max(0, len(text) - limit), False, why)

    def _reply(self, text: str) -> Text:
        try:
            html = render_markdown(text[:MAX_CHARACTERS], self._words, self._budget)
        except NotRendered as reason:
            return self._unformatted(text, MAX_CHARACTERS, str(reason))
        return Text(html, max(0, len(text) - MAX_CHARACTERS), bool(html))

    def _labels(self, labels: list[dict[str, str]]) -> list[dict[str, str]]:
        padding = " " * _LABEL_CHARACTERS
        room, shown = len(self._cut(padding + each["label"] for each in labels)), []
        for label in labels:
            if (room := room - len(padding + label["label"])) < 0:
                break
            shown.append(label)
        return shown

    def _cut(self, pieces: Iterable[str]) -> str:
        """Join as much of the pieces as the page has room for, and read no further."""
        limit, text = max(MIN_CHARACTERS, min(MAX_CHARACTERS, self._characters)), ""
        for piece in pieces:
            text += piece[: limit + 1]
            if len(text) > limit:
                self._was_cut = True
                break
        self._characters -= min(len(text), limit)
        return text[:limit]


def _after(text: str, limit: int) -> str:
    """Return the text beyond the limit, with some overlap for a phrase that spans the cut."""
    return text[max(0, limit - 100) :] if len(text) > limit else ""


def _split_reasoning(reply: str) -> tuple[str, str]:
    """Return a model's reasoning with its tags, and its answer. Some write only the closing tag."""
    opening = _OPENS_REASONING.match(reply)
    if not opening and "<think>" in reply:
        return "", reply
    closing = f"</{opening[1]}>" if opening else END_OF_REASONING
    reasoning, closed, answer = reply.partition(closing)
    is_in_code = reasoning.count("```") % 2
    if opening or (closed and not is_in_code):
        return reasoning + closed, answer.lstrip("\r\n")
    return "", reply


def _outline(value: Any, indent: str = "\n", starts_line: bool = True) -> Iterator[str]:
    """Yield a JSON value as indented lines, with its strings as they read."""
    if value and isinstance(value, str):
        yield value[: MAX_CHARACTERS + 1].replace("\n", indent[:20])
    elif value and isinstance(value, dict | list):
        items = value.items() if isinstance(value, dict) else ((None, each) for each in value)
        for number, (key, item) in enumerate(items):
            label = "- " if key is None else f"{key}: "
            yield label if starts_line and number == 0 else indent + label
            yield from _outline(item, indent + "  ", starts_line=key is None)
    else:
        yield orjson.dumps(value).decode()
