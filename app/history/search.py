"""Matches search words against texts, in short chunks that let other requests run between."""

import re
import time
from collections.abc import Collection, Iterable, Iterator, Sequence

from app.fairness import heavy_work, paced_map
from db.flowdrop.contents import read_contents, read_starts
from db.flowdrop.records import Excerpt
from db.fold import find_spans, fold_word, found_words
from db.layout.store import Store

MAX_WORDS = 16

_QUOTES = re.compile("[\u201c-\u201f«»\u2039\u203a《-』〝-〟\uff02｢｣]")
# A single quotation mark is an apostrophe, unless a pair of them encloses whole words.
_SINGLE_QUOTES = re.compile(r"(?<!\S)['\u2018-\u201b](\S.*?)(?<=\S)['\u2018\u2019][,.;:!?]?(?!\S)")

# A long text is folded this many characters at a time.
_SLICE = 20_000
# Folding costs up to this many times as much, byte for byte, as decoding JSON.
_FOLD_COST = 8
# Characters around a match. The excerpt starts with a paragraph if it can, to keep marks in pairs.
_BEFORE_MATCH, _AFTER_MATCH = 600, 900
# After this long, the remaining matches of a list are shown from their start.
_EXCERPT_SECONDS = 1.0


def parse_query(query: str) -> tuple[str, ...]:
    """Return a query's words and quoted phrases, folded. Raises ValueError."""
    parts = re.findall(
        r'"([^"]*)"?|([^\s"]+)', _SINGLE_QUOTES.sub(r'"\1"', _QUOTES.sub('"', query))
    )
    words = tuple(dict.fromkeys(filter(None, (fold_word(a or b) for a, b in parts))))
    if not 0 < len(words) <= MAX_WORDS:
        raise ValueError(f"needs 1 to {MAX_WORDS} words or phrases.")
    return words


def matching_texts(texts: dict[int, bytes], words: Sequence[str]) -> set[int]:
    """Return the keys of those texts that hold every word."""
    missing = {key: list(words) for key in texts}

    def search(part: tuple[int, str]) -> None:
        present = found_words(part[1], missing[part[0]])
        missing[part[0]] = [word for word in missing[part[0]] if word not in present]

    parts = (
        (key, part)
        for key, text in texts.items()
        for _, part in _slices(text.decode(errors="replace"), words)
        if missing[key]
    )
    for _ in paced_map(search, parts, lambda part: _FOLD_COST * len(part[1])):
        pass
    return {key for key in texts if not missing[key]}


def check_messages(
    store: Store, ids: Iterable[int], words: Sequence[str]
) -> Iterator[tuple[set[int], int]]:
    """Yield the ids of the messages that hold every word, in steps, each with the last id read."""
    for contents in read_contents(store, ids, words):
        yield matching_texts(contents, words), next(reversed(contents))


def matching_messages(store: Store, ids: Sequence[int], words: Sequence[str]) -> set[int]:
    return {row_id for matching, _ in check_messages(store, ids, words) for row_id in matching}


def read_excerpts(
    store: Store, ids: Collection[int], matches: Collection[int | None], words: Sequence[str]
) -> dict[int, Excerpt]:
    """Return the start of each message or, for those in `matches`, the text around a word."""
    excerpts, deadline = read_starts(store, ids), time.monotonic() + _EXCERPT_SECONDS
    if not words:
        return excerpts
    for contents in read_contents(store, [n for n in excerpts if n in matches], words):
        for row_id, content in contents.items():
            text = content.decode(errors="replace")
            excerpts[row_id] = around_match(excerpts[row_id], text, words) or excerpts[row_id]
        if time.monotonic() > deadline:
            break
    return excerpts


def around_match(excerpt: Excerpt, text: str, words: Sequence[str]) -> Excerpt | None:
    """Return the excerpt with the part of `text` that holds the first word, if it has any."""
    for offset, part in _slices(text, words):
        with heavy_work():
            spans = find_spans(part, words, 1)
        if spans:
            place = offset + spans[0][0]
            earliest = max(0, place - _BEFORE_MATCH)
            start = earliest and max(earliest, text.rfind("\n\n", earliest, place))
            return excerpt._replace(text=text[start : place + _AFTER_MATCH], starts_late=start > 0)
    return None


def _slices(text: str, words: Sequence[str]) -> Iterator[tuple[int, str]]:
    # Slices overlap by the longest word, even if each of its characters is written as two escapes.
    overlap = 18 * max(map(len, words)) + 500
    return ((n, text[n : n + _SLICE + overlap]) for n in range(0, len(text), _SLICE))
