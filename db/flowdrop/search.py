"""Narrows a search to the texts that may hold its words. `db.fold` decides which of them do.

No collation folds as `db.fold` does, so the server gets regular expressions for a few letters of
the words. They have no repetition, so their time grows only with the text's length.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache, lru_cache
from itertools import groupby, pairwise
from typing import Any

from sqlalchemy import ColumnElement, and_, case, func, or_, select
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement

from db.fold import JOINERS, MARKS, character_folds
from db.layout.store import Store
from db.layout.tables import ONE, ZERO, TableFields, in_list

# A scan does not test longer texts, and returns them as candidates. That bounds the bytes it reads,
# and MySQL would exceed its default regexp_time_limit on them.
SHORT_BYTES = 16 * 1024

# By role, the key under which metadata holds text that a reader sees: an answer to a prompt, a
# step's error, or whatever started a run.
_SEARCHED_KEYS = {b"assistant": b'"response_value"', b"log": b'"error"', b"user": b'"'}
_MAX_PIECES, _PIECE_LENGTH = 3, 10
_BY_FREQUENCY = "etaoinsrhldcumfpgwybvkxjqz"
_PUNCTUATION = re.compile(r"[ -/:-@\[-`{-~]")
_ESCAPE, _NOT_PLAIN = rb"\u", rb"[\x80-\xff]|\\u"
# MariaDB stores these invalid bytes, and then matches no expression in the text.
_SURROGATE = rb"\xed[\xa0-\xbf]"


def may_match(
    message: TableFields, words: Sequence[str], any_length: bool = False
) -> ColumnElement[bool]:
    """Return a test that misses no message with these folded words.

    Unless `any_length` is set, it passes a long text without reading it.
    """

    def may_hold(text: ColumnElement[Any]) -> ColumnElement[bool]:
        has_pieces = and_(*(_HasPiece(text, piece, _pattern(piece)) for piece in _pieces(words)))
        return has_pieces if any_length else or_(func.length(text) > SHORT_BYTES, has_pieces)

    key = case(_SEARCHED_KEYS, value=message.raw("role"))
    # The cast gives NULL for a value above max_allowed_packet.
    has_key = func.coalesce(func.instr(message.raw("metadata"), key), ONE) > ZERO
    return or_(may_hold(message["content"]), and_(has_key, may_hold(message["metadata"])))


def read_candidates(store: Store, message_ids: Iterable[int], words: Sequence[str]) -> set[int]:
    """Return those of the messages that may hold the words, however long they are."""
    message = TableFields(store.layout.message, "m")
    conditions = in_list(message["id"], message_ids), may_match(message, words, any_length=True)
    return {row[0] for row in store.rows(select(message["id"]).where(*conditions))}


class _HasPiece(FunctionElement[bool]):
    """Tests whether a text may hold a piece of a word. Takes both, and the piece's pattern."""

    inherit_cache = True


@compiles(_HasPiece)
def _for_mysql(element: _HasPiece, compiler: SQLCompiler, **options: Any) -> str:
    text, piece, pattern = (compiler.process(each, **options) for each in element.clauses)
    raw = f"CAST({text} AS BINARY)"
    lowered = f"CAST(LOWER(CONVERT({raw} USING latin1)) AS BINARY)"
    exact = f"CONVERT({text} USING utf8mb4) COLLATE utf8mb4_bin"
    if getattr(compiler.dialect, "is_mariadb", False):
        is_plain = f"NOT {raw} REGEXP {_hex(_NOT_PLAIN)}"
        cannot_tell = f"{raw} REGEXP {_hex(_SURROGATE)}"
    else:
        is_plain = f"LENGTH({text}) = CHAR_LENGTH({text}) AND NOT INSTR({raw}, {_hex(_ESCAPE)})"
        cannot_tell = f"LENGTH({text}) > {SHORT_BYTES}"
    # ASCII without escapes needs no expression, and takes half the time.
    simple = f"INSTR({lowered}, CAST({piece} AS BINARY)) > 0"
    has_piece = f"IF({is_plain}, {simple}, {cannot_tell} OR {exact} REGEXP {pattern})"
    return (
        f"(COALESCE({has_piece}, {text} IS NOT NULL))"  # Casts give NULL above max_allowed_packet.
    )


def _hex(literal: bytes) -> str:
    return f"X'{literal.hex()}'"


@compiles(_HasPiece, "sqlite")
def _for_sqlite(element: _HasPiece, compiler: SQLCompiler, **options: Any) -> str:
    text, _, pattern = element.clauses
    return f"({compiler.process(text, **options)} REGEXP {compiler.process(pattern, **options)})"


def _pieces(words: Sequence[str]) -> list[str]:
    """Return parts of the words that folding cannot have joined across a space or a mark."""
    runs = (run for word in words for run in re.findall(r"[^\W_]+", word) or [word[0]])
    longest = [run[:_PIECE_LENGTH] for run in sorted(runs, key=len, reverse=True)[:_MAX_PIECES]]
    # The server stops wherever it meets a piece's first letter, so start with a rare one.
    tails = (longest[0][n:] for n in range(max(1, len(longest[0]) - 2)))
    return list(dict.fromkeys([max(tails, key=lambda tail: _BY_FREQUENCY.find(tail[0])), *longest]))


@lru_cache(64)
def _pattern(piece: str) -> str:
    """Return an expression that matches wherever a text's fold has these characters.

    After the first of them, it also accepts anything that folding may remove.
    """
    sources = _sources()

    def spellings(characters: str) -> set[str]:
        return {*characters, *(source for char in characters for source in sources.get(char, ()))}

    rest = ""
    for before, char in reversed(list(pairwise(piece))):
        gaps = sources[""] | (set() if (before + char).isascii() else spellings(MARKS))
        rest = f"(?:{_any_of(spellings(char))}{rest}|{_any_of(gaps)}|\\\\[u\\\\])"
    # These stand for two letters of the piece, or for part of one.
    pairs = {a + b for a, b in pairwise(piece)}
    several = {
        c for c in spellings(piece) if any(p in c.translate(character_folds()) for p in pairs)
    }
    enough = several if piece.isascii() else several | set(JOINERS)
    first = spellings(piece[0])
    choices = [_any_of(first) + rest, _any_escape(first | enough)]
    return "|".join([*choices, _any_of(enough)] if enough else choices)


@cache
def _sources() -> dict[str, set[str]]:
    """Return the characters whose fold holds each character. Those under "" fold to nothing."""
    sources = defaultdict(set)
    for code, folded in character_folds().items():
        for char in folded or [""]:
            sources[char].add(chr(code))
    return dict(sources)


def _any_of(characters: Iterable[str]) -> str:
    """Return a character class that PCRE, ICU and Python read alike."""
    ranges = []
    for _, run in groupby(enumerate(sorted(characters)), lambda each: ord(each[1]) - each[0]):
        chars = [char for _, char in run]
        first, last = (_PUNCTUATION.sub(r"\\\g<0>", char) for char in (chars[0], chars[-1]))
        ranges.append(first if first == last else f"{first}-{last}")
    return f"[{''.join(ranges)}]"


def _any_escape(characters: Iterable[str]) -> str:
    """Return an expression for how JSON writes these characters, and some of their neighbours."""
    codes = sorted(char.encode("utf-16-be")[:2].hex() for char in characters)
    choices = []
    for start, run in groupby(codes, lambda code: code[:2]):
        *_, third, fourth = zip(*run, strict=True)
        choices.append(start + _any_of(set(third)) + _any_of(set(fourth)))
    return f"\\\\u(?i:{'|'.join(choices)})"
