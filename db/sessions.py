"""FlowDrop's chat sessions."""

from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, bindparam, func, null, select

from db.layout import Layout
from db.site import Store
from db.tables import ONE, ZERO, AnySelect, Fields


class Session(NamedTuple):
    id: int
    uuid: str
    owner: int | None
    status: str | None
    workflow: str | None
    # The highest sequence number. None if there are no rows, or if it was not asked for.
    newest: int | None


def find_session(store: Store, uuid: str, with_newest: bool) -> Session | None:
    rows = store.run(_by_uuid, with_newest, session=uuid)
    return Session._make(rows[0]) if rows else None


def _by_uuid(layout: Layout, with_newest: bool) -> AnySelect:
    session = Fields(layout.session, "s")
    columns = session_columns(layout, session, with_newest)
    return select(*columns).where(session["uuid"] == bindparam("session", None))


def session_columns(layout: Layout, session: Fields, with_newest: bool) -> list[ColumnElement[Any]]:
    """The columns of a `Session`."""
    return [
        *(session[field] for field in ("id", "uuid", "uid", "status", "workflow_id")),
        newest_number(layout, session) if with_newest else null(),
    ]


def newest_number(layout: Layout, session: Fields) -> ColumnElement[Any]:
    """One index look-up or, without the index, one pass over the session."""
    message = Fields(layout.message, "n")
    number = func.coalesce(message["sequence_number"], ZERO)
    if layout.sequence_index:
        # In a correlated subquery MAX() scans, and so does MySQL unless told the whole index order.
        order = (message["session_id"].desc(), message["sequence_number"].desc())
        newest = select(number).order_by(*order).limit(ONE)
    else:
        newest = select(func.max(number))
    newest = newest.where(message["session_id"] == session["id"]).correlate(session.table)
    return message.using(layout.sequence_index or layout.session_index, newest).scalar_subquery()
