"""The pages that have a filter form: conversations, turns, usage and people."""

from collections.abc import Callable
from datetime import datetime, timedelta
from typing import Any

from flask import Response, request

from app.history.empty import why_empty
from app.history.filters import FILTERS, FilterError
from app.history.service import History
from app.pages import query
from app.pages.render import HEADERS, link, render
from db.flowdrop.filters import HistoryFilter
from db.flowdrop.records import Position, TurnPosition

Values = dict[str, Any]


def _conversations(history: History, filters: HistoryFilter) -> Values:
    after = query.position(len(Position._fields))
    page = history.conversations(filters, Position(*after) if after else None)
    is_empty = not (page.conversations or page.next or after)
    return {"page": page, "reason": is_empty and why_empty(history.select(filters), "message")}


def _turns(history: History, filters: HistoryFilter) -> Values:
    after = query.position(len(TurnPosition._fields))
    page = history.turns(filters, TurnPosition(*after) if after else None)
    is_empty = not (page.turns or page.next or after)
    return {"page": page, "reason": is_empty and why_empty(history.select(filters), "turn")}


def _usage(history: History, filters: HistoryFilter) -> Values:
    selection = history.select_period(filters)
    usage = history.usage(filters)
    return {
        "total": usage.total.summary(),
        "by_day": {day: totals.summary() for day, totals in usage.by_day.items()},
        "by_workflow": {name: totals.summary() for name, totals in usage.by_workflow.items()},
        "first": min(usage.by_day),
        "last": max(usage.by_day),
        "reason": not usage.by_workflow and why_empty(selection, "message"),
    }


def _people(history: History, filters: HistoryFilter) -> Values:
    number = query.number("page")
    page = history.people(filters, number)
    reason = not page.has_conversations and why_empty(history.select_period(filters), "message")
    return {"page": page, "number": number, "reason": reason}


# By path: the template, and what it shows.
VIEWS: dict[str, tuple[str, Callable[[History, HistoryFilter], Values]]] = {
    "/": ("conversations.html", _conversations),
    "/turns": ("turns.html", _turns),
    "/usage": ("usage.html", _usage),
    "/people": ("people.html", _people),
}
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
        filters = query.requested_filter(history)
        return _render(path, history, None, words=filters.words, **VIEWS[path][1](history, filters))
    except FilterError as error:
        return show_error(path, history, error)


def show_error(path: str, history: History, error: FilterError) -> Response:
    return _render(path, history, error)


def _render(path: str, history: History, error: FilterError | None, **values: Any) -> Response:
    actor, raw_filters = history.actor, query.raw_filters()
    response = render(
        request.environ,
        VIEWS[path][0],
        400 if error else 200,
        path=path,
        error=error,
        unknown=None if error else query.describe_unknown("by", "days", *_PAGED_BY.get(path, ())),
        filters=raw_filters,
        after=request.args.get("after", ""),
        by=request.args.get("by", ""),
        fields=[
            (declared, history.choices(declared))
            for declared in FILTERS
            if raw_filters[declared.parameter] or declared.is_offered(actor)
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
