"""Reads the query parameters of the history pages."""

import re
from collections.abc import Collection, Iterable

from flask import request

from app.errors import BadRequest, FilterError
from app.history.filters import FILTERS, Filter
from app.history.service import History
from db.flowdrop.filters import HistoryFilter

_CURSOR = re.compile(r"(-?[0-9]{1,18}(\.-?[0-9]{1,18}){1,3})?")


def raw_filters() -> dict[str, str]:
    """Return the filters as they were typed, by parameter, for the form and for links."""
    return {declared.parameter: next(iter(_values(declared)), "") for declared in FILTERS}


def requested_filter(history: History, filters: Iterable[Filter] = FILTERS) -> HistoryFilter:
    """Parse these filters in the request's query. Raises FilterError."""
    raw: dict[str, str] = {}
    for declared in filters:
        for value in _values(declared):
            if raw.setdefault(declared.name, value) != value:
                raise FilterError(
                    declared.name, "The filter is given twice. Keep one of its values."
                )
    return history.parse(raw)


def describe_unknown(*known: str) -> str | None:
    """Name a parameter that is neither a filter nor in `known`, such as a misspelt filter."""
    filters = [declared.parameter for declared in FILTERS]
    if unknown := request.args.keys() - {*filters, *known, *(each.name for each in FILTERS)}:
        return f"“{min(unknown)}” is not one of the filters: {', '.join(filters)}."
    return None


def refuse_unknown(*known: str) -> None:
    if problem := describe_unknown(*known):
        raise BadRequest(problem)


def choice(name: str, choices: Collection[str]) -> str:
    """Return a parameter that has fixed values. The first is the default."""
    value = request.args.get(name, "").strip().lower() or next(iter(choices))
    if value not in choices:
        raise BadRequest(f"“{name}” must be {' or '.join(choices)}.")
    return value


def cursors(count: int) -> list[tuple[int, ...]]:
    """Return the cursors in the parameter `after`, or none on the first page."""
    raw = request.args.get("after", "")
    parts = raw.split("_") if raw else []
    if parts and (len(parts) != count or not all(map(_CURSOR.fullmatch, parts))):
        raise BadRequest("This link to a later page is damaged. Start from the first page.")
    return [tuple(map(int, part.split("."))) if part else () for part in parts]


def number(name: str, digits: int = 9) -> int:
    raw = request.args.get(name) or "1"
    if not re.fullmatch(rf"[1-9][0-9]{{0,{digits - 1}}}", raw):
        raise BadRequest(f"“{name}” must be a number from 1 to {10**digits - 1:,}.")
    return int(raw)


def _values(declared: Filter) -> list[str]:
    """Return a filter's values. A form also sends the fields that were left empty."""
    names = dict.fromkeys((declared.parameter, declared.name))
    values = (value.strip() for name in names for value in request.args.getlist(name))
    return list(filter(None, values))
