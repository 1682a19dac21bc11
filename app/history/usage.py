"""Adds up usage by day and by workflow."""

import math
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import date, datetime, timedelta, tzinfo
from functools import partial
from itertools import accumulate, groupby
from operator import attrgetter
from typing import NamedTuple

from app.errors import FilterError, NotFound
from app.history.formats import FORMATS
from app.history.scan import Scan
from app.history.selection import Selection
from app.history.service import History
from app.history.turns import OUTCOMES, RATINGS, Turn
from db.drupal.users import user_names
from db.flowdrop.filters import HistoryFilter
from schemas.common.dates import start_of_day
from schemas.common.stored import text

DEFAULT_DAYS = 30
MAX_DAYS = 366
PEOPLE_PER_PAGE = 100
NO_SEARCH = "A search does not apply to usage, people or steps. Search the conversations instead."

# A turn's outcome, rating and reply time.
_Kind = tuple[str | None, str | None, int | None]


@dataclass
class Totals:
    # How many conversations each owner has.
    owners: Counter[int | None] = field(default_factory=Counter)
    turns: Counter[_Kind] = field(default_factory=Counter)

    def summary(self) -> dict[str, float | None]:
        """Return the totals by name. Anonymous visitors share a uid, so do not count as people."""
        counts, times = Counter[str | None](), Counter[float]()
        for (outcome, rating, seconds), count in self.turns.items():
            counts.update({outcome: count, rating: count})
            if seconds is not None:
                times[seconds] += count
        return {
            "conversations": self.owners.total(),
            "people": sum(map(bool, self.owners)),
            "turns": self.turns.total(),
            **{name: counts[name] for name in (*OUTCOMES, *RATINGS)},
            **dict(zip(("medianSeconds", "p95Seconds"), percentiles(times), strict=True)),
        }


class Usage(NamedTuple):
    total: Totals
    by_day: dict[date, Totals]
    # The busiest first.
    by_workflow: dict[str, Totals]
    # The row ids of each owner's counted sessions.
    sessions: dict[int | None, list[int]]

    def as_csv(self, by: str) -> bytes:
        """Return the table by "day" or by "workflow"."""
        table = self.by_day.items() if by == "day" else self.by_workflow.items()
        csv, columns = FORMATS["csv"], [by, *self.total.summary()]
        rows = ({by: str(key), **totals.summary()} for key, totals in table)
        return csv.header(columns) + b"".join(csv.encode(row, columns, Counter()) for row in rows)


class Person(NamedTuple):
    uid: int
    name: str | None
    # None where Drupal confirms each session, since counting would ask about them all.
    conversations: int | None


class People(NamedTuple):
    people: list[Person]
    total: int
    last_page: int
    # The period.
    first: date
    last: date
    has_conversations: bool


def select_period(history: History, filters: HistoryFilter) -> Selection:
    """Select by the filter, with both ends of its period set. Raises FilterError."""
    zone = history.actor.zone
    # A list's search can stop at a time limit, but a count would have to search every message.
    if filters.words:
        raise FilterError("search", NO_SEARCH)
    start, end = filters.first_second, filters.last_second
    if end is None:
        latest = max(datetime.now(zone).date(), _day(start or 0, zone))
        end = start_of_day(latest + timedelta(1), zone) - 1
    if start is None:
        start = start_of_day(_day(end, zone) - timedelta(DEFAULT_DAYS - 1), zone)
    if (_day(end, zone) - _day(start, zone)).days >= MAX_DAYS:
        raise FilterError("from", f"The period can be at most {MAX_DAYS} days. Start it later.")
    return history.select(replace(filters, first_second=start, last_second=end))


def counted_turns(selection: Selection) -> Iterator[Turn]:
    """Yield the turns that totals may include. The caller must still look at `Turn.matches`."""
    selection.actor.require_any_session()
    turns = Scan(selection, selection.sessions()).turns(reads_ahead=True)
    return (turn for turn in turns if selection.may_count(turn.session.id))


def days_of(selection: Selection) -> list[date]:
    """Return the days of the period, for a selection that comes from `select_period`."""
    filters, zone = selection.filter, selection.actor.zone
    first, last = _day(filters.first_second or 0, zone), _day(filters.last_second or 0, zone)
    return [first + timedelta(n) for n in range((last - first).days + 1)]


def count_usage(selection: Selection) -> Usage:
    """Count what the lists would show for the same filter."""
    days = days_of(selection)
    day_of = partial(bisect_right, [start_of_day(day, selection.actor.zone) for day in days[1:]])
    total, daily = Totals(), [Totals() for _ in days]
    by_workflow: dict[bytes | None, Totals] = defaultdict(Totals)
    sessions = defaultdict[int | None, list[int]](list)
    for session, turns in groupby(counted_turns(selection), attrgetter("session")):
        active_days = set[int]()
        for turn in turns:
            active_days.update(map(day_of, {key.time for key in turn.matching_keys()}))
            if turn.matches:
                kind = turn.outcome, turn.rating, turn.seconds
                its_day = daily[day_of(turn.question.time)]
                for totals in (total, by_workflow[session.workflow], its_day):
                    totals.turns[kind] += 1
        if active_days:
            sessions[session.owner].append(session.id)
            for totals in (total, by_workflow[session.workflow], *(daily[n] for n in active_days)):
                totals.owners[session.owner] += 1
    named = ((text(name) or "", totals) for name, totals in by_workflow.items())
    busiest = sorted(named, key=lambda item: (-item[1].owners.total(), item[0]))
    return Usage(total, dict(zip(days, daily, strict=True)), dict(busiest), sessions)


def list_people(selection: Selection, page: int) -> People:
    """Return a page of the people that usage counts. Those with most conversations come first.

    Where Drupal confirms each session, people are listed by uid, without counts, and only if Drupal
    confirms one of their sessions.
    """
    usage = count_usage(selection)
    counts = usage.total.owners
    ranked = sorted(filter(None, counts))
    if not selection.actor.confirms_each_session:
        ranked.sort(key=lambda uid: -counts[uid])
    last_page = max(1, math.ceil(len(ranked) / PEOPLE_PER_PAGE))
    if page > last_page:
        raise NotFound(f"This list ends on page {last_page}.")
    shown = ranked[(page - 1) * PEOPLE_PER_PAGE :][:PEOPLE_PER_PAGE]
    shown = [uid for uid in shown if selection.first_allowed(usage.sessions[uid])]
    names = user_names(selection.store, shown)
    people = [
        Person(uid, names.get(uid), None if selection.actor.confirms_each_session else counts[uid])
        for uid in shown
    ]
    return People(
        people, len(ranked), last_page, min(usage.by_day), max(usage.by_day), bool(usage.sessions)
    )


def percentiles(times: Counter[float]) -> tuple[float | None, float | None]:
    """Return the median, and the 95th percentile by nearest rank."""
    if not times:
        return None, None
    values, count = sorted(times), times.total()
    ranks = list(accumulate(times[value] for value in values))

    def at(rank: float) -> float:
        return values[bisect_left(ranks, rank)]

    doubled = at(count / 2) + at(count // 2 + 1)
    return doubled / 2 if doubled % 2 else doubled // 2, at(count * 95 / 100)


def _day(second: int, zone: tzinfo) -> date:
    return datetime.fromtimestamp(second, zone).date()
