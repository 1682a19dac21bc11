"""Adds up usage by day and by workflow."""

from collections import defaultdict
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from typing import NamedTuple

from app.fairness import paced_map
from app.services.history.filters import FilterError
from app.services.history.selection import Selection
from db.flowdrop.usage import UsageCell, read_usage
from schemas.common.dates import start_of_day
from schemas.common.feedback import Feedback

DEFAULT_DAYS = 30
MAX_DAYS = 366


@dataclass
class Figures:
    session_ids: set[int] = field(default_factory=set)
    owners: set[int] = field(default_factory=set)
    questions: int = 0
    replies: int = 0
    failed: int = 0
    liked: int = 0
    disliked: int = 0

    @property
    def conversations(self) -> int:
        return len(self.session_ids)

    @property
    def people(self) -> int:
        """Anonymous visitors cannot be told apart, so they are not counted."""
        return len(self.owners - {0})

    def add(self, cell: UsageCell, feedback: list[Feedback]) -> None:
        self.session_ids |= cell.session_ids
        self.owners |= cell.owners
        self.questions += cell.questions
        self.replies += cell.replies
        self.failed += cell.failed
        self.liked += sum(each.is_helpful for each in feedback)
        self.disliked += sum(each.is_unhelpful for each in feedback)


class Usage(NamedTuple):
    total: Figures
    by_day: dict[date, Figures]
    # The busiest first.
    by_workflow: dict[str, Figures]


def count_usage(selection: Selection) -> Usage:
    """Raises FilterError."""
    if selection.filter.words:  # No time limit could bound it, as one bounds the list's search.
        raise FilterError("search", "does not apply to usage. Search the conversations instead.")
    selection.require_counting()
    first, last = _period(selection)
    days = [first + timedelta(n) for n in range((last - first).days + 2)]
    total, by_day = Figures(), {day: Figures() for day in days[:-1]}
    by_workflow: dict[str, Figures] = defaultdict(Figures)
    day_starts = [start_of_day(day, selection.actor.zone) for day in days]
    cells = list(read_usage(selection.store, selection.criteria, day_starts))
    feedback = selection.feedback([row_id for cell in cells for row_id in cell.rated_ids])

    def add(cell: UsageCell) -> None:
        given = [feedback[row_id] for row_id in cell.rated_ids if row_id in feedback]
        workflow = cell.workflow.decode(errors="replace")
        for figures in (total, by_day[days[cell.day]], by_workflow[workflow]):
            figures.add(cell, given)

    for _ in paced_map(add, cells, lambda cell: 8 * len(cell.session_ids)):
        pass
    busiest = sorted(by_workflow.items(), key=lambda item: (-item[1].conversations, item[0]))
    return Usage(total, by_day, dict(busiest))


def _period(selection: Selection) -> tuple[date, date]:
    zone = selection.actor.zone
    first, last = (
        None if second is None else datetime.fromtimestamp(second, zone).date()
        for second in (selection.filter.first_second, selection.filter.last_second)
    )
    last = last or max(datetime.now(zone).date(), first or date.min)
    first = first or last - timedelta(DEFAULT_DAYS - 1)
    if (last - first).days >= MAX_DAYS:
        raise FilterError("from", f"is too early: the period can be at most {MAX_DAYS} days.")
    return first, last
