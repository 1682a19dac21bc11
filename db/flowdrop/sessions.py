"""FlowDrop's chat sessions."""

from enum import Enum, auto
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, case, func, literal_column, null, select

from db.layout.resolve import Layout
from db.layout.tables import ONE, ZERO, AnySelect, TableFields, in_list, json_row

# Without the advised index, a statement that callers share scans no longer session than this.
SHORT_SESSION_ROWS = 500


class SessionPrefetch(Enum):
    """What to find out about a session's rows while reading the session, to spare a statement."""

    NOTHING = auto()
    NEWEST = auto()
    ORDER = auto()


class Session(NamedTuple):
    id: int
    uuid: str
    owner: int | None
    status: str | None
    workflow: str | None
    # With ORDER: whether an index has the rows in page order, which a NULL number upsets.
    in_index_order: bool | None
    # With NEWEST: the highest sequence number, or None if there are no rows.
    newest: int | None
    # False for a long session without the advised index, whose scan would hold others up.
    knows_newest: bool


def select_sessions(layout: Layout, prefetch: SessionPrefetch) -> AnySelect:
    """Select rows of `Session`. The statement takes the list `sessions`, of UUIDs."""
    session = TableFields(layout.session, "s")
    has_order = prefetch is SessionPrefetch.ORDER and layout.sequence_index
    newest = (
        newest_number(layout, session) if prefetch is SessionPrefetch.NEWEST else (null(), ZERO)
    )
    return json_row(
        "session",
        *(session[field] for field in ("id", "uuid", "uid", "status", "workflow_id")),
        _all_numbered(layout, session) if has_order else null(),
        *newest,
    ).where(in_list(session["uuid"], "sessions"))


def _all_numbered(layout: Layout, session: TableFields) -> ColumnElement[Any]:
    message = TableFields(layout.message, "n")
    unnumbered = select(ONE).where(
        message["session_id"] == session["id"], message["sequence_number"].is_(None)
    )
    unnumbered = message.using(layout.sequence_index, unnumbered.correlate(session.table))
    return unnumbered.limit(ONE).scalar_subquery().is_(None)


def newest_number(
    layout: Layout, session: TableFields
) -> tuple[ColumnElement[Any], ColumnElement[Any]]:
    """Return SQL for a session's highest sequence number, and for whether that was read."""
    message = TableFields(layout.message, "n")
    number = func.coalesce(message["sequence_number"], ZERO)

    def in_session(index: str | None, statement: AnySelect) -> ColumnElement[Any]:
        statement = statement.where(message["session_id"] == session["id"])
        return message.using(index, statement.correlate(session.table)).scalar_subquery()

    if layout.sequence_index:
        # In a correlated subquery MAX() scans, and so does MySQL unless told the whole index order.
        order = (message["session_id"].desc(), message["sequence_number"].desc())
        return in_session(layout.sequence_index, select(number).order_by(*order).limit(ONE)), ONE
    row_past_limit = select(ONE).limit(ONE).offset(literal_column(str(SHORT_SESSION_ROWS)))
    is_short = in_session(layout.session_index, row_past_limit).is_(None)
    return case((is_short, in_session(layout.session_index, select(func.max(number))))), is_short
