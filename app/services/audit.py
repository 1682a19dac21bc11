"""The audit trail: who exported, searched or deleted what, and how many rows."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

from structlog.typing import FilteringBoundLogger

from app.observability.logs import log
from db.flowdrop.history import HistoryFilter

T = TypeVar("T")

Audit = FilteringBoundLogger

_LOGGED = ("workflow", "owner", "session_uuid", "message_uuid", "first_second", "last_second")


def audit_log(wanted: HistoryFilter, **who: object) -> Audit:
    """Return a log whose lines say who and which filters. Search words are message text."""
    filters = {name: value for name in _LOGGED if (value := getattr(wanted, name)) is not None}
    filters |= {match.key: sorted(match.values) for match in wanted.metadata}
    if wanted.ratings:
        filters["ratings"] = sorted(wanted.ratings)
    if wanted.words:
        filters["search_words"] = len(wanted.words)
    return log.bind(filters=filters).bind(**who)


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
