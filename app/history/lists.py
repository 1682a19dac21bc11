"""Lists conversations and turns, newest first and a few at a time."""

import heapq
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, chain, count
from typing import Generic, NamedTuple, TypeVar

from app.history.reasons import Reason, read_reasons
from app.history.rows import Key
from app.history.scan import Cursor, Scan, is_dialogue
from app.history.search import Excerpt, read_excerpts
from app.history.selection import Selection
from app.history.turns import Turn
from db.drupal.users import user_names
from db.flowdrop.filters import DIALOGUE
from db.flowdrop.history import SessionSummary, summarize
from db.flowdrop.keys import MATCHES
from db.flowdrop.records import StoredSession

T = TypeVar("T")

LIST_SIZE = 25
# After this long, a search shows its matches so far and a link to continue.
SEARCH_SECONDS = 2.0
# A list reads this many rows to count its conversations' messages and failures, shortest first.
MAX_COUNTED_ROWS = 20_000

# The time limit for replacing a match in a step with one in a question or a reply.
_BETTER_MATCH_SECONDS = 0.3
# How many of the newest turns a scan keeps. It is more than a page, since Drupal may refuse some.
_KEPT_TURNS = 200


class Page(NamedTuple, Generic[T]):
    rows: list[T]
    # The cursors of the next page. The last page has none.
    next: tuple[Cursor, ...]
    # If a search has older sessions left to read: the time down to which it has read them.
    looked_back_to: int | None
    has_ratings: bool
    # How many turns match, on every page. None where the actor may not know.
    total: int | None = None
    # Whether that total is of only some of the sessions.
    is_partial: bool = False


class Conversation(NamedTuple):
    session: StoredSession
    owner_name: str | None
    summary: SessionSummary
    # Its "messages", and its "failed" and "rated" turns. None if it is too long to count them.
    counts: Counter[str] | None
    # A matching message or, if there is none, the first question.
    excerpt: Excerpt | None
    is_match: bool


class ListedTurn(NamedTuple):
    turn: Turn
    owner_name: str | None
    question: Excerpt
    # A reply, and the row that holds the search words if that is another.
    excerpts: list[Excerpt]
    reason: Reason | None
    # The UUID of the message that holds the search words, or else the question's.
    target: str


def list_conversations(selection: Selection, below: Cursor = ()) -> Page[Conversation]:
    scan = Scan.backwards(selection, selection.newest_sessions(below), below, (), SEARCH_SECONDS)
    matches: dict[StoredSession, Key | None] = {}
    further: Cursor = ()
    for session, match in scan.sessions():
        if not selection.allows(session.id):
            continue
        if len(matches) == LIST_SIZE:
            last = next(reversed(matches))
            further = last.changed or 0, last.id
            break
        # Dates choose conversations, but single no message out.
        matches[session] = match if selection.filter.tests("message", "turn") else None
    _audit(selection, list(matches))
    rows = list(_describe_conversations(selection, matches))
    further, stopped_at = further or scan.stopped_at, scan.stopped_at
    has_ratings = any(row.counts and row.counts["rated"] for row in rows)
    return Page(rows, (further,) if further else (), _time(stopped_at), has_ratings)


def list_turns(
    selection: Selection, after: Cursor = (), below: Cursor = (), until: Cursor = ()
) -> Page[ListedTurn]:
    """Return the turns that are older than `after`, which is a question's time and row id.

    A search stops when its time is up. Its later pages keep to the sessions between `below` and
    `until` until their turns are used up, so that no turn is skipped or repeated.
    """
    counts: Counter[str] = Counter()
    newest, until = _newest_turns(selection, (after, below, until), counts)
    shown: list[Turn] = []
    for checked in count(1):
        if not newest or len(shown) == LIST_SIZE or (checked > 1 and selection.is_late(math.inf)):
            break
        turn = newest.pop(0)
        after = _place(turn)
        if selection.allows(turn.session.id):
            shown.append(turn)
        if checked % _KEPT_TURNS == 0:  # Drupal has refused nearly all of them, so read more.
            newest, _ = _newest_turns(selection, (after, below, until), Counter())
    _audit(selection, [turn.session for turn in shown])
    total = counts["turns"] if _may_tell_total(selection) else None
    return Page(
        list(_describe_turns(selection, shown)),
        (after, below, until) if newest else ((), until, ()) if until else (),
        _time(until),
        any(turn.rating for turn in shown) or bool(total and counts["rated"]),
        total,
        bool(below or until),
    )


def _newest_turns(
    selection: Selection, cursors: tuple[Cursor, Cursor, Cursor], counts: Counter[str]
) -> tuple[list[Turn], Cursor]:
    """Count the matching turns. Return the newest of them, and the cursor where the scan ended."""
    after, below, until = cursors
    scan = Scan(selection, selection.sessions())
    if selection.filter.words:
        # By last message, so that a conversation that was resumed today is searched first.
        sessions = selection.newest_sessions(below, by_last_message=True)
        seconds = math.inf if after else SEARCH_SECONDS
        scan = Scan.backwards(selection, sessions, below, until, seconds)

    def older() -> Iterator[Turn]:
        for turn in scan.turns(reads_ahead=not selection.filter.words):
            if turn.matches:
                counts.update(turns=1, rated=bool(turn.rating))
                if not after or _place(turn) < after:
                    yield turn

    return heapq.nlargest(_KEPT_TURNS, older(), key=_place), scan.stopped_at or until


