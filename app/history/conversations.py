"""Lists conversations, newest first and a few at a time."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

from app.history.search import check_messages, read_excerpts
from app.history.selection import Selection
from db.drupal.users import user_names
from db.flowdrop.contents import read_starts
from db.flowdrop.conversations import (
    Candidates,
    SessionSummary,
    find_candidates,
    read_places,
    summarize,
)
from db.flowdrop.filters import DIALOGUE
from db.flowdrop.records import QUESTION, REPLY, Excerpt, MessageKey, Position, StoredSession
from schemas.common.stored import text

LIST_SIZE = 25
# After this long, a search shows its matches so far and a link to continue.
SEARCH_SECONDS = 2.0

# How many sessions a search reads before it checks its deadline: normally, with a filter on turns,
# and where Drupal confirms each match.
_SEARCHED_PER_STEP, _BY_TURN, _CONFIRMED_PER_STEP = 900, 200, 50
# The time limit for replacing a match in a log row with one in a question or a reply.
_BETTER_MATCH_SECONDS = 0.5
# Failed turns are not counted in a longer session. Counting reads every message, and would slow
# every list that shows it.
MAX_COUNTED_MESSAGES = 5000


class _Step(NamedTuple):
    # Each session that matched, with its newest matching message if the filter is on messages.
    hits: list[tuple[Position, int | None]]
    reached: Position


class Conversation(NamedTuple):
    session: StoredSession
    owner_name: str | None
    summary: SessionSummary
    # None where the session is too long to count them.
    failed_turns: int | None
    # A matching message or, if there is none, the first question.
    excerpt: Excerpt | None
    is_match: bool


class ConversationList(NamedTuple):
    conversations: list[Conversation]
    # The cursor of the next page, or None on the last.
    next: Position | None
    # If the search timed out: the `changed` time of the oldest session that it read.
    looked_back_to: int | None


def list_conversations(selection: Selection, after: Position | None) -> ConversationList:
    listed = _find(selection, after)
    selection.audit_list([each.session for each in listed.conversations])
    return listed


def _find(selection: Selection, after: Position | None) -> ConversationList:
    deadline = time.monotonic() + SEARCH_SECONDS
    hits: list[tuple[Position, int | None]] = []
    reached = None
    for step in _steps(selection, after):
        for place, match in step.hits:
            if selection.may_show(place.session_id):
                hits.append((place, match))
            if len(hits) > LIST_SIZE:
                shown = hits[:LIST_SIZE]
                return ConversationList(_describe(selection, shown), shown[-1][0], None)
        if selection.is_late(deadline):
            reached = step.reached
            break
    return ConversationList(
        _describe(selection, hits), reached, reached.changed if reached else None
    )


def _steps(selection: Selection, after: Position | None) -> Iterator[_Step]:
    store, criteria, filters = selection.store, selection.criteria, selection.filter
    size = _CONFIRMED_PER_STEP if selection.confirms_each_session else _SEARCHED_PER_STEP
    size = min(size, _BY_TURN) if filters.tests("turn") else size
    if filters.tests("turn") and not filters.words:
        for places in read_places(store, criteria, after, size):
            yield _match_turns(selection, places)
    elif filters.tests("period", "message"):
        for places in read_places(store, criteria, after, size):
            titled = selection.matching_titles([place.session_id for place in places])
            yield from _search(selection, places, dict.fromkeys(titled))
    else:
        for places in read_places(store, criteria, after, LIST_SIZE + 1):
            yield _Step([(place, None) for place in places], places[-1])


def _match_turns(selection: Selection, places: list[Position]) -> _Step:
    best: dict[int, tuple[bool, int]] = {}
    for key in _keys_in(selection, [place.session_id for place in places]):
        rank = bool(key.flags & (QUESTION | REPLY)), key.id
        best[key.session_id] = max(rank, best.get(key.session_id, rank))
    return _Step([(p, best[p.session_id][1]) for p in places if p.session_id in best], places[-1])


def _keys_in(selection: Selection, session_ids: Iterable[int]) -> Iterator[MessageKey]:
    batches = map(selection.keys_of, selection.brief_sessions(session_ids))
    return chain.from_iterable(chain.from_iterable(batches))


def _search(
    selection: Selection, places: Sequence[Position], matches: dict[int, int | None]
) -> Iterator[_Step]:
    """Yield the sessions with a matching message, and those that are in `matches` already."""
    listed = set[int]()
    for candidates in find_candidates(selection.store, selection.criteria, places, matches):
        for passed, reached in _check(selection, candidates, matches):
            new = [p for p in passed if p.session_id in matches and p.session_id not in listed]
            listed.update(place.session_id for place in new)
            hits = [(place, matches[place.session_id]) for place in new]
            # The rest of a session that has matched need not be read.
            is_done = reached.session_id in matches
            yield _Step(hits, reached._replace(below_id=0) if is_done else reached)


def _check(
    selection: Selection, candidates: Candidates, matches: dict[int, int | None]
) -> Iterator[tuple[list[Position], Position]]:
    """Add each session's newest match to `matches`. Yield the sessions checked, and a cursor."""
    places, messages, reached = candidates
    if words := selection.filter.words:
        numbers = {n: i for i, p in enumerate(places) for n in messages.get(p.session_id, ())}
        if selection.filter.tests("turn"):
            in_turns = {key.id for key in _keys_in(selection.changed(words=()), messages)}
            numbers = {n: i for n, i in numbers.items() if n in in_turns}
        ids = (n for n, i in numbers.items() if places[i].session_id not in matches)
        for matching, last in check_messages(selection.store, ids, words):
            for row_id in sorted(matching, reverse=True):
                matches.setdefault(places[numbers[row_id]].session_id, row_id)
            yield places[: numbers[last] + 1], places[numbers[last]]._replace(below_id=last)
    else:
        matches |= {session_id: ids[0] for session_id, ids in messages.items()}
    yield places, reached


