"""The audit trail: who exported, searched, viewed or deleted what, and how many rows."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from structlog.typing import FilteringBoundLogger

Audit = FilteringBoundLogger


@contextmanager
def audited_export(audit: Audit) -> Iterator[Counter[str]]:
    """Yield a counter for `rows` and more, and log it at the end.

    The export is complete only if the block ends normally, so the block must include the writing.
    """
    counts: Counter[str] = Counter()
    complete = False
    try:
        yield counts
        complete = True
    finally:
        audit.info("exported", **{"rows": 0, "complete": complete, **counts})