def _may_tell_total(selection: Selection) -> bool:
    """Return whether the list may show its total.

    Where Drupal confirms each session, the total for one person or for search words would reveal
    something about sessions that it has not confirmed.
    """
    is_narrow = selection.filter.words or selection.filter.owner is not None
    actor = selection.actor
    return not (is_narrow and actor.confirms_each_session) and actor.may_see_totals()


def _describe_conversations(
    selection: Selection, matches: dict[StoredSession, Key | None]
) -> Iterator[Conversation]:
    store = selection.store
    matches |= _better_matches(selection, matches)
    stored = summarize(store, [session.id for session in matches])
    summaries = {session: stored.get(session.id, SessionSummary()) for session in matches}
    shown = {
        session: match or Key(0, session.id, 0, summaries[session].first_question_id or 0)
        for session, match in matches.items()
    }
    excerpts = read_excerpts(selection, shown.values())
    by_size = sorted(matches, key=lambda session: summaries[session].rows)
    sizes = accumulate(summaries[session].rows for session in by_size)
    counts = _count(
        selection, [s for s, n in zip(by_size, sizes, strict=True) if n <= MAX_COUNTED_ROWS]
    )
    names = user_names(store, {session.owner for session in matches})
    for session, match in matches.items():
        about = names.get(session.owner), summaries[session], counts.get(session.id)
        yield Conversation(session, *about, excerpts.get(shown[session]), bool(match))


def _better_matches(
    selection: Selection, matches: dict[StoredSession, Key | None]
) -> dict[StoredSession, Key]:
    """Find a question or a reply that matches, in each session whose match is another row."""
    if selection.filter.roles:
        return {}
    others = [session for session, key in matches.items() if key and not is_dialogue(key)]
    dialogue = selection.with_filter(replace(selection.filter, roles=DIALOGUE.roles))
    scan = Scan.backwards(dialogue, others, seconds=_BETTER_MATCH_SECONDS)
    return {session: key for session, key in scan.sessions() if key}


def _count(selection: Selection, sessions: list[StoredSession]) -> dict[int, Counter[str]]:
    """Count all their messages, and the failures among the turns that the filter selects."""
    counts = {session.id: Counter[str]() for session in sessions}
    filters = replace(selection.filter, words=())
    tests = filters.tests("turn")
    without_turns = replace(filters, outcome=None, rating=None, slower_than=None, failed_step=None)
    for turn in Scan(selection.with_filter(without_turns), sessions).turns():
        is_selected = turn.matches and all(test(turn, value) for test, value in tests)
        counts[turn.session.id].update(
            messages=turn.count_messages(turn.keys),
            failed=is_selected and turn.outcome == "failed",
            rated=bool(turn.rating),
        )
    return counts


def _describe_turns(selection: Selection, turns: list[Turn]) -> Iterator[ListedTurn]:
    shown = {turn: _rows_to_show(turn, bool(selection.filter.words)) for turn in turns}
    excerpts = read_excerpts(selection, chain.from_iterable(shown.values()))
    reasons = read_reasons(selection, turns)
    names = user_names(selection.store, {turn.session.owner for turn in turns})
    for turn, (question, *others) in shown.items():
        if question in excerpts:
            name = names.get(turn.session.owner)
            rest = [excerpts[key] for key in others if key in excerpts]
            matches = [key for key in shown[turn] if key.flags & MATCHES and key in excerpts]
            target = excerpts[matches[0] if matches else question].message_uuid
            yield ListedTurn(turn, name, excerpts[question], rest, reasons.get(turn), target)


def _rows_to_show(turn: Turn, is_search: bool) -> list[Key]:
    """Return the keys of the question, of a reply and, if neither matches, of a row that does."""
    matches = [key for key in turn.keys if is_search and key.flags & MATCHES]
    replies = [key for key in turn.answers if key in matches] or turn.answers
    shown = [turn.question, *replies[:1]]
    if matches and not any(key in matches for key in shown):
        shown.append(max(matches, key=is_dialogue))
    return shown


def _audit(selection: Selection, sessions: Sequence[StoredSession]) -> None:
    """Log a search, or a list that shows other people's text. Takes each row's session."""
    others = dict.fromkeys(each.uuid for each in sessions if not selection.actor.owns(each.owner))
    audit = selection.audit.bind(rows=len(sessions), listed=list(others))
    if selection.filter.words:
        audit.info("searched")
    elif others:
        audit.info("viewed")


def _place(turn: Turn) -> Cursor:
    return turn.question.time, turn.question.id


def _time(cursor: Cursor) -> int | None:
    return cursor[0] if cursor else None