def _prefer_dialogue(
    selection: Selection, hits: list[tuple[Position, int | None]]
) -> dict[int, int | None]:
    """Return each session's match: a question or a reply if it has one, not a log row's copy."""
    matches = {place.session_id: match for place, match in hits}
    filters, deadline = selection.filter, time.monotonic() + _BETTER_MATCH_SECONDS
    if filters.words and not filters.roles:
        starts = read_starts(selection.store, list(filter(None, matches.values())))
        good = {n for n, start in starts.items() if text(start.role) in DIALOGUE.roles}
        others = [place for place, match in hits if match not in good]
        for step in _search(selection.changed(roles=DIALOGUE.roles), others, {}):
            matches |= {place.session_id: match for place, match in step.hits}
            if time.monotonic() > deadline:
                break
    return matches


def _failed_turns(selection: Selection, sessions: list[StoredSession]) -> dict[int, int]:
    """Count each session's failed turns among those that the filter selects, words aside."""
    turns = selection.changed(words=()).matching_turns(sessions)
    failed = Counter(turn.session.id for turn in turns if turn.outcome == "failed")
    return {session.id: failed[session.id] for session in sessions}


def _describe(selection: Selection, hits: list[tuple[Position, int | None]]) -> list[Conversation]:
    store = selection.store
    matches = _prefer_dialogue(selection, hits)
    sessions = {s.id: s._replace(metadata=None) for s in selection.sessions(matches)}
    summaries = dict.fromkeys(sessions, SessionSummary()) | summarize(store, sessions)
    shown = {n: matches[n] or summaries[n].first_question_id or 0 for n in sessions}
    excerpts = read_excerpts(store, shown.values(), matches.values(), selection.filter.words)
    short = [s for n, s in sessions.items() if summaries[n].messages <= MAX_COUNTED_MESSAGES]
    failed = _failed_turns(selection, short)
    names = user_names(store, {session.owner for session in sessions.values()})
    return [
        Conversation(
            sessions[n],
            names.get(sessions[n].owner),
            summaries[n],
            failed.get(n),
            excerpts.get(shown[n]),
            bool(match),
        )
        for n, match in matches.items()
        if n in sessions
    ]
