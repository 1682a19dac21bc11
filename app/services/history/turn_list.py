"""Lists turns, newest first and a few at a time."""

import heapq
import time
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from operator import attrgetter
from typing import NamedTuple

from app.services.history import conversations
from app.services.history.search import read_excerpts
from app.services.history.selection import Selection
from db.drupal.users import user_names
from db.flowdrop.records import MATCHES, QUESTION, REPLY, Excerpt, Turn, TurnPosition

# Drupal may refuse some, so more turns than a page's are kept.
_KEPT = 200


class ListedTurn(NamedTuple):
    turn: Turn
    owner_name: str | None
    question: Excerpt
    reply: Excerpt | None
    # The row that holds the search words, if it is neither of those.
    match: Excerpt | None
    error: bytes | None


class TurnList(NamedTuple):
    turns: list[ListedTurn]
    # How many match, on every page. None where the actor may not know.
    total: int | None
    # Whether a search has read only some of the sessions.
    is_partial: bool
    # Where the list goes on, or None at its end.
    next: TurnPosition | None
    # When the oldest session that was read last changed, if there are older ones to read.
    looked_back_to: int | None


class _Scan:
    """Reads sessions from the newest down, and counts their matching turns.

    A search stops when its time is up. Its later pages keep to the same sessions until those are
    used up, so that no turn is skipped or repeated.
    """

    def __init__(self, selection: Selection, after: TurnPosition | None) -> None:
        self._selection = selection
        self._after = after if after and after.message_id else None
        self.below_session = after.below_session if after else 0
        self.from_session = after.from_session if after else 0
        self.total = 0
        self.reached = 0

    def turns(self) -> Iterator[Turn]:
        selection, after = self._selection, self._after
        deadline = time.monotonic() + conversations.SEARCH_SECONDS
        ids = [
            n
            for n in selection.session_ids()
            if n >= self.from_session and (not self.below_session or n < self.below_session)
        ]
        for group in selection.brief_sessions(ids):
            turns = (
                selection.confirmed_turns(group)
                if _hides_matches(selection)
                else chain.from_iterable(selection.turns_to_count(group))
            )
            for turn in filter(attrgetter("matches"), turns):
                self.total += 1
                if not after or _place(turn) < after[:2]:
                    yield turn
            self.reached = group[0].changed or 0
            is_late = selection.filter.words and not after and time.monotonic() > deadline
            if is_late and group[0].id > ids[-1]:
                self.from_session = group[0].id
                return


def list_turns(selection: Selection, after: TurnPosition | None) -> TurnList:
    scan, size = _Scan(selection, after), conversations.LIST_SIZE
    newest = heapq.nlargest(_KEPT, scan.turns(), key=_place)
    allowed = list(islice((t for t in newest if selection.may_show(t.session.id)), size + 1))
    shown = allowed[:size]
    further = None
    if len(allowed) > size or len(newest) == _KEPT:
        last = shown[-1] if len(allowed) > size else newest[-1]
        further = TurnPosition(*_place(last), scan.below_session, scan.from_session)
    elif scan.from_session:
        further = TurnPosition(0, 0, below_session=scan.from_session)
    selection.audit_list([turn.session for turn in shown])
    return TurnList(
        list(_describe(selection, shown)),
        None if _hides_matches(selection) else scan.total,
        bool(scan.below_session or scan.from_session),
        further,
        scan.reached if scan.from_session else None,
    )


def _hides_matches(selection: Selection) -> bool:
    """Return whether a count or a link could tell which words a refused session holds."""
    return bool(selection.filter.words) and selection.confirms_each_session


def _place(turn: Turn) -> tuple[int, int]:
    return turn.question.time, turn.question.id


def _describe(selection: Selection, turns: list[Turn]) -> Iterator[ListedTurn]:
    store, words = selection.store, selection.filter.words
    wanted = [_rows_to_show(turn, bool(words)) for turn in turns]
    ids = [row_id for rows in wanted for row_id in rows]
    matches = {key.id for turn in turns for key in turn.keys if key.flags & MATCHES}
    excerpts = read_excerpts(store, ids, matches, words)
    names = user_names(store, {turn.session.owner for turn in turns})
    errors = selection.run_errors(turns)
    for turn, rows in zip(turns, wanted, strict=True):
        question, reply, match = map(excerpts.get, rows)
        if question:
            name, error = names.get(turn.session.owner), errors.get(turn.question.id)
            yield ListedTurn(turn, name, question, reply, match, error)


def _rows_to_show(turn: Turn, is_search: bool) -> Iterable[int]:
    """Return the row ids of the question, a reply and another match. 0 stands for none."""
    matches = [key for key in turn.keys if is_search and key.flags & MATCHES]
    reply = next(iter([key for key in matches if key.is_reply] or turn.replies), None)
    is_shown = not matches or any(key.flags & (QUESTION | REPLY) for key in matches)
    return turn.question.id, reply.id if reply else 0, 0 if is_shown else matches[0].id
