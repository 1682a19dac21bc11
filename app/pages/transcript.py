"""Prepares a transcript's messages for its template, within limits on each and on the page."""

import time
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import Any, NamedTuple

import orjson
from markupsafe import Markup

from app.history.lists import SEARCH_SECONDS
from app.history.reasons import describe_failure, shorten
from app.history.rows import FAILED, STEP_FAILED, Key, Loaded, as_text, split_reasoning
from app.history.search import Excerpt, around_match
from app.history.transcript import Page, Transcript
from app.history.turns import Turn
from app.pages.markdown import render_markdown
from app.pages.markdown_parser import NotRendered, ParseBudget
from app.pages.text import highlight, is_prose
from db.fold import unescape
from schemas.common.feedback import Feedback, read_feedback

# The most characters shown of a message's text, and of each extra: reasoning, tool results,
# metadata and labels.
MAX_CHARACTERS = 8000
# The extras on a page share PAGE_CHARACTERS. Once that is used up, each gets MIN_CHARACTERS.
# Folded rows share as much again, for their text too.
PAGE_CHARACTERS, MIN_CHARACTERS = 400_000, 500
PAGE_STEPS = 100_000

# A label's HTML is about this long.
_LABEL_CHARACTERS = 30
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
    turn: Turn
    key: Key
    is_folded: bool
    role: str
    status: str | None
    reasoning: Text | None
    content: Text
    # Whether the stored text has JSON's escapes, which `content` shows as their characters.
    has_escapes: bool
    hierarchy: list[dict[str, str]]
    tags: list[dict[str, str]]
    feedback: Feedback | None
    # Tool results and metadata as indented text, by title.
    details: dict[str, str]
    # Whether labels or details were cut.
    has_more_details: bool
    # A person's answer to a prompt, and their name.
    answer: Text | None
    answered_by: str
    # For a folded row that failed, a sentence that says why.
    failure: Markup | None
    # A search word in the text that was cut.
    later_match: Excerpt | None = None


class Section(NamedTuple):
    """What a page shows of one turn: the messages before its steps, those, and the rest."""

    turn: Turn
    before: list[Entry]
    folded: list[Entry]
    after: list[Entry]


def read_sections(
    transcript: Transcript, page: Page, words: Sequence[str], target: str
) -> Iterator[Section]:
    """Yield a page's turns. `target` is the UUID of the message at which it opens."""
    for turn, own in groupby(_read_entries(transcript, page, words, target), lambda e: e.turn):
        entries = list(own)
        # The steps stand at their first failure, which must not seem to precede its cause.
        places = [n for n, entry in enumerate(entries) if entry.failure]
        places += (n for n, entry in enumerate(entries) if entry.is_folded)
        place = places[0] if places else len(entries)
        before = [entry for entry in entries[:place] if not entry.is_folded]
        after = [entry for entry in entries[place:] if not entry.is_folded]
        yield Section(turn, before, [entry for entry in entries if entry.is_folded], after)


def _read_entries(
    transcript: Transcript, page: Page, words: Sequence[str], target: str
) -> Iterator[Entry]:
    deadline = time.monotonic() + SEARCH_SECONDS
    messages, folded = _Formatter(words, is_folded=False), _Formatter(words, is_folded=True)

    def to_entry(turn: Turn, row: Loaded, published: dict[str, Any]) -> tuple[Entry, str]:
        return (folded if turn.is_folded(row.key) else messages).to_entry(turn, row, published)

    for entry, omitted in transcript.read(page, to_entry):
        match = None
        if words and omitted and (time.monotonic() < deadline or entry.id.lower() == target):
            match = around_match(Excerpt(entry.id, entry.key.time, entry.role, omitted), words)
        yield entry._replace(later_match=match and match._replace(starts_late=True))


class _Formatter:
    """Formats either the messages of a page or its folded rows, within their shared limits."""

    def __init__(self, words: Sequence[str], is_folded: bool) -> None:
        self._words = words
        self._is_folded = is_folded
        self._budget = ParseBudget(PAGE_STEPS)
        self._characters = PAGE_CHARACTERS
        self._was_cut = False

    def to_entry(self, turn: Turn, row: Loaded, published: dict[str, Any]) -> tuple[Entry, str]:
        """Return the entry, and the part of its text that it leaves out."""
        role, metadata = published["role"] or "", published["metadata"]
        is_reply = role == "assistant" and not self._is_folded
        stored = row.content()
        is_typed = is_prose(role, stored) and not (role == "user" and turn.has_no_message)
        readable = stored if is_typed else _read_escapes(stored)
        reasoning, content = split_reasoning(readable) if is_reply else ("", readable)
        reasoning_length = len(self._cut([reasoning]))
        length = len(self._cut([content])) if self._is_folded else MAX_CHARACTERS
        self._was_cut = False
        has_failed = row.key.flags & (FAILED | STEP_FAILED)
        feedback, answer = read_feedback(metadata), row.answer()
        answer_text = "" if answer is None else as_text(answer)
        entry = Entry(
            id=published["id"],
            turn=turn,
            key=row.key,
            is_folded=self._is_folded,
            role=role,
            status=published["status"],
            reasoning=self._unformatted(reasoning, reasoning_length) if reasoning else None,
            content=self._reply(content) if is_reply else self._unformatted(content, length),
            has_escapes=readable != stored,
            hierarchy=self._labels(published.get("hierarchy", [])),
            tags=self._labels(published.get("tags", [])),
            feedback=feedback and feedback._replace(content=self._cut([feedback.content or ""])),
            details={
                name: self._cut(_outline(published[key]))
                for name, key in _DETAILS.items()
                if published.get(key)
            },
            has_more_details=self._was_cut,
            answer=None if answer is None else self._unformatted(answer_text, MAX_CHARACTERS),
            answered_by=as_text(metadata.get("resolvedByUserName") or "")[:255],
            failure=self._failure(row) if self._is_folded and has_failed else None,
        )
        omitted = _after(reasoning, reasoning_length), _after(content, length)
        return entry, "".join((*omitted, _after(answer_text, MAX_CHARACTERS)))

    def _failure(self, row: Loaded) -> Markup:
        error = row.error() if row.key.flags & STEP_FAILED else row.content()
        return highlight(describe_failure(row.key, unescape(shorten(error))), self._words)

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


def _read_escapes(text: str) -> str:
    """Read the escapes in as much of a text as a page can show."""
    shown = 12 * MAX_CHARACTERS
    return unescape(text[:shown]) + text[shown:]


def _after(text: str, limit: int) -> str:
    """Return the text beyond the limit, with some overlap for a phrase that spans the cut."""
    return text[max(0, limit - 100) :] if len(text) > limit else ""


def _outline(value: Any, indent: str = "\n", starts_line: bool = True) -> Iterator[str]:
    """Yield a JSON value as indented lines, with its strings as they read."""
    if value and isinstance(value, str):
        yield _read_escapes(value)[: MAX_CHARACTERS + 1].replace("\n", indent[:20])
    elif value and isinstance(value, dict | list):
        items = value.items() if isinstance(value, dict) else ((None, each) for each in value)
        for number, (key, item) in enumerate(items):
            label = "- " if key is None else f"{key}: "
            yield label if starts_line and number == 0 else indent + label
            yield from _outline(item, indent + "  ", starts_line=key is None)
    else:
        yield orjson.dumps(value).decode()
