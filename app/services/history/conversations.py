"""Lists conversations, newest first and a few at a time."""

import time
from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice
from typing import NamedTuple

from app.services.history.selection import Selection
from db.drupal.users import user_names
from db.flowdrop.conversations import (
    Excerpt,
    SessionSummary,
    Step,
    find_conversations,
    read_excerpts,
    summarize,
)
from db.flowdrop.records import Position, StoredSession

LIST_SIZE = 25
# After this long, a search shows what it has and offers to go on.
SEARCH_SECONDS = 2.0

# Sessions between two looks at the clock. Fewer where each is read turn by turn, and fewer
# still where Drupal is asked about each match.
_SEARCHED_PER_STEP, _BY_TURN, _CONFIRMED_PER_STEP = 900, 200, 50


class Conversation(NamedTuple):
    session: StoredSession
    owner_name: str | None
    summary: SessionSummary
    failed_turns: int
    # The newest matching message or, without a filter on messages, the first question.
    excerpt: Excerpt | None
    is_match: bool


class ConversationList(NamedTuple):
    conversations: list[Conversation]
    # Where the list goes on, or None at its end.
    next: Position | None
    # If its time ran out: when the oldest session that it read last changed.
    looked_back_to: int | None


def list_conversations(selection: Selection, after: Position | None) -> ConversationList:
    listed = _find(selection, after)
    selection.audit_list([each.session for each in listed.conversations])
    return listed


def _find(selection: Selection, after: Position | None) -> ConversationList:
    deadline = time.monotonic() + SEARCH_SECONDS
    found: list[tuple[Position, int | None]] = []
    reached = None
    for step in _steps(selection, after):
        allowed = (each for each in step.found if selection.may_show(each[0].session_id))
        found += islice(allowed, LIST_SIZE + 1 - len(found))
        if len(found) > LIST_SIZE:
            shown = found[:LIST_SIZE]
            return ConversationList(_describe(selection, shown), shown[-1][0], None)
        if time.monotonic() > deadline:
            reached = step.reached
            break
    return ConversationList(
        _describe(selection, found), reached, reached.changed if reached else None
    )


def _steps(selection: Selection, after: Position | None) -> Iterator[Step]:
    store, criteria = selection.store, selection.criteria
    size = _CONFIRMED_PER_STEP if selection.confirms_each_session else _SEARCHED_PER_STEP
    if not selection.filter.tests("turn"):
        yield from find_conversations(store, criteria, after, LIST_SIZE + 1, size)
        return
    for found, reached in find_conversations(store, criteria, after, _BY_TURN, min(size, _BY_TURN)):
        groups = selection.brief_sessions([place.session_id for place, _ in found])
        batches = chain.from_iterable(map(selection.keys_of, groups))
        last = {key.session_id: key.id for batch in batches for key in batch}
        yield Step([(p, last[p.session_id]) for p, _ in found if p.session_id in last], reached)


def _failed_turns(selection: Selection, sessions: list[StoredSession]) -> Counter[int]:
    """Count each session's failed turns among those that the filter selects, words aside."""
    turns = selection.without_words().matching_turns(sessions)
    return Counter(turn.session.id for turn in turns if turn.outcome == "failed")


def _describe(selection: Selection, found: list[tuple[Position, int | None]]) -> list[Conversation]:
    store = selection.store
    matches = {place.session_id: match for place, match in found}
    sessions = {s.id: s._replace(metadata=None) for s in selection.sessions(matches)}
    summaries = dict.fromkeys(sessions, SessionSummary()) | summarize(store, sessions)
    shown = {n: matches[n] or summaries[n].first_question_id or 0 for n in sessions}
    excerpts = read_excerpts(store, shown.values(), next(iter(selection.filter.words), None))
    failed = _failed_turns(selection, list(sessions.values()))
    names = user_names(store, {session.owner for session in sessions.values()})
    return [
        Conversation(
            sessions[n],
            names.get(sessions[n].owner),
            summaries[n],
            failed[n],
            excerpts.get(shown[n]),
            bool(match),
        )
        for n, match in matches.items()
        if n in sessions
    ]
