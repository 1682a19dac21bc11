"""The audit trail: who exported, searched, viewed or deleted what, and how many rows."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

from structlog.typing import FilteringBoundLogger

T = TypeVar("T")

Audit = FilteringBoundLogger


def audited_export(rows: Iterable[T], audit: Audit) -> Iterator[T]:
    """Yield the rows, and log how many went out, also if the export breaks off."""
    count, complete = 0, False
    try:
        for row in rows:
            count += 1
            yield row
        complete = True
    finally:
        audit.info("exported", rows=count, complete=complete)
