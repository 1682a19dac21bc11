"""Builds one page of the list of conversations."""

import time
from typing import NamedTuple

from db.drupal.users import user_names
from db.flowdrop.conversations import (
    Excerpt,
    Position,
    SessionSummary,
    find_conversations,
    read_excerpts,
    summarize,
)
from db.flowdrop.history import HistoryFilter, StoredSession, read_sessions
from db.layout.store import Store

PAGE_SIZE = 25
# After this long, a search shows what it has and offers to go on.
SEARCH_SECONDS = 2.0


class Conversation(NamedTuple):
    session: StoredSession
    owner_name: str | None
    summary: SessionSummary
    # The newest matching message or, without a filter on messages, the first question.
    excerpt: Excerpt | None
    is_match: bool


class ConversationPage(NamedTuple):
    conversations: list[Conversation]
    # Where the next page starts, or None at the end of the list.
    next: Position | None
    ran_out_of_time: bool


def list_conversations(
    store: Store, wanted: HistoryFilter, after: Position | None
) -> ConversationPage:
    deadline = time.monotonic() + SEARCH_SECONDS
    found: list[tuple[Position, int | None]] = []
    reached = None
    for step in find_conversations(store, wanted, after, PAGE_SIZE + 1):
        found += step.found
        if len(found) > PAGE_SIZE:
            return ConversationPage(
                _describe(store, wanted, found[:PAGE_SIZE]), found[PAGE_SIZE - 1][0], False
            )
        if time.monotonic() > deadline:
            reached = step.reached
            break
    return ConversationPage(_describe(store, wanted, found), reached, reached is not None)


def _describe(
    store: Store, wanted: HistoryFilter, found: list[tuple[Position, int | None]]
) -> list[Conversation]:
    matches = {place.session_id: match for place, match in found}
    sessions = {s.id: s._replace(metadata=None) for s in read_sessions(store, wanted, matches)}
    summaries = dict.fromkeys(sessions, SessionSummary()) | summarize(store, sessions)
    shown = {n: matches[n] or summaries[n].first_question_id or 0 for n in sessions}
    excerpts = read_excerpts(store, shown.values(), next(iter(wanted.words), None))
    names = user_names(store, {session.owner for session in sessions.values()})
    return [
        Conversation(
            sessions[n],
            names.get(sessions[n].owner),
            summaries[n],
            excerpts.get(shown[n]),
            bool(match),
        )
        for n, match in matches.items()
        if n in sessions
    ]
