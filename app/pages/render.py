"""Renders a page, with the headers that keep it from running or loading anything."""

import re
from contextlib import suppress
from datetime import date, tzinfo
from functools import partial
from typing import Any
from urllib.parse import quote, urlencode
from wsgiref.types import WSGIEnvironment

from flask import Response
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from app import __version__
from app.history.formats import counted
from app.http.error_handlers import Problem
from app.observability.logs import REQUEST_ID
from app.pages.excerpt import show_excerpt
from app.pages.text import highlight, label_colour
from db.fold import unescape
from schemas.common.stored import text, to_datetime

PREFIX = "/flowdrop-history"
HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; form-action 'self';"
    " base-uri 'none'; frame-ancestors 'none'",
    "X-Frame-Options": "DENY",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}
_PHONE_COLUMNS, _FIRST_SCREEN_LINES = 35, 20
_TITLES = {
    400: "Check the address",
    401: "The password or token is not valid",
    403: "You may not view this",
    404: "Nothing here",
    409: "This conversation cannot be shown",
    503: "History is unavailable",
}


def _local_time(seconds: int, zone: tzinfo, form: str = "%d %b %Y, %H:%M") -> str:
    return to_datetime(seconds, zone).strftime(form).lstrip("0")


def _duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:g} s"
    minutes, rest = divmod(seconds, 60)
    units = zip((*divmod(minutes, 60), rest), ("h", "min", "s"), strict=True)
    return " ".join(f"{number:,g} {unit}" for number, unit in units if number)


def _milliseconds(ms: float) -> str:
    if ms < 999.5:
        return f"{ms:.0f} ms"
    return _duration(float(f"{ms / 1000:.3g}") if ms < 100_000 else round(ms / 1000))


def _anchored_at_match(html: Markup, anchor: str) -> Markup:
    """Move a message's anchor to its first search word, if that may be below the first screen."""
    attribute = Markup(' id="%s"') % anchor
    before, mark, _ = str(html).partition("<mark>")
    shown = re.sub("<[^>]*>", "", before)
    lines = sum(1 + len(line) // _PHONE_COLUMNS for line in shown.split("\n"))
    if not mark or lines <= _FIRST_SCREEN_LINES:
        return html
    return html.replace(attribute, "", 1).replace(
        Markup("<mark>"), Markup("<mark%s>") % attribute, 1
    )


def _is_plain_date(raw: str) -> bool:
    with suppress(ValueError):
        return date.fromisoformat(raw).isoformat() == raw
    return False


_templates = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.filters |= {
    "text": lambda raw: text(raw) or "",
    "local_time": _local_time,
    "counted": counted,
    "duration": _duration,
    "milliseconds": _milliseconds,
    "day": lambda day: f"{day.day} {day:%b}",
    "number": "{:,}".format,
    "highlight": highlight,
    "unescape": unescape,
    "anchored_at_match": _anchored_at_match,
    "excerpt": show_excerpt,
    "label_colour": label_colour,
}
_templates.tests["plain_date"] = _is_plain_date


def load_templates() -> None:
    """Read every template now, since an upgrade replaces the files under the running service."""
    for name in _templates.list_templates(extensions=["html"]):
        _templates.get_template(name)


def link(environ: WSGIEnvironment, path: str, *queries: dict[str, Any], **more: Any) -> str:
    """Return the address of a view. Later parameters replace earlier ones; empty ones drop out."""
    merged = {name: value for query in (*queries, more) for name, value in query.items()}
    query = _without_suffix(
        urlencode({name: value for name, value in merged.items() if value}, True)
    )
    address = f"{_site_root(environ)}{PREFIX}{path}"
    return f"{address}?{query}" if query else address


def render(environ: WSGIEnvironment, template: str, status: int = 200, **values: Any) -> Response:
    values |= {"link": partial(link, environ), "site_root": _site_root(environ)}
    html = _templates.get_template(template).render(values, version=__version__)
    return Response(html, status, HEADERS, content_type="text/html; charset=utf-8")


def format_error(problem: Problem, environ: WSGIEnvironment) -> Response:
    here = quote(environ.get("SCRIPT_NAME", "") + environ["PATH_INFO"], encoding="latin-1")
    if query := environ.get("QUERY_STRING"):
        here += "?" + _without_suffix(quote(query, "%&=+", encoding="latin-1"))
    title = _TITLES.get(problem.status, "Something went wrong")
    return render(
        environ,
        "error.html",
        problem=problem,
        title="Log in to see your conversations" if problem.needs_login else title,
        login_query=urlencode({"destination": here}),
        request_id=environ[REQUEST_ID],
    )


def _site_root(environ: WSGIEnvironment) -> str:
    return quote(environ.get("SCRIPT_NAME", ""), encoding="latin-1")


def _without_suffix(query: str) -> str:
    """Append an empty parameter if the query ends in the user's text.

    Varnish would take a URL that ends in `invoice.pdf` for a public file, and cache the page.
    """
    ends_in_free_text = re.search(r"(^|&)(q|search|user|workflow|failed-step)=[^&]*$", query)
    return f"{query}&to=" if ends_in_free_text else query
