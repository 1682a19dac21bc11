"""Finds the Drupal user that someone means."""

import re

from app.services.history.actor import Actor
from db.drupal.users import user_names, users_named
from db.flowdrop.filters import Criteria, HistoryFilter
from db.flowdrop.history import count_sessions
from db.layout.store import Store

# Owns no session.
NOBODY = -1


def find_user(store: Store, actor: Actor, text: str) -> int:
    """Return the uid for a uid or a name. Raises ValueError.

    `uid:` or `name:` before the text settles which is meant.
    """
    kind, value = re.findall(r"(?s)^(?:(uid|name):)?(.*)", text)[0]
    uid = int(value) if kind != "name" and re.fullmatch(r"[0-9]{1,18}", value) else None
    if actor.scope.owners is not None:  # Such a caller must not learn which other names exist.
        own = user_names(store, actor.scope.owners).items()
        return next((n or 0 for n, name in own if n == uid or _same(name, value)), NOBODY)
    named = _best_matches(users_named(store, value), value) if kind != "uid" else []
    if len(named) > 1:
        raise ValueError(f"is ambiguous: the users {named} have that name. Give a uid.")
    if uid is not None and named and named != [uid]:
        owned = Criteria(actor.scope, HistoryFilter(owner=uid))
        if user_names(store, [uid]) or count_sessions(store, owned):
            raise ValueError(
                f"is ambiguous: it is one user's uid, and the name of user {named[0]}."
                f" Write uid:{uid} or name:{value}."
            )
    elif uid is not None:
        return uid
    if not named:
        raise ValueError("is no user's name. For a deleted user, give the uid.")
    return named[0]


def _best_matches(found: dict[int, str], typed: str) -> list[int]:
    """Narrow the database's matches. It also ignores accents, and so could name another person."""
    exact = [uid for uid, text in found.items() if text == typed]
    return exact or [uid for uid, text in found.items() if _same(text, typed)]


def _same(one: str, other: str) -> bool:
    return one.casefold() == other.casefold()
