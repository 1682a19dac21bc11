"""Finds and classifies the differences between two responses. No result repeats a stored value."""

import re
from collections.abc import Iterator
from enum import Enum
from typing import Any, NamedTuple

from app.auth.confirm.client import Reply
from app.errors import PageTooLarge
from schemas.common.metadata import is_private
from schemas.flowdrop.labels import HierarchyItemSchema, TagSchema, sanitize_labels
from schemas.flowdrop.message import MessageSchema

_LABELS = {"tags": TagSchema(many=True), "hierarchy": HierarchyItemSchema(many=True)}
_OPTIONAL = {name for name, field in MessageSchema().fields.items() if not field.required}
_ABSENT: Any = object()


class Severity(Enum):
    WRONG_GRANT = "Served here but refused by Drupal. Do not switch traffic without confirmations"
    REAL = "Differences"
    HARMLESS = "Harmless differences"


class Difference(NamedTuple):
    severity: Severity
    key: str
    note: str


def differences(drupal: Reply, ours: Reply, hidden: frozenset[str]) -> set[Difference]:
    if drupal.status != ours.status:
        note = f"Drupal {drupal.status}, sidecar {ours.status}"
        return {Difference(_status_severity(drupal, ours), "status", note)}
    if ours.status != 200:
        return set()
    if not isinstance(drupal.body, dict):
        return {Difference(Severity.REAL, "body", "Drupal's is not a JSON object")}
    return set(_envelope(drupal.body, ours.body, hidden))


def cors_differences(drupal: Reply, ours: Reply) -> set[Difference]:
    note = "the site file's `cors` must match Drupal's cors.config"
    names = {name for name, _ in drupal.cors.items() ^ ours.cors.items()}
    return {Difference(Severity.REAL, f"CORS header {name.title()}", note) for name in names}


def _status_severity(drupal: Reply, ours: Reply) -> Severity:
    if ours.status == 200 and drupal.status in (401, 403, 404, 409):
        return Severity.WRONG_GRANT
    if {drupal.status, ours.status} == {403, 404} or ours.body.get("code") == PageTooLarge.code:
        return Severity.HARMLESS
    return Severity.REAL


def _pairs(drupal: dict[str, Any], ours: dict[str, Any]) -> Iterator[tuple[str, Any, Any]]:
    """Yield each key with both values, unless they are identical. Walking large ones is slow."""
    for key in drupal | ours:
        theirs, mine = drupal.get(key, _ABSENT), ours.get(key, _ABSENT)
        if repr(theirs) != repr(mine):  # Unlike ==, this tells 1 from true, and sees key order.
            yield key, theirs, mine


def _envelope(
    drupal: dict[str, Any], ours: dict[str, Any], hidden: frozenset[str]
) -> Iterator[Difference]:
    yield from _key_order("body", drupal, ours)
    for key, theirs, mine in _pairs(drupal, ours):
        if key == "data" and isinstance(mine, list) and isinstance(theirs, list):
            yield from _rows(theirs, mine, hidden)
        elif key == "data" and isinstance(mine, dict) and isinstance(theirs, dict):
            yield from _row(theirs, mine, hidden)
        elif key == "hasOlder" and not ours["data"] and theirs is (not mine):
            yield Difference(Severity.HARMLESS, key, "unspecified on an empty page")
        else:
            yield from _value(_printable(key), theirs, mine)


def _rows(drupal: list[Any], ours: list[Any], hidden: frozenset[str]) -> Iterator[Difference]:
    by_id = {str(row.get("id")): row for row in drupal if isinstance(row, dict)}
    if len(by_id) != len(drupal) or list(by_id) != [row["id"] for row in ours]:
        yield Difference(Severity.REAL, "data", "other rows, or another order")
    for row in ours:
        if row["id"] in by_id:
            yield from _row(by_id[row["id"]], row, hidden)


def _row(
    drupal: dict[str, Any], ours: dict[str, Any], hidden: frozenset[str]
) -> Iterator[Difference]:
    yield from _key_order("data", drupal, ours)
    for key, theirs, mine in _pairs(drupal, ours):
        path = f"data.{_printable(key)}"
        if key == "metadata" and isinstance(theirs, dict) and isinstance(mine, dict):
            yield from _metadata(theirs, mine, hidden)
        elif theirs != mine and (reason := _harmless_reason(key, theirs, mine, ours.get("role"))):
            yield Difference(Severity.HARMLESS, path, reason)
        else:
            yield from _value(path, theirs, mine)


def _harmless_reason(key: str, theirs: Any, mine: Any, role: str | None) -> str | None:
    if key == "origin" and _ABSENT in (theirs, mine):
        return "missing on one side"
    if key in _OPTIONAL and mine is _ABSENT and not theirs:
        return "empty in Drupal, left out here"
    if key in _LABELS and (_LABELS[key].dump(sanitize_labels(theirs)) or _ABSENT) == mine:
        return "sanitized here"
    if key == "toolArtifacts" and mine is _ABSENT and role != "assistant":
        return "withheld here"
    return None


def _metadata(
    drupal: dict[str, Any], ours: dict[str, Any], hidden: frozenset[str]
) -> Iterator[Difference]:
    yield from _key_order("data.metadata", drupal, ours)
    for key, theirs, mine in _pairs(drupal, ours):
        path = f"data.metadata.{_printable(key)}"
        if mine is _ABSENT and (is_private(key) or key.lower() in hidden):
            yield Difference(Severity.HARMLESS, path, "withheld here")
        else:
            yield from _value(path, theirs, mine)


def _value(path: str, theirs: Any, mine: Any) -> Iterator[Difference]:
    """The path stops growing here, since deeper keys can be users' text."""
    if theirs is _ABSENT or mine is _ABSENT:
        side = "the sidecar" if theirs is _ABSENT else "Drupal"
        yield Difference(Severity.REAL, path, f"only from {side}")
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
