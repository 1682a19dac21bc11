"""Lists turns, newest first and a few at a time."""

import heapq
import math
import time
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import chain
from operator import attrgetter
from typing import NamedTuple

from app.history import conversations
from app.history.search import check_messages, read_excerpts
from app.history.selection import Selection
from db.drupal.users import user_names
from db.flowdrop.records import MATCHES, QUESTION, REPLY, Excerpt, StoredSession, Turn, TurnPosition

# How many of the newest turns a scan keeps. It is more than a page, since Drupal may refuse some.
_KEPT = 200
_NO_END = (0, 0)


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
    # The cursor of the next page, or None on the last.
    next: TurnPosition | None
    # When the oldest session that was read last changed, if there are older ones to read.
    looked_back_to: int | None


class _Scan:
    """Reads sessions from the newest down, and counts their matching turns.

    A search stops when its time is up. Its later pages keep to the same range of turns until that
    is used up, so that no turn is skipped or repeated.
    """

    def __init__(self, selection: Selection, after: TurnPosition | None) -> None:
        self._selection = selection
        self._after = after if after and after.message_id else None
        self._deadline = time.monotonic() + conversations.SEARCH_SECONDS
        self.below, self.start = (after[2:4], after[4:]) if after else (_NO_END, _NO_END)
        self.total = 0
        self.reached = 0

    def turns(self) -> Iterator[Turn]:
        selection, after = self._selection, self._after
        ids = [n for n in selection.session_ids() if n >= self.start[0] and self._is_below((n, 0))]
        for group in selection.brief_sessions(ids):
            self.reached, start = group[0].changed or 0, self.start
            turns = (
                self._search(group)
                if selection.filter.words
                else chain.from_iterable(selection.turns_to_count(group))
            )
            for turn in filter(attrgetter("matches"), turns):
                self.total += 1
                if not after or _place(turn) < after[:2]:
                    yield turn
            if self.start == start and self._is_late() and group[0].id > ids[-1]:
                self.start = group[0].id, 0
            if self.start != start:
                return

    def _search(self, group: Sequence[StoredSession]) -> Iterator[Turn]:
        """Check the turns' texts, last turn first. If time runs out, move the range's start."""
        selection = self._selection
        may_show = cache(selection.may_show)
        turns = [
            turn
            for turn in sorted(selection.candidate_turns(group), key=_stored_at, reverse=True)
            if self.start <= _stored_at(turn) and self._is_below(_stored_at(turn))
            if may_show(turn.session.id)
        ]
        rows = [[key.id for key in turn.keys if key.flags & MATCHES] for turn in turns]
        order = {row_id: n for n, row_id in enumerate(chain.from_iterable(rows))}
        steps = check_messages(selection.store, order, selection.filter.words)
        matched, checked = set[int](), -1
        for number, turn in enumerate(turns):
            if number and checked < order[rows[number][-1]] and self._is_late():
                last = turns[number - 1]
                self.start, self.reached = _stored_at(last), last.session.changed or 0
                return
            while checked < order[rows[number][-1]]:
                matching, last_id = next(steps)
                matched |= matching
                checked = order[last_id]
            if not matched.isdisjoint(rows[number]):
                yield turn.with_matches(matched)

    def _is_below(self, stored_at: tuple[int, int]) -> bool:
        return self.below == _NO_END or stored_at < self.below

    def _is_late(self) -> bool:
        is_first_page = self._selection.filter.words and not self._after
        return bool(is_first_page) and self._selection.is_late(self._deadline)


def list_turns(selection: Selection, after: TurnPosition | None) -> TurnList:
    size, may_show = conversations.LIST_SIZE, cache(selection.may_show)
    refused: set[int] = set()
    while True:
        scan = _Scan(selection, after)
        turns = (turn for turn in scan.turns() if turn.session.id not in refused)
        newest = heapq.nlargest(_KEPT, turns, key=_place)
        allowed, checked = [], 0
        for turn in newest:
            checked += 1
            if may_show(turn.session.id):
                allowed.append(turn)
            if len(allowed) > size or selection.is_late(math.inf):
                break
        if len(allowed) > size or len(newest) < _KEPT or selection.is_late(math.inf):
            break
        refused.update(turn.session.id for turn in newest if not may_show(turn.session.id))
    shown = allowed[:size]
    further = None
    if len(allowed) > size or checked < len(newest) or len(newest) == _KEPT:
        last = shown[-1] if len(allowed) > size else newest[checked - 1]
        further = TurnPosition(*_place(last), *scan.below, *scan.start)
    elif scan.start != _NO_END:
        further = TurnPosition(0, 0, *scan.start)
    selection.audit_list([turn.session for turn in shown])
    return TurnList(
        list(_describe(selection, shown)),
        scan.total if _may_tell_total(selection) else None,
        any((*scan.below, *scan.start)),
        further,
        None if scan.start == _NO_END else scan.reached,
    )


def _may_tell_total(selection: Selection) -> bool:
    """Return whether the list may show its total.

    Where Drupal confirms each session, the total for one person or for search words would reveal
    something about sessions that it has not confirmed.
    """
    narrowed = selection.filter
    is_narrow = narrowed.words or narrowed.owner is not None
    return not (is_narrow and selection.confirms_each_session) and selection.actor.may_see_totals()


def _place(turn: Turn) -> tuple[int, int]:
    return turn.question.time, turn.question.id


def _stored_at(turn: Turn) -> tuple[int, int]:
    return turn.session.id, turn.question.id


def _describe(selection: Selection, turns: list[Turn]) -> Iterator[ListedTurn]:
    store, words = selection.store, selection.filter.words
    shown_rows = [_rows_to_show(turn, bool(words)) for turn in turns]
    ids = [row_id for rows in shown_rows for row_id in rows]
    matches = {key.id for turn in turns for key in turn.keys if key.flags & MATCHES}
    excerpts = read_excerpts(store, ids, matches, words)
    names = user_names(store, {turn.session.owner for turn in turns})
    errors = selection.run_errors(turns)
    for turn, rows in zip(turns, shown_rows, strict=True):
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
