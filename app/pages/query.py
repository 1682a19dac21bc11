"""Reads the query parameters of the history pages."""

import re

from flask import request

from app.errors import BadRequest
from app.services.history.filters import FILTERS, Filter, FilterError
from app.services.history.service import History
from db.flowdrop.filters import HistoryFilter
from db.flowdrop.records import Position


def typed_filters() -> dict[str, str]:
    """Return the filters as they were typed, by parameter, for the form and for links."""
    return {declared.parameter: next(iter(_values(declared)), "") for declared in FILTERS}


def requested_filter(history: History) -> HistoryFilter:
    """Raises FilterError."""
    typed: dict[str, str] = {}
    for declared in FILTERS:
        for value in _values(declared):
            if typed.setdefault(declared.name, value) != value:
                raise FilterError(declared.name, "is given twice.")
    return history.parse(typed)


def refuse_unknown(*known: str) -> None:
    """Refuse a parameter that is neither a filter nor in `known`, such as a misspelt filter."""
    parameters = [*(declared.parameter for declared in FILTERS), *known]
    if unknown := request.args.keys() - {*parameters, *(declared.name for declared in FILTERS)}:
        raise BadRequest(f"“{min(unknown)}” is not one of the parameters: {', '.join(parameters)}.")


def list_position() -> Position | None:
    given = request.args.get("after", "")
    if given and not re.fullmatch(r"-?[0-9]{1,18}(\.[0-9]{1,18}){2}", given):
        raise BadRequest("This link to a later page is damaged. Start from the first page.")
    return Position(*map(int, given.split("."))) if given else None


def part_number() -> int:
    given = request.args.get("page") or "1"
    if not re.fullmatch(r"[1-9][0-9]{0,8}", given):
        raise BadRequest("The page must be a number from 1.")
    return int(given)


def _values(declared: Filter) -> list[str]:
    """Return a filter's values. A form also sends the fields that were left empty."""
    names = dict.fromkeys((declared.parameter, declared.name))
    given = (value.strip() for name in names for value in request.args.getlist(name))
    return list(filter(None, given))
