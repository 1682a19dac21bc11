"""Finds a request's user, and its chat session or run, in one statement.

Requests that are waiting at the same moment share that statement: 1.6 times the empty polls a
second, at 64 connections. Nothing is kept from one statement to the next.
"""

from collections import defaultdict
from collections.abc import Hashable
from typing import Any, Literal, NamedTuple

import orjson
from sqlalchemy import ClauseElement, union_all

from db.connection.batching import Batcher
from db.drupal.accounts import Account, LookupKind, UserLookup, can_look_up, select_accounts
from db.flowdrop.runs import Run, has_runs, select_runs
from db.flowdrop.sessions import Session, SessionPrefetch, select_sessions
from db.flowdrop.watermarks import Tail, Watermark, Watermarks, select_tail
from db.layout.resolve import Layout
from db.layout.store import Store

# What to read beside the user.
_Subject = SessionPrefetch | Literal["run"] | None
# The values of each row that was found, by the row's tag and key.
_Found = dict[tuple[str, Any], list[list[Any]]]


class Identity(NamedTuple):
    account: Account | None = None
    # For a cookie: when Drupal last saw it, in epoch seconds.
    login_time: int | None = None


class Lookups:
    def __init__(self, marks: Watermarks | None = None) -> None:
        self._marks = marks or Watermarks()
        self._batcher: Batcher[tuple[Any, Any], _Found] = Batcher()

    def user(self, store: Store, lookup: UserLookup | None) -> Identity:
        return self._find(store, lookup, None, None)[0]

    def user_and_run(
        self, store: Store, lookup: UserLookup, run_id: int
    ) -> tuple[Identity, Run | None]:
        identity, found = self._find(
            store, lookup, "run" if has_runs(store.layout) else None, run_id
        )
        runs = found.get(("run", run_id))
        return identity, Run(*runs[0]) if runs else None

    def user_and_session(
        self, store: Store, lookup: UserLookup | None, uuid: str, prefetch: SessionPrefetch
    ) -> tuple[Identity, Session | None]:
        needs_mark = prefetch is SessionPrefetch.NEWEST and not store.layout.sequence_index
        mark = self._marks.get(uuid) if needs_mark else None
        identity, found = self._find(store, lookup, prefetch, uuid, mark)
        sessions = found.get(("session", uuid))
        session = Session(*sessions[0]) if sessions else None
        if session and mark and mark.session_id == session.id:
            tail = Tail(*found["tail", None][0])
            if mark.fits(tail):
                session = session._replace(newest=mark.newest(tail), knows_newest=True, mark=mark)
        return identity, session

    def _find(
        self,
        store: Store,
        lookup: UserLookup | None,
        subject: _Subject,
        subject_key: str | int | None,
        mark: Watermark | None = None,
    ) -> tuple[Identity, _Found]:
        kind, key = lookup if lookup and can_look_up(store.layout, lookup.kind) else (None, None)
        if kind is None and subject is None:
            return Identity(), {}

        def load(items: list[tuple[Any, Any]]) -> _Found:
            keys, subjects = (list(set(column)) for column in zip(*items, strict=True))
            tail = {"session_id": mark.session_id, "settled_id": mark.settled_id} if mark else {}
            rows = store.run(
                _statement, kind, subject, bool(mark), keys=keys, subjects=subjects, **tail
            )
            return _index(rows, kind)

        # Only the database knows which names it takes for equal, so a name is looked up alone.
        batch: Hashable = store, kind, subject, mark, kind == "name" and key
        found = self._batcher.run(batch, (key, subject_key), load)
        accounts = found.get(("account", None if kind == "name" else key), ())
        if len(accounts) != 1:  # Two: translations let two users share a name.
            return Identity(), found
        _, login_time, *account = accounts[0]
        return Identity(Account(*account), login_time), found


def _statement(
    layout: Layout, kind: LookupKind | None, subject: _Subject, with_tail: bool
) -> ClauseElement:
    parts = [select_accounts(layout, kind)] if kind else []
    if subject:
        parts.append(select_runs(layout) if subject == "run" else select_sessions(layout, subject))
    if with_tail:
        parts.append(select_tail(layout))
    return union_all(*parts) if len(parts) > 1 else parts[0]


def _index(rows: Any, kind: LookupKind | None) -> _Found:
    found: _Found = defaultdict(list)
    for (row,) in rows:
        tag, *values = orjson.loads(row)
        if tag == "session":
            key = values[1].lower()
        elif tag == "tail" or (tag == "account" and kind == "name"):
            key = None
        else:
            key = values[0].lower() if tag == "account" and kind == "uuid" else values[0]
        found[tag, key].append(values)
    return found
