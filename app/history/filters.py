"""Declares and parses the filters of the history pages and commands.

Each entry of FILTERS gives a command's option, a query parameter and a form field. A filter's SQL
and audit entry are on its field of `HistoryFilter`.
"""

import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from decimal import Decimal
from itertools import islice
from typing import Any, Literal, NamedTuple

from app.errors import FilterError
from app.history.actor import Actor
from app.history.search import parse_query
from app.history.turns import ANY_STEP, OUTCOMES, RATINGS
from app.history.users import find_user
from db.flowdrop.filters import Criteria, HistoryFilter
from db.flowdrop.history import count_sessions, read_workflows, workflow_exists
from db.layout.store import Store
from schemas.common.dates import parse_bound
from schemas.flowdrop.query import parse_uuid

MAX_LENGTH = 500
ROLES = ("user", "assistant", "system", "tool", "log")

# Three digits after a comma or a point could be thousands, and are refused.
_DURATION = re.compile(
    r"([0-9]{1,9}(?:[.,][0-9]{1,2})?)\s*(?:s|secs?|seconds?|(m|mins?|minutes?))?", re.IGNORECASE
)


class Filter(NamedTuple):
    # The option is --name.
    name: str
    # Which field of `HistoryFilter` it sets.
    field: str
    # Turns the text into that field's value. Raises ValueError, whose text follows the value.
    parse: Callable[[Store, Actor, str], Any]
    metavar: str
    help: str
    # The remaining fields describe the form field.
    label: str
    input_type: Literal["text", "search", "date"] = "text"
    placeholder: str = ""
    choices: Callable[[Store, Actor], Iterable[str]] | None = None
    # Whether the field is outside the form's folded part.
    is_common: bool = False
    # Whether a form has the field even while it is empty. The flag says if its page has ratings.
    is_offered: Callable[[Actor, bool], bool] = lambda *_: True
    # The query parameter that links use, where it is not the name.
    short_name: str | None = None

    @property
    def parameter(self) -> str:
        return self.short_name or self.name


def _workflow(store: Store, actor: Actor, name: str) -> str:
    # Report an unknown name only to those who see every session. Others must not learn which
    # workflows exist.
    if actor.scope.owners is None and not workflow_exists(store, name):
        examples = ", ".join(islice(_workflows(store, actor), 3))
        remedy = "Give its machine name" + (f", such as {examples}." if examples else ".")
        raise FilterError("workflow", f"No workflow is named {name}. {remedy}")
    return name


def _workflows(store: Store, actor: Actor) -> Iterable[str]:
    if not actor.may_see_totals():
        return ()
    names = read_workflows(store, Criteria(actor.scope, HistoryFilter()))
    return (name.decode(errors="replace") for name in names)


def _one_of(choices: Sequence[str], text: str) -> str:
    if text.lower() not in choices:
        raise ValueError(f"is not one of {', '.join(choices)}.")
    return text.lower()


def _seconds(_store: Store, _actor: Actor, text: str) -> int:
    match = _DURATION.fullmatch(unicodedata.normalize("NFKC", text))
    if not match:
        raise ValueError("is not a number of seconds. Write 20, 20s or 2min.")
    # Reply times are whole seconds, so "above 1.5" is "above 1".
    return int(Decimal(match[1].replace(",", ".")) * (60 if match[2] else 1))


def _session(store: Store, actor: Actor, text: str) -> str:
    uuid = parse_uuid(text)
    if uuid is None:
        raise ValueError("is not a UUID. Exports give it as sessionId.")
    if not count_sessions(store, Criteria(actor.scope, HistoryFilter(session_uuid=uuid))):
        raise ValueError("is no session's UUID.")
    return uuid


