"""Matches words in a message's content, ignoring case and accents. It uses no index."""

from collections.abc import Iterable
from typing import Any

from sqlalchemy import ColumnElement, and_, func
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement


class _Folded(FunctionElement[Any]):
    """Text that compares without regard to case and accents."""

    inherit_cache = True


@compiles(_Folded)
def _by_collation(element: _Folded, compiler: SQLCompiler, **options: Any) -> str:
    # Under Drupal's own collation, every emoji equals every other.
    text = compiler.process(element.clauses, **options)
    return f"CONVERT({text} USING utf8mb4) COLLATE utf8mb4_unicode_520_ci"


@compiles(_Folded, "sqlite")
def _by_function(element: _Folded, compiler: SQLCompiler, **options: Any) -> str:
    return f"fold({compiler.process(element.clauses, **options)})"


class _Like(FunctionElement[bool]):
    """Takes the content and a pattern."""

    inherit_cache = True


class _AsciiLike(_Like):
    """As `_Like`, for a pattern that is all ASCII."""

    inherit_cache = True


@compiles(_Like)
def _like(element: _Like, compiler: SQLCompiler, **options: Any) -> str:
    content, pattern = (compiler.process(_Folded(each), **options) for each in element.clauses)
    return f"({content} LIKE {pattern} ESCAPE '!')"


@compiles(_AsciiLike, "mysql")
def _ascii_like(element: _AsciiLike, compiler: SQLCompiler, **options: Any) -> str:
    # On ASCII text, a one-byte collation gives the same result in half the time.
    content, pattern = (compiler.process(each, **options) for each in element.clauses)
    as_bytes = f"CONVERT(CAST({content} AS BINARY) USING latin1) COLLATE latin1_general_ci"
    simple = f"{as_bytes} LIKE {pattern} ESCAPE '!'"
    is_ascii = f"LENGTH({content}) = CHAR_LENGTH({content})"
    # The cast also gives NULL for content above max_allowed_packet.
    return f"COALESCE(IF({is_ascii}, {simple}, NULL), {_like(element, compiler, **options)})"


def contains_words(content: ColumnElement[Any], words: Iterable[str]) -> ColumnElement[bool]:
    return and_(*(contains_word(content, word) for word in words))


def contains_word(content: ColumnElement[Any], word: str) -> ColumnElement[bool]:
    escaped = word.replace("!", "!!").replace("%", "!%").replace("_", "!_")
    return (_AsciiLike if word.isascii() else _Like)(content, f"%{escaped}%")


def position(content: ColumnElement[Any], word: str) -> ColumnElement[int]:
    """Return where the word starts, counting from 1, or 0."""
    return func.instr(_Folded(content), _Folded(word))
