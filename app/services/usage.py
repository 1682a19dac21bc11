"""Adds up usage by day and by workflow."""

from collections import defaultdict
from dataclasses import dataclass, field
from datetime import date, timedelta, tzinfo
from typing import NamedTuple

from app.services.fairness import paced_map
from db.flowdrop.history import HistoryFilter
from db.flowdrop.usage import UsageCell, read_metadata, read_usage
from db.layout.store import Store
from schemas.common.dates import start_of_day
from schemas.common.metadata import published_feedback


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

    def add(self, cell: UsageCell, ratings: list[object]) -> None:
        self.session_ids |= cell.session_ids
        self.owners |= cell.owners
        self.questions += cell.questions
        self.replies += cell.replies
        self.failed += cell.failed
        self.liked += ratings.count("THUMBS_UP")
        self.disliked += ratings.count("THUMBS_DOWN")


class Usage(NamedTuple):
    total: Figures
    by_day: dict[date, Figures]
    # The busiest first.
    by_workflow: dict[str, Figures]


def count_usage(
    store: Store,
    wanted: HistoryFilter,
    first: date,
    last: date,
    zone: tzinfo,
    hidden: frozenset[str],
) -> Usage:
    days = [first + timedelta(n) for n in range((last - first).days + 2)]
    total, by_day = Figures(), {day: Figures() for day in days[:-1]}
    by_workflow: dict[str, Figures] = defaultdict(Figures)
    cells = list(read_usage(store, wanted, [start_of_day(day, zone) for day in days]))

    def rating(row: tuple[int, bytes | None]) -> tuple[int, object]:
        return row[0], published_feedback(row[1], hidden).get("rating")

    def add(cell: UsageCell) -> None:
        given = [ratings.get(row_id) for row_id in cell.rated_ids]
        workflow = cell.workflow.decode(errors="replace")
        for figures in (total, by_day[days[cell.day]], by_workflow[workflow]):
            figures.add(cell, given)

    stored = read_metadata(store, [row_id for cell in cells for row_id in cell.rated_ids])
    ratings = dict(paced_map(rating, stored, lambda row: len(row[1] or b"")))
    for _ in paced_map(add, cells, lambda cell: 8 * len(cell.session_ids)):
        pass
    busiest = sorted(by_workflow.items(), key=lambda item: (-item[1].conversations, item[0]))
    return Usage(total, by_day, dict(busiest))
