"""The lines of `doctor`'s report."""

from collections.abc import Sequence
from enum import Enum
from typing import NamedTuple


class Level(Enum):
    OK = "green"
    WARN = "yellow"
    FAIL = "red"


class Finding(NamedTuple):
    level: Level
    text: str
    # The remedy, or details.
    lines: Sequence[str] = ()


def ok(text: str, *details: str) -> Finding:
    return Finding(Level.OK, text, details)


def warn(text: str, remedy: str, *more: str) -> Finding:
    return Finding(Level.WARN, text, (remedy, *more))


def fail(text: str, remedy: str, *more: str) -> Finding:
    return Finding(Level.FAIL, text, (remedy, *more))
