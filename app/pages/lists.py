"""The pages that have a filter form: conversations, turns, usage, people and steps."""

from collections.abc import Callable
from datetime import datetime, timedelta
from typing import Any

from flask import Response, request

from app.errors import FilterError
from app.history.empty import why_empty
from app.history.filters import FILTERS, FILTERS_BY_NAME, Filter
from app.history.lists import Page, list_conversations, list_turns
from app.history.selection import Selection
from app.history.service import History
from app.history.steps import count_steps
from app.history.turns import RATINGS
from app.history.usage import NO_SEARCH, count_usage, days_of, list_people, select_period
from app.pages import query
from app.pages.render import HEADERS, link, render
from db.flowdrop.filters import HistoryFilter

Values = dict[str, Any]


def _conversations(history: History, filters: HistoryFilter) -> Values:
    selection, cursors = history.select(filters), query.cursors(1)
    return _list(list_conversations(selection, *cursors), selection, "message")


def _turns(history: History, filters: HistoryFilter) -> Values:
    selection, cursors = history.select(filters), query.cursors(3)
    return _list(list_turns(selection, *cursors), selection, "turn")


def _list(page: Page[Any], selection: Selection, noun: str) -> Values:
    is_empty = not (page.rows or page.next or request.args.get("after"))
    return {
        "page": page,
        "next_page": "_".join(".".join(map(str, cursor)) for cursor in page.next),
        "has_ratings": page.has_ratings,
        "reason": is_empty and why_empty(selection, noun),
    }


def _usage(history: History, filters: HistoryFilter) -> Values:
    selection = select_period(history, filters)
    usage = count_usage(selection)
    total = usage.total.summary()
    return {
        "total": total,
        "by_day": {day: totals.summary() for day, totals in usage.by_day.items()},
        "by_workflow": {name: totals.summary() for name, totals in usage.by_workflow.items()},
        "first": min(usage.by_day),
        "last": max(usage.by_day),
        "has_ratings": any(total[name] for name in RATINGS),
        "reason": not usage.by_workflow and why_empty(selection, "message"),
    }


def _people(history: History, filters: HistoryFilter) -> Values:
    selection, number = select_period(history, filters), query.number("page")
    page = list_people(selection, number)
    reason = not page.has_conversations and why_empty(selection, "message")
    return {"page": page, "number": number, "reason": reason}


def _steps(history: History, filters: HistoryFilter) -> Values:
    selection = select_period(history, filters)
    tables, days = count_steps(selection), days_of(selection)
    reason = not tables and why_empty(selection, "step")
    return {"tables": tables, "first": days[0], "last": days[-1], "reason": reason}


# By path: the name of the route and its template, and what it shows.
VIEWS: dict[str, tuple[str, Callable[[History, HistoryFilter], Values]]] = {
    "/": ("conversations", _conversations),
    "/turns": ("turns", _turns),
    "/usage": ("usage", _usage),
    "/people": ("people", _people),
    "/steps": ("steps", _steps),
}
_SEARCHED = ("/", "/turns")
_PAGED_BY = {"/": ["after"], "/turns": ["after"], "/people": ["page"]}


def show(path: str, history: History) -> Response:
    # Redirect the form's "last N days" to a date, so that a shared link keeps its start.
    if request.args.get("days"):
        start = datetime.now(history.actor.zone).date() - timedelta(query.number("days", 4) - 1)
        replaced = ("days", "from", "to", "after", "page", "by")
        kept = {
            name: list(filter(None, values))
            for name, values in request.args.lists()
            if name not in replaced
        }
        target = link(request.environ, path, kept, {"from": start})
        return Response(status=303, headers={**HEADERS, "Location": target})
    try:
        filters = query.requested_filter(history, _filters_of(path))
        return _render(path, history, None, words=filters.words, **VIEWS[path][1](history, filters))
    except FilterError as error:
        return show_error(path, history, error)


def show_error(path: str, history: History, error: FilterError) -> Response:
    return _render(path, history, error)


def _filters_of(path: str) -> list[Filter]:
    return [declared for declared in FILTERS if path in _SEARCHED or declared.name != "search"]


def _render(path: str, history: History, error: FilterError | None, **values: Any) -> Response:
    actor, raw_filters = history.actor, query.raw_filters()
    response = render(
        request.environ,
        f"{VIEWS[path][0]}.html",
        400 if error else 200,
        path=path,
        error=error,
        unknown=None if error else query.describe_unknown("by", "days", *_PAGED_BY.get(path, ())),
        # A page that takes no search says so, and only its tabs pass the words on.
        filters={
            declared.parameter: raw_filters[declared.parameter] for declared in _filters_of(path)
        },
        tab_filters=raw_filters | ({FILTERS_BY_NAME[error.name].parameter: ""} if error else {}),
        no_search=NO_SEARCH if raw_filters["q"] and path not in _SEARCHED else None,
        after=request.args.get("after", ""),
        fields=[
            (declared, history.choices(declared))
            for declared in _filters_of(path)
            if raw_filters[declared.parameter]
            or declared.is_offered(actor, values.get("has_ratings", False))
        ],
        unanswered=len(actor.drupal.unanswered) if actor.drupal else 0,
        sees_all=actor.scope.owners is None,
        zone=actor.zone,
        today=datetime.now(actor.zone).date(),
        **values,
    )
    # Set a cookie that nothing reads. Unless a cookie has changed, Chromium's Back button restores
    # even a no-store page, with whatever was typed into its form since.
    path = link(request.environ, "")
    response.set_cookie("flowdrop_history", "1", 1, path=path, httponly=True, samesite="Strict")
    return response
