"""Finds a Drupal user by uid, name or email address."""

import re

from app.errors import FilterError
from app.history.actor import Actor
from db.drupal.users import user_names, users_named, users_with_mail
from db.flowdrop.filters import Criteria, HistoryFilter
from db.flowdrop.history import count_sessions
from db.layout.store import Store

# A uid that owns no session, so that a filter on it matches nothing.
NOBODY = -1

_MAIL_UNREADABLE = (
    "This database account may not read email addresses."
    " Give the name or the uid, which Drupal's People page shows."
    " The account that `refresh --deleting` adds may read them."
)
# A uid, bare or as the pages show an owner who has no name.
_UID = re.compile(r"(?:deleted user )?([0-9]{1,18})|anonymous", re.IGNORECASE | re.ASCII)


def find_user(store: Store, actor: Actor, text: str) -> int:
    """Return the uid for a uid, a name or, for the operator, an email address.

    `uid:`, `name:` or `mail:` before the text settles which is meant. Raises ValueError or
    FilterError.
    """
    kind, value = re.findall(r"(?s)^(?:(uid|name|mail):)?(.*)", text)[0]
    digits = _UID.fullmatch(value) if kind in ("", "uid") else None
    uid = int(digits[1] or 0) if digits else None
    if actor.scope.owners is not None:  # Such a caller must not learn which other names exist.
        own = user_names(store, actor.scope.owners).items()
        return next((n or 0 for n, name in own if n == uid or _same(name, value)), NOBODY)

    named = _best_matches(users_named(store, value), value) if kind in ("", "name") else []
    meanings = {n: f"the name of user {n}" for n in named}
    if uid is not None and (not named or (value.isdigit() and _is_known(store, actor, uid))):
        meanings.setdefault(uid, f"uid {uid}")
    other_way = "give the uid" if actor.is_operator else "pick from People"
    problem = f"Nobody is named {value}. Type the whole user name, or {other_way}."
    if actor.is_operator and "@" in value and kind in ("", "mail"):
        addresses = users_with_mail(store, value)
        if addresses is None and actor.mail_reader:
            addresses = users_with_mail(store.on(actor.mail_reader), value)
        problem = f"Nobody has the name or address {value}. For a deleted user, give the uid."
        problem = _MAIL_UNREADABLE if addresses is None else problem
        for n, mail in (addresses or {}).items():
            if _same(mail, value):
                meanings.setdefault(n, f"the email address of user {n}")
    if len(meanings) > 1:
        choices = [f"uid:{n}" for n in meanings if [n] != named]
        if len(named) == 1:
            choices.append(f"name:{value}")
        raise ValueError(
            f"is ambiguous: it is {' and '.join(meanings.values())}. Write {' or '.join(choices)}."
        )
    if not meanings:
        raise FilterError("user", problem)
    return next(iter(meanings))


def _is_known(store: Store, actor: Actor, uid: int) -> bool:
    owned = Criteria(actor.scope, HistoryFilter(owner=uid))
    return bool(user_names(store, [uid]) or count_sessions(store, owned))


def _best_matches(names: dict[int, str], raw: str) -> list[int]:
    """Return the users with exactly this name or, failing that, with it in another letter case.

    The database's collation also ignores accents, so its matches could include another person.
    """
    exact = [uid for uid, text in names.items() if text == raw]
    return exact or [uid for uid, text in names.items() if _same(text, raw)]


def _same(one: str, other: str) -> bool:
    return one.casefold() == other.casefold()
