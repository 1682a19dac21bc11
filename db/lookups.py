"""Finds a request's user, and its chat session or run, in one statement.

Requests that arrive together share that statement: over 1.6 times the empty polls a second, at 64
connections, and a quarter of the statements for 300 tabs. No result is kept for a later request.
"""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any, Literal, NamedTuple

import orjson
from sqlalchemy import ClauseElement, union_all

from db.connection.batching import Batcher
from db.drupal.accounts import Account, LookupKind, UserLookup, can_look_up, select_accounts
from db.flowdrop.runs import Run, has_runs, select_runs
from db.flowdrop.sessions import Session, SessionPrefetch, select_sessions
from db.layout.resolve import Layout
from db.layout.store import Store

# What is read beside the users. Runs and sessions never share a statement, so that trouble with the
# table of runs cannot fail a poll.
_Subject = SessionPrefetch | Literal["run"] | None
# A user's key, and a session's UUID or a run's id.
_Request = tuple[str | int | None, str | int | None]
# The values of each row, by the row's tag and key.
_Rows = dict[tuple[str, Any], list[list[Any]]]


class Identity(NamedTuple):
    account: Account | None = None
    # For a cookie: when Drupal last saw it, in epoch seconds.
    login_time: int | None = None


class Lookups:
    def __init__(self) -> None:
        self._batcher: Batcher[_Request, _Rows] = Batcher()

    def user(self, store: Store, lookup: UserLookup | None) -> Identity:
        return self._find(store, lookup, None, None, can_wait=False)[0]

    def user_and_run(
        self, store: Store, lookup: UserLookup, run_id: int, can_wait: bool
    ) -> tuple[Identity, Run | None]:
        subject: _Subject = "run" if has_runs(store.layout) else None
        identity, rows = self._find(store, lookup, subject, run_id, can_wait)
        runs = rows.get(("run", run_id))
        return identity, Run(*runs[0]) if runs else None

    def user_and_session(
        self,
        store: Store,
        lookup: UserLookup | None,
        uuid: str,
        prefetch: SessionPrefetch,
        can_wait: bool,
    ) -> tuple[Identity, Session | None]:
        identity, rows = self._find(store, lookup, prefetch, uuid, can_wait)
        sessions = rows.get(("session", uuid))
        return identity, Session(*sessions[0]) if sessions else None

    def _find(
        self,
        store: Store,
        lookup: UserLookup | None,
        subject: _Subject,
        subject_key: str | int | None,
        can_wait: bool,
    ) -> tuple[Identity, _Rows]:
        kind, key = lookup if lookup and can_look_up(store.layout, lookup.kind) else (None, None)
        if kind is None and subject is None:
            return Identity(), {}
        # Only the database knows which names it takes for equal, so a name is looked up alone.
        batch = store, kind, subject, key if kind == "name" else None
        load = partial(_read, store, kind, subject)
        rows = self._batcher.run(batch, (key, subject_key), load, can_wait)
        accounts = rows.get(("account", None if kind == "name" else key), ())
        if len(accounts) != 1:  # Two: translations let two users share a name.
            return Identity(), rows
        _, login_time, *account = accounts[0]
        return Identity(Account(*account), login_time), rows


def _read(
    store: Store, kind: LookupKind | None, subject: _Subject, requests: Sequence[_Request]
) -> _Rows:
    keys, subjects = (list(set(column)) for column in zip(*requests, strict=True))
    with store.database.quarter_of_pool() if subject == "run" else nullcontext():
        result = store.run(_statement, kind, subject, keys=keys, sessions=subjects, runs=subjects)
    rows = defaultdict(list)
    for (row,) in result:
        # One caller's damaged text must not fail the others.
        tag, *values = orjson.loads(row.decode(errors="replace"))
        if tag == "session":
            key = values[1].lower()
        elif tag == "account" and kind == "name":
            key = None
        else:
            key = values[0].lower() if tag == "account" and kind == "uuid" else values[0]
        rows[tag, key].append(values)
    return rows


def _statement(layout: Layout, kind: LookupKind | None, subject: _Subject) -> ClauseElement:
    parts = [select_accounts(layout, kind)] if kind else []
    if subject == "run":
        parts.append(select_runs(layout))
    elif subject:
        parts.append(select_sessions(layout, subject))
    return union_all(*parts) if len(parts) > 1 else parts[0]
