"""Reads a page's query parameters."""

import re
from dataclasses import replace

from flask import request

from app.auth.permissions import Caller
from app.errors import BadRequest
from app.services.filters import FilterError, TypedFilters, parse_filters
from db.flowdrop.conversations import Position
from db.flowdrop.history import HistoryFilter
from db.layout.store import Store

# In the order of `TypedFilters`.
_NAMES = ("workflow", "user", "from", "to", "q")


def typed_filters() -> dict[str, str]:
    """Return the filters as they were typed, for the form and for links."""
    return {name: next(iter(_values(name)), "") for name in _NAMES}


def callers_filter(store: Store, caller: Caller) -> HistoryFilter:
    """Return the request's filter, within what the caller may view. Raises FilterError."""
    for name in _NAMES:
        if len(_values(name)) > 1:
            raise FilterError("search" if name == "q" else name, "is given twice.")
    # A form sends the fields that were left empty, too.
    typed = TypedFilters(*(value or None for value in typed_filters().values()))
    wanted = parse_filters(store, typed, caller.zone, caller.restriction(caller.views))
    return replace(wanted, needs_workflow=True)


def visible_to(caller: Caller) -> HistoryFilter:
    return HistoryFilter(restricted_to=caller.restriction(caller.views), needs_workflow=True)


def list_position() -> Position | None:
    given = request.args.get("after", "")
    if given and not re.fullmatch(r"-?[0-9]{1,18}(\.[0-9]{1,18}){2}", given):
        raise BadRequest("This link to a later page is damaged. Start from the first page.")
    return Position(*map(int, given.split("."))) if given else None


def page_number() -> int:
    given = request.args.get("page") or "1"
    if not re.fullmatch(r"[1-9][0-9]{0,8}", given):
        raise BadRequest("The page must be a number from 1.")
    return int(given)


def _values(name: str) -> list[str]:
    names = (name, "search") if name == "q" else (name,)
    given = (value.strip() for each in names for value in request.args.getlist(each))
    return list(dict.fromkeys(filter(None, given)))
