"""FlowDrop's chat sessions."""

from enum import Enum, auto
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, func, null, select

from db.layout.resolve import Layout
from db.layout.tables import ONE, ZERO, AnySelect, TableFields, in_list, json_row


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
    # Without the advised index, it may take a further statement to find the newest number.
    knows_newest: bool


def select_sessions(layout: Layout, prefetch: SessionPrefetch) -> AnySelect:
    """Select rows of `Session`. The statement takes the list `sessions`, of UUIDs."""
    session = TableFields(layout.session, "s")
    wanted = prefetch if layout.sequence_index else SessionPrefetch.NOTHING
    return json_row(
        "session",
        *(session[field] for field in ("id", "uuid", "uid", "status", "workflow_id")),
        _all_numbered(layout, session) if wanted is SessionPrefetch.ORDER else null(),
        *(
            (newest_number(layout, session), ONE)
            if wanted is SessionPrefetch.NEWEST
            else (null(), ZERO)
        ),
    ).where(in_list(session["uuid"], "sessions"))


def _all_numbered(layout: Layout, session: TableFields) -> ColumnElement[Any]:
    message = TableFields(layout.message, "n")
    unnumbered = select(ONE).where(
        message["session_id"] == session["id"], message["sequence_number"].is_(None)
    )
    unnumbered = message.using(layout.sequence_index, unnumbered.correlate(session.table))
    return unnumbered.limit(ONE).scalar_subquery().is_(None)


def newest_number(layout: Layout, session: TableFields) -> ColumnElement[Any]:
    """Return SQL for a session's highest sequence number. It needs the advised index."""
    message = TableFields(layout.message, "n")
    # In a correlated subquery MAX() scans, and so does MySQL unless told the whole index order.
    order = (message["session_id"].desc(), message["sequence_number"].desc())
    newest = select(func.coalesce(message["sequence_number"], ZERO)).order_by(*order).limit(ONE)
    newest = newest.where(message["session_id"] == session["id"]).correlate(session.table)
    return message.using(layout.sequence_index, newest).scalar_subquery()
