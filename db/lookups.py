"""Finds a request's user, and its chat session or run, in one statement.

Requests that arrive together share that statement: 1.6 times the empty polls a second, at 64
connections, and a quarter of the statements for 300 tabs. No result is kept for a later request.
"""

import math
import time
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import orjson
from sqlalchemy import ClauseElement, union_all

from db.connection.batching import Batcher
from db.connection.errors import DatabaseError
from db.drupal.accounts import Account, LookupKind, UserLookup, can_look_up, select_accounts
from db.flowdrop.runs import Run, has_runs, select_runs
from db.flowdrop.sessions import Session, SessionPrefetch, select_sessions
from db.layout.resolve import Layout
from db.layout.store import Store

# After a statement with runs has failed, they get statements of their own for this long.
_APART_SECONDS = 60

# The values of each row, by the row's tag and key.
_Rows = dict[tuple[str, Any], list[list[Any]]]


class _Request(NamedTuple):
    user_key: str | int | None
    session_uuid: str | None = None
    run_id: int | None = None


class Identity(NamedTuple):
    account: Account | None = None
    # For a cookie: when Drupal last saw it, in epoch seconds.
    login_time: int | None = None


class Lookups:
    def __init__(self) -> None:
        self._batcher: Batcher[_Request, _Rows] = Batcher()
        self._runs_failed_at = -math.inf

    def user(self, store: Store, lookup: UserLookup | None) -> Identity:
        return self._find(store, lookup, SessionPrefetch.NOTHING)[0]

    def user_and_run(
        self, store: Store, lookup: UserLookup, run_id: int, can_wait: bool
    ) -> tuple[Identity, Run | None]:
        key = run_id if has_runs(store.layout) else None
        # With the empty polls, which the same tabs send.
        identity, rows = self._find(store, lookup, SessionPrefetch.NEWEST, None, key, can_wait)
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
        identity, rows = self._find(store, lookup, prefetch, uuid, None, can_wait)
        sessions = rows.get(("session", uuid))
        return identity, Session(*sessions[0]) if sessions else None

    def _find(
        self,
        store: Store,
        lookup: UserLookup | None,
        prefetch: SessionPrefetch,
        session_uuid: str | None = None,
        run_id: int | None = None,
        can_wait: bool = False,
    ) -> tuple[Identity, _Rows]:
        kind, key = lookup if lookup and can_look_up(store.layout, lookup.kind) else (None, None)
        request = _Request(key, session_uuid, run_id)
        if request == (None, None, None):
            return Identity(), {}
        is_apart = run_id is not None and time.monotonic() < self._runs_failed_at + _APART_SECONDS
        # Only the database knows which names it takes for equal, so a name is looked up alone.
        batch = store, kind, prefetch, kind == "name" and key, is_apart
        load = partial(self._load, store, kind, prefetch)
        rows = self._batcher.run(batch, request, load, can_wait)
        accounts = rows.get(("account", None if kind == "name" else key), ())
        if len(accounts) != 1:  # Two: translations let two users share a name.
            return Identity(), rows
        _, login_time, *account = accounts[0]
        return Identity(Account(*account), login_time), rows

    def _load(
        self,
        store: Store,
        kind: LookupKind | None,
        prefetch: SessionPrefetch,
        items: Sequence[_Request],
    ) -> _Rows:
        """Polls do not need the table of runs, so trouble with it must not fail them."""
        try:
            return _read(store, kind, prefetch, items)
        except DatabaseError:
            polls = [item for item in items if item.run_id is None]
            if len(polls) < len(items):
                self._runs_failed_at = time.monotonic()
            if len(polls) in (0, len(items)):
                raise
        return _read(store, kind, prefetch, polls)


def _read(
    store: Store, kind: LookupKind | None, prefetch: SessionPrefetch, items: Sequence[_Request]
) -> _Rows:
    keys, sessions, runs = (list(set(column) - {None}) for column in zip(*items, strict=True))
    shape = kind, prefetch if sessions else None, bool(runs)
    rows = defaultdict(list)
    for (row,) in store.run(_statement, *shape, keys=keys, sessions=sessions, runs=runs):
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


def _statement(
    layout: Layout, kind: LookupKind | None, prefetch: SessionPrefetch | None, with_runs: bool
) -> ClauseElement:
    parts = [select_accounts(layout, kind)] if kind else []
    if prefetch:
        parts.append(select_sessions(layout, prefetch))
    if with_runs:
        parts.append(select_runs(layout))
    return union_all(*parts) if len(parts) > 1 else parts[0]