FILTERS = (
    Filter(
        "search",
        "words",
        lambda _store, _actor, text: parse_query(text),
        metavar="WORDS",
        help="Words that a message must hold. Quotes make a phrase.",
        label="Search",
        input_type="search",
        placeholder='Words, or a "whole phrase"',
        is_common=True,
        short_name="q",
    ),
    Filter(
        "workflow",
        "workflow",
        _workflow,
        metavar="NAME",
        help="A workflow's machine name.",
        label="Workflow",
        choices=_workflows,
        is_common=True,
    ),
    Filter(
        "user",
        "owner",
        find_user,
        metavar="USER",
        help="The sessions' owner, by uid, name or email address.",
        label="Person",
        placeholder="Name or ID",
        is_offered=lambda actor, _: actor.scope.owners is None,
    ),
    Filter(
        "role",
        "roles",
        lambda _store, _actor, text: (_one_of(ROLES, text),),
        metavar="ROLE",
        help=f"A message's role: {', '.join(ROLES)}.",
        label="Role",
        choices=lambda *_: ROLES,
    ),
    Filter(
        "outcome",
        "outcome",
        lambda _store, _actor, text: _one_of(OUTCOMES, text),
        metavar="OUTCOME",
        help=f"How a turn ended: {', '.join(OUTCOMES)}.",
        label="Outcome",
        choices=lambda *_: OUTCOMES,
    ),
    Filter(
        "rating",
        "rating",
        lambda _store, _actor, text: _one_of(RATINGS, text),
        metavar="RATING",
        help=f"How a turn was rated: {' or '.join(RATINGS)}.",
        label="Rating",
        choices=lambda *_: RATINGS,
        is_offered=lambda _, has_ratings: has_ratings,
    ),
    Filter(
        "slower-than",
        "slower_than",
        _seconds,
        metavar="SECONDS",
        help="Turns whose first reply took longer than this.",
        label="Slower than",
        placeholder="Seconds",
    ),
    Filter(
        "failed-step",
        "failed_step",
        lambda _store, _actor, text: text,
        metavar="NODE",
        help=f"Turns in which a step failed, by its node id or label, or '{ANY_STEP}'.",
        label="Failed step",
        placeholder=f"Name, or {ANY_STEP}",
    ),
    Filter(
        "from",
        "first_second",
        lambda _, actor, text: parse_bound(text, actor.zone, is_end=False),
        metavar="DATE",
        help="Such as 2026-03-04 or '2026-03-04 9:30', in the site's time zone.",
        label="From",
        input_type="date",
    ),
    Filter(
        "to",
        "last_second",
        lambda _, actor, text: parse_bound(text, actor.zone, is_end=True),
        metavar="DATE",
        help="Inclusive: a date is a whole day.",
        label="To",
        input_type="date",
    ),
    Filter(
        "session",
        "session_uuid",
        _session,
        metavar="UUID",
        help="One session.",
        label="Session",
        is_offered=lambda *_: False,
    ),
)
FILTERS_BY_NAME = {declared.name: declared for declared in FILTERS}


def parse_filters(store: Store, actor: Actor, raw: Mapping[str, str | None]) -> HistoryFilter:
    """Read filters by name. None is one that was not given. Raises FilterError."""
    values = {}
    for name, text in raw.items():
        if text is None:
            continue
        declared, text = FILTERS_BY_NAME[name], _clean(name, text)
        try:
            values[declared.field] = declared.parse(store, actor, text)
        except ValueError as error:
            raise FilterError(name, f"“{text}” {error}") from None
    filters = HistoryFilter(**values)
    first, last = filters.first_second, filters.last_second
    if first is not None and last is not None and first > last:
        raise FilterError("from", "The period starts after it ends. Swap the two dates.")
    return filters


def _clean(name: str, text: str) -> str:
    if len(text) > MAX_LENGTH:
        raise FilterError(name, f"The value is longer than {MAX_LENGTH} characters. Shorten it.")
    if re.search("[\0\ud800-\udfff]", text):
        raise FilterError(name, "The value is not valid text. Type it in UTF-8.")
    if not text.strip():
        raise FilterError(name, "The value is empty. Give one, or leave the filter out.")
    # A search folds its words as it does the messages. NFC would reorder marks in only the words.
    return text.strip() if name == "search" else unicodedata.normalize("NFC", text.strip())
