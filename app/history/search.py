"""Matches search words against texts, in short chunks that let other requests run between."""

import re
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from typing import NamedTuple

from app.fairness import heavy_work, paced_map
from app.history.rows import Key, Loaded, split_reasoning
from app.history.selection import Selection
from db.flowdrop.keys import MATCHES
from db.flowdrop.search import SHORT_BYTES, read_candidates
from db.fold import find_spans, fold_word, found_words

MAX_WORDS = 16

_QUOTES = re.compile("[\u201c-\u201f«»\u2039\u203a《-』〝-〟\uff02｢｣]")
# A single quotation mark is an apostrophe, unless a pair of them encloses whole words.
_SINGLE_QUOTES = re.compile(r"(?<!\S)['\u2018-\u201b](\S.*?)(?<=\S)['\u2018\u2019][,.;:!?]?(?!\S)")

# A long text is folded this many characters at a time.
_SLICE = 20_000
# Characters around a match. The excerpt starts with a paragraph if it can, to keep marks in pairs.
_BEFORE_MATCH, _AFTER_MATCH = 600, 900
# After this long, the remaining matches of a list are shown from their start.
_EXCERPT_SECONDS = 1.0


class Excerpt(NamedTuple):
    """A part of a message's text."""

    message_uuid: str
    time: int
    role: str
    text: str
    starts_late: bool = False


def parse_query(query: str) -> tuple[str, ...]:
    """Return a query's words and quoted phrases, folded. Raises ValueError."""
    parts = re.findall(
        r'"([^"]*)"?|([^\s"]+)', _SINGLE_QUOTES.sub(r'"\1"', _QUOTES.sub('"', query))
    )
    words = tuple(dict.fromkeys(filter(None, (fold_word(a or b) for a, b in parts))))
    if not 0 < len(words) <= MAX_WORDS:
        raise ValueError(f"needs 1 to {MAX_WORDS} words or phrases.")
    return words


def holds_words(text: str, words: Sequence[str]) -> bool:
    """Return whether the text holds every word. Between its slices, other requests run."""
    missing = set(words)
    for _, part in _slices(text, words):
        with heavy_work() if len(text) > _SLICE else nullcontext():
            missing -= found_words(part, tuple(missing))
        if not missing:
            break
    return not missing


def unmark_mismatches(selection: Selection, candidates: list[Key]) -> None:
    """Clear the flag MATCHES on each key whose message lacks the words, or may not be read."""
    store, words, roles = selection.store, selection.filter.words, selection.filter.roles
    long = {key.id for key in candidates if key.size > SHORT_BYTES}
    # The server rules a long text out ten times as fast as Python does.
    ruled_out = long - read_candidates(store, long, words) if long else set()
    for key in candidates:
        key.flags &= ~MATCHES
    rows = selection.load(key for key in candidates if key.id not in ruled_out)
    for key, texts in paced_map(lambda row: (row.key, row.texts()), rows, Loaded.size):
        if any(holds_words(text, words) for role, text in texts if role in roles or not roles):
            key.flags |= MATCHES


def read_excerpts(selection: Selection, keys: Iterable[Key]) -> dict[Key, Excerpt]:
    """Return the start of each message or, in a search, its text around a word."""
    words, deadline = selection.filter.words, time.monotonic() + _EXCERPT_SECONDS
    excerpts = {}
    for row, texts in paced_map(lambda row: (row, row.texts()), selection.load(keys), Loaded.size):
        uuid, (role, content) = row.message.uuid.decode(), texts[0]
        start = split_reasoning(content)[1] if role == "assistant" else content
        excerpts[row.key] = Excerpt(uuid, row.key.time, role, start[:_AFTER_MATCH])
        is_searched = words and row.key.flags & MATCHES and time.monotonic() < deadline
        for role, text in texts if is_searched else ():
            if match := around_match(Excerpt(uuid, row.key.time, role, text), words):
                excerpts[row.key] = match
                break
    return excerpts


def around_match(whole: Excerpt, words: Sequence[str]) -> Excerpt | None:
    """Return the part of a text that holds the first of the words, if it has any."""
    text = whole.text
    for offset, part in _slices(text, words):
        with heavy_work():
            spans = find_spans(part, words, 1)
        if spans:
            place = offset + spans[0][0]
            earliest = max(0, place - _BEFORE_MATCH)
            start = earliest and max(earliest, text.rfind("\n\n", earliest, place))
            return whole._replace(text=text[start : place + _AFTER_MATCH], starts_late=start > 0)
    return None


def _slices(text: str, words: Sequence[str]) -> Iterator[tuple[int, str]]:
    # Slices overlap by the longest word, even if each of its characters is written as two escapes.
    overlap = 18 * max(map(len, words)) + 500
    return ((n, text[n : n + _SLICE + overlap]) for n in range(0, len(text), _SLICE))
