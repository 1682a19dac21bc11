"""Pages through one session by position, so that tied and missing numbers hide no message."""

from sqlalchemy import and_, func, or_, select

from db.layout.store import Store
from db.layout.tables import ZERO, AnySelect, TableFields


def count_messages(store: Store, session_id: int) -> int:
    message = TableFields(store.layout.message, "m")
    return int(store.rows(_in_session(store, message, session_id, select(func.count())))[0][0])


def read_message_ids(store: Store, session_id: int, page: range) -> list[int]:
    message = TableFields(store.layout.message, "m")
    statement = _in_session(store, message, session_id, select(message["id"]))
    statement = statement.order_by(func.coalesce(message["sequence_number"], ZERO), message["id"])
    return [row[0] for row in store.rows(statement.offset(page.start).limit(len(page)))]


def locate_message(store: Store, session_id: int, uuid: str) -> tuple[int, int] | None:
    """Return the message's row id, and how many messages come before it."""
    message = TableFields(store.layout.message, "m")
    number, row_id = func.coalesce(message["sequence_number"], ZERO), message["id"]
    own = select(number, row_id).where(message["uuid"] == uuid, message["session_id"] == session_id)
    for own_number, own_id in store.rows(own):
        earlier = or_(number < own_number, and_(number == own_number, row_id < own_id))
        count = _in_session(store, message, session_id, select(func.count()).where(earlier))
        return own_id, store.rows(count)[0][0]
    return None


def _in_session(
    store: Store, message: TableFields, session_id: int, statement: AnySelect
) -> AnySelect:
    index = store.layout.sequence_index or store.layout.session_index
    return message.using(index, statement.where(message["session_id"] == session_id))
