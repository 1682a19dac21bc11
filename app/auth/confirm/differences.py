"""Finds and classifies the differences between two answers. No result repeats a stored value."""

import re
from collections.abc import Iterator
from enum import Enum
from typing import Any, NamedTuple

from schemas.flowdrop.labels import LABEL_KEYS, sanitize_labels
from schemas.flowdrop.message import MessageSchema

_OPTIONAL = {name for name, field in MessageSchema().fields.items() if not field.required}
_ABSENT: Any = object()
# The keys that hold a message's text.
_TEXT_KEYS = ("data.content", "data.metadata", "data.toolArtifacts")
_ONLY_OURS, _ONLY_DRUPALS = "only from the sidecar", "only from Drupal"


class Severity(Enum):
    WRONG_GRANT = "Served here but refused by Drupal. Only confirmations prevent that"
    REAL = "Differences"
    HARMLESS = "Harmless differences"


class Difference(NamedTuple):
    severity: Severity
    key: str
    note: str
    # The id of the message in which it shows.
    row: str = ""

    @property
    def is_hidden_by_drupal(self) -> bool:
        """Whether the sidecar would show text that Drupal does not."""
        if self.key == "data":
            return self.note == _ONLY_OURS
        return self.key.startswith(_TEXT_KEYS) and self.note != _ONLY_DRUPALS


def differences(
    drupal: dict[str, Any], ours: dict[str, Any], hidden: frozenset[str]
) -> set[Difference]:
    """Compare two envelopes. `hidden` has the keys that the operator keeps from being published."""
    return set(_keys("", drupal, ours, hidden))


def _keys(
    path: str, drupal: dict[str, Any], ours: dict[str, Any], hidden: frozenset[str]
) -> Iterator[Difference]:
    """Compare the envelope, whose path is empty, a row at `data`, or a row's metadata."""
    yield from _key_order(path or "body", drupal, ours)
    for key in drupal | ours:
        theirs, mine = drupal.get(key, _ABSENT), ours.get(key, _ABSENT)
        # Walking large values is slow. Unlike ==, this tells 1 from true, and sees key order.
        if repr(theirs) == repr(mine):
            continue
        inner = f"{path}.{_printable(key)}".removeprefix(".")
        match inner, theirs, mine:
            case "data", list(), list():
                yield from _rows(theirs, mine, hidden)
            case "data" | "data.metadata", dict(), dict():
                yield from _keys(inner, theirs, mine, hidden)
            case "hasOlder", bool(), bool() if not ours["data"]:
                yield Difference(Severity.HARMLESS, inner, "unspecified on an empty page")
            case _ if path == "data.metadata" and mine is _ABSENT and key.lower() in hidden:
                yield Difference(Severity.HARMLESS, inner, "hidden here")
            case _ if path == "data" and (reason := _harmless_reason(key, theirs, mine, hidden)):
                yield Difference(Severity.HARMLESS, inner, reason)
            case _:
                yield from _value(inner, theirs, mine)


def _rows(drupal: list[Any], ours: list[Any], hidden: frozenset[str]) -> Iterator[Difference]:
    by_id = {str(row.get("id")): row for row in drupal if isinstance(row, dict)}
    our_ids = dict.fromkeys(row["id"] for row in ours)
    for row_id in by_id.keys() ^ our_ids.keys():
        note = _ONLY_DRUPALS if row_id in by_id else _ONLY_OURS
        yield Difference(Severity.REAL, "data", note, row_id)
    is_in_order = [n for n in by_id if n in our_ids] == [n for n in our_ids if n in by_id]
    if len(by_id) != len(drupal) or not is_in_order:
        yield Difference(Severity.REAL, "data", "another order, or repeated rows")
    for row in ours:
        if row["id"] in by_id:
            for difference in _keys("data", by_id[row["id"]], row, hidden):
                yield difference._replace(row=row["id"])


def _harmless_reason(key: str, theirs: Any, mine: Any, hidden: frozenset[str]) -> str | None:
    """Return why a row's key may differ, if it may."""
    if theirs == mine:
        return None
    if key == "origin" and _ABSENT in (theirs, mine):
        return "missing on one side"
    if key in _OPTIONAL and mine is _ABSENT and not theirs:
        return "empty in Drupal, left out here"
    if key in LABEL_KEYS and (sanitize_labels(key, theirs) or _ABSENT) == mine:
        return "sanitized here"
    names = ("toolartifacts", "tool_artifacts") if key == "toolArtifacts" else (key,)
    if mine is _ABSENT and not hidden.isdisjoint(names):
        return "hidden here"
    return None


def _value(path: str, theirs: Any, mine: Any) -> Iterator[Difference]:
    """The path stops growing here, since deeper keys can be users' text."""
    if theirs is _ABSENT or mine is _ABSENT:
        yield Difference(Severity.REAL, path, _ONLY_OURS if theirs is _ABSENT else _ONLY_DRUPALS)
    elif isinstance(theirs, dict) and isinstance(mine, dict) and theirs.keys() == mine.keys():
        yield from _key_order(path, theirs, mine)
        for key in mine:
            yield from _value(path, theirs[key], mine[key])
    elif isinstance(theirs, list) and isinstance(mine, list) and len(theirs) == len(mine):
        for pair in zip(theirs, mine, strict=True):
            yield from _value(path, *pair)
    elif theirs == [] and mine == {}:
        yield Difference(Severity.HARMLESS, path, "PHP's [] for an empty object")
    elif theirs != mine or isinstance(theirs, bool) != isinstance(mine, bool):
        yield Difference(Severity.REAL, path, "another value")


def _key_order(path: str, drupal: dict[str, Any], ours: dict[str, Any]) -> Iterator[Difference]:
    if [key for key in drupal if key in ours] != [key for key in ours if key in drupal]:
        yield Difference(Severity.HARMLESS, path, "key order")


def _printable(key: str) -> str:
    return key if re.fullmatch(r"\w{1,40}", key, re.ASCII) else "(other key)"
