"""Turns the filters that people type, in a command or on a page, into a history filter."""

import re
import unicodedata
from datetime import tzinfo
from typing import NamedTuple

from db.drupal.users import user_names, users_named
from db.flowdrop.history import HistoryFilter, count_sessions
from db.layout.store import Store
from schemas.common.dates import parse_bound

MAX_LENGTH = 500
MAX_WORDS = 16


class FilterError(ValueError):
    """`name` is the filter, and the text says what is wrong with it."""

    def __init__(self, name: str, text: str) -> None:
        super().__init__(text)
        self.name = name


class TypedFilters(NamedTuple):
    """None is a filter that was not given."""

    workflow: str | None = None
    user: str | None = None
    start: str | None = None
    end: str | None = None
    search: str | None = None


_NAMES = ("workflow", "user", "from", "to", "search")


def parse_filters(
    store: Store, typed: TypedFilters, zone: tzinfo, restricted_to: int | None = None
) -> HistoryFilter:
    """Raises FilterError. No filter is ever dropped."""
    workflow, user, start, end, search = map(_clean, _NAMES, typed)
    first, last = _bound("from", start, zone), _bound("to", end, zone)
    if first is not None and last is not None and first > last:
        raise FilterError("from", "is later than the end of the period.")
    owner = restricted_to
    is_someone_else = False
    if user is not None and restricted_to is None:
        owner = find_user(store, user)
    elif user is not None:  # Such a caller must not learn which other names exist.
        own_name = user_names(store, [restricted_to]).get(restricted_to, "")
        is_someone_else = user.casefold() not in (str(owner), f"uid:{owner}", own_name.casefold())
    return HistoryFilter(
        workflow=workflow,
        owner=None if user is None else owner,
        restricted_to=restricted_to,
        first_second=first,
        last_second=last,
        words=() if search is None else parse_words(search),
        matches_nothing=is_someone_else,
    )


def parse_words(query: str) -> tuple[str, ...]:
    """Split a query into words, and phrases in double quotes."""
    parts = re.findall(r'"([^"]*)"?|([^\s"]+)', re.sub("[“”„]", '"', query))
    words = tuple(dict.fromkeys(filter(None, ((phrase or word).strip() for phrase, word in parts))))
    if not 0 < len(words) <= MAX_WORDS:
        raise FilterError("search", f"needs 1 to {MAX_WORDS} words or phrases.")
    return words


def find_user(store: Store, text: str) -> int:
    """Return the uid for a uid or a name. `uid:` or `name:` before it settles which is meant."""
    kind, value = re.findall(r"(?s)^(?:(uid|name):)?(.*)", text)[0]
    uid = int(value) if kind != "name" and re.fullmatch(r"[0-9]{1,18}", value) else None
    found = users_named(store, value) if kind != "uid" else {}
    # The database also ignores accents, and so could name another person.
    named = [n for n, name in found.items() if name == value] or [
        n for n, name in found.items() if name.casefold() == value.casefold()
    ]
    if len(named) > 1:
        raise FilterError("user", f"is ambiguous: the users {named} have that name. Give a uid.")
    if uid is not None and named and named != [uid]:
        if user_names(store, [uid]) or count_sessions(store, HistoryFilter(owner=uid)):
            raise FilterError(
                "user",
                f"is ambiguous: it is one user's uid, and the name of user {named[0]}."
                f" Write uid:{uid} or name:{value}.",
            )
    elif uid is not None:
        return uid
    if not named:
        raise FilterError("user", "is no user's name. For a deleted user, give the uid.")
    return named[0]


def _clean(name: str, text: str | None) -> str | None:
    if text is None:
        return None
    if len(text) > MAX_LENGTH:
        raise FilterError(name, f"is longer than {MAX_LENGTH} characters.")
    if re.search("[\0\ud800-\udfff]", text):
        raise FilterError(name, "is not valid text.")
    if not text.strip():
        raise FilterError(name, "is empty. Give a value, or leave it out.")
    return unicodedata.normalize("NFC", text.strip())


def _bound(name: str, text: str | None, zone: tzinfo) -> int | None:
    try:
        return None if text is None else parse_bound(text, zone, is_end=name == "to")
    except ValueError as error:
        raise FilterError(name, str(error)) from None
