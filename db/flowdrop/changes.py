"""The watcher's queries. Each is one statement, however many sessions it covers."""

from collections.abc import Collection

from sqlalchemy import func, select

from db.flowdrop.sessions import newest_number
from db.layout.store import Store
from db.layout.tables import ZERO, TableFields, in_list


def last_row_id(store: Store) -> int:
    message = TableFields(store.layout.message, "m")
    return store.rows(select(func.max(message["id"])))[0][0] or 0


def newest_above(store: Store, row_id: int) -> dict[int, int]:
    """Return, by session, the highest sequence number among the table's last rows."""
    message = TableFields(store.layout.message, "m")
    session, number = message["session_id"], func.coalesce(message["sequence_number"], ZERO)
    statement = select(session, func.max(number)).where(message["id"] > row_id)
    return dict(store.rows(message.using("PRIMARY", statement.group_by(session))))


def newest_in(store: Store, session_ids: Collection[int]) -> dict[int, int | None]:
    """Return, by session, the highest sequence number, or None if it has no rows.

    Without the advised index, a long session is left out.
    """
    session = TableFields(store.layout.session, "s")
    statement = select(session["id"], *newest_number(store.layout, session))
    rows = store.rows(statement.where(in_list(session["id"], session_ids)))
    return {session_id: newest for session_id, newest, is_known in rows if is_known}


def statuses(store: Store, session_ids: Collection[int]) -> dict[int, str | None]:
    """Return the status of each session. Deleted ones are left out."""
    session = TableFields(store.layout.session, "s")
    # Grouped, because a few long rows parse far faster than thousands of short ones.
    status_bytes = session.raw("status")
    statement = (
        select(status_bytes, func.group_concat(session["id"]))
        .where(in_list(session["id"], session_ids))
        .group_by(status_bytes)
    )
    by_session: dict[int, str | None] = {}
    for status, ids in store.rows(statement):
        text = None if status is None else status.decode(errors="replace")
        by_session |= dict.fromkeys(map(int, ids.split(",")), text)
    return by_session
