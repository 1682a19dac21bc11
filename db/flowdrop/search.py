"""Matches words in a message's content, ignoring case and accents. It uses no index."""

from typing import Any

from sqlalchemy import ColumnElement, func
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


def holds(content: ColumnElement[Any], word: str) -> ColumnElement[bool]:
    escaped = word.replace("!", "!!").replace("%", "!%").replace("_", "!_")
    return _Folded(content).like(_Folded(f"%{escaped}%"), escape="!")


def position(content: ColumnElement[Any], word: str) -> ColumnElement[int]:
    """Return where the word starts, counting from 1, or 0."""
    return func.instr(_Folded(content), _Folded(word))
