"""FlowDrop's chat sessions."""

from enum import Enum, auto
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, bindparam, func, null, select

from db.layout.resolve import Layout
from db.layout.tables import ONE, ZERO, AnySelect, TableFields
from db.site import Store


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
    # With NEWEST: the highest sequence number, or None if there are no rows.
    newest: int | None
    # With ORDER: whether an index has the rows in page order, which a NULL number upsets.
    in_index_order: bool | None


def find_session(store: Store, uuid: str, prefetch: SessionPrefetch) -> Session | None:
    rows = store.run(_by_uuid, prefetch, session=uuid)
    return Session._make(rows[0]) if rows else None


def _by_uuid(layout: Layout, prefetch: SessionPrefetch) -> AnySelect:
    session = TableFields(layout.session, "s")
    columns = session_columns(layout, session, prefetch)
    return select(*columns).where(session["uuid"] == bindparam("session", None))


def session_columns(
    layout: Layout, session: TableFields, prefetch: SessionPrefetch
) -> list[ColumnElement[Any]]:
    """Return the columns of a `Session`."""
    return [
        *(session[field] for field in ("id", "uuid", "uid", "status", "workflow_id")),
        newest_number(layout, session) if prefetch is SessionPrefetch.NEWEST else null(),
        _all_numbered(layout, session)
        if prefetch is SessionPrefetch.ORDER and layout.sequence_index
        else null(),
    ]


def _all_numbered(layout: Layout, session: TableFields) -> ColumnElement[Any]:
    message = TableFields(layout.message, "n")
    unnumbered = select(ONE).where(
        message["session_id"] == session["id"], message["sequence_number"].is_(None)
    )
    unnumbered = message.using(layout.sequence_index, unnumbered.correlate(session.table))
    return unnumbered.limit(ONE).scalar_subquery().is_(None)


def newest_number(layout: Layout, session: TableFields) -> ColumnElement[Any]:
    """Return SQL for a session's highest number. Without the index, it scans the session."""
    message = TableFields(layout.message, "n")
    number = func.coalesce(message["sequence_number"], ZERO)
    if layout.sequence_index:
        # In a correlated subquery MAX() scans, and so does MySQL unless told the whole index order.
        order = (message["session_id"].desc(), message["sequence_number"].desc())
        newest = select(number).order_by(*order).limit(ONE)
    else:
        newest = select(func.max(number))
    newest = newest.where(message["session_id"] == session["id"]).correlate(session.table)
    return message.using(layout.sequence_index or layout.session_index, newest).scalar_subquery()
