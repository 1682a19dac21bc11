"""Lists conversations, newest first and a few at a time."""

import time
from itertools import islice
from typing import NamedTuple

from app.services.history.selection import Selection
from db.drupal.users import user_names
from db.flowdrop.conversations import (
    Excerpt,
    SessionSummary,
    find_conversations,
    read_excerpts,
    summarize,
)
from db.flowdrop.records import Position, StoredSession

LIST_SIZE = 25
# After this long, a search shows what it has and offers to go on.
SEARCH_SECONDS = 2.0

# Sessions between two looks at the clock. Fewer where Drupal is asked about each match.
_SEARCHED_PER_STEP, _CONFIRMED_PER_STEP = 900, 50


class Conversation(NamedTuple):
    session: StoredSession
    owner_name: str | None
    summary: SessionSummary
    # The newest matching message or, without a filter on messages, the first question.
    excerpt: Excerpt | None
    is_match: bool


class ConversationList(NamedTuple):
    conversations: list[Conversation]
    # Where the list goes on, or None at its end.
    next: Position | None
    ran_out_of_time: bool


def list_conversations(selection: Selection, after: Position | None) -> ConversationList:
    listed = _find(selection, after)
    sessions = [each.session for each in listed.conversations]
    others = [session.uuid for session in sessions if not selection.actor.owns(session.owner)]
    audit = selection.audit.bind(rows=len(sessions), listed=others)
    if selection.filter.words:
        audit.info("searched")
    elif others:
        audit.info("viewed")
    return listed


def _find(selection: Selection, after: Position | None) -> ConversationList:
    deadline = time.monotonic() + SEARCH_SECONDS
    found: list[tuple[Position, int | None]] = []
    reached = None
    size = _CONFIRMED_PER_STEP if selection.confirms_each_session else _SEARCHED_PER_STEP
    for step in find_conversations(selection.store, selection.criteria, after, LIST_SIZE + 1, size):
        allowed = (each for each in step.found if selection.may_show(each[0].session_id))
        found += islice(allowed, LIST_SIZE + 1 - len(found))
        if len(found) > LIST_SIZE:
            shown = found[:LIST_SIZE]
            return ConversationList(_describe(selection, shown), shown[-1][0], False)
        if time.monotonic() > deadline:
            reached = step.reached
            break
    return ConversationList(_describe(selection, found), reached, reached is not None)


def _describe(selection: Selection, found: list[tuple[Position, int | None]]) -> list[Conversation]:
    store = selection.store
    matches = {place.session_id: match for place, match in found}
    sessions = {s.id: s._replace(metadata=None) for s in selection.sessions(matches)}
    summaries = dict.fromkeys(sessions, SessionSummary()) | summarize(store, sessions)
    shown = {n: matches[n] or summaries[n].first_question_id or 0 for n in sessions}
    excerpts = read_excerpts(store, shown.values(), next(iter(selection.filter.words), None))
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
