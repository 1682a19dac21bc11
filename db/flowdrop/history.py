"""Walks a workflow's sessions and the keys of their messages, in short statements."""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from sqlalchemy import LargeBinary, and_, case, cast, exists, func, or_, select

from db.connection.database import Row
from db.layout.tables import ZERO, TableFields, core_table, in_ids
from db.site import Store

SESSIONS_AT_ONCE = 200
KEYS_AT_ONCE = 2000

_WORKFLOW_CONFIG = "flowdrop_workflow.flowdrop_workflow."
_SMALL_METADATA_BYTES = 16 * 1024


class Chat(NamedTuple):
    id: int
    uuid: str
    metadata: bytes | None


class Criteria(NamedTuple):
    """Conditions on a message. None admits any."""

    roles: Collection[bytes] | None
    uuid: str | None
    first_second: int | None
    last_second: int | None


def workflow_exists(store: Store, workflow: str) -> bool:
    config = core_table(store.layout.prefix, "config")
    session = TableFields(store.layout.session, "s")
    name = (_WORKFLOW_CONFIG + workflow).encode()
    configured = exists().where(config.c.collection == "", cast(config.c.name, LargeBinary) == name)
    used = exists().where(session.raw("workflow_id") == workflow.encode())
    return bool(store.rows(select(or_(configured, used)))[0][0])


def read_chats(store: Store, workflow: str, owner: int | None, uuid: str | None) -> Iterator[Chat]:
    session = TableFields(store.layout.session, "s")
    row_id, metadata = session["id"], session.raw("metadata")
    is_large = func.length(metadata) > _SMALL_METADATA_BYTES
    statement = select(row_id, session["uuid"], case((~is_large, metadata)), is_large).where(
        session.raw("workflow_id") == workflow.encode()
    )
    if owner is not None:
        statement = statement.where(session["uid"] == owner)
    if uuid is not None:
        statement = statement.where(session["uuid"] == uuid)
    statement = statement.order_by(row_id).limit(SESSIONS_AT_ONCE)

    rows = store.rows(statement)
    while rows:
        for chat_id, chat_uuid, stored, withheld in rows:
            alone = store.rows(select(metadata).where(row_id == chat_id)) if withheld else ()
            yield Chat(chat_id, chat_uuid, alone[0][0] if alone else stored)
        rows = store.rows(statement.where(row_id > rows[-1][0]))


def read_keys(store: Store, session_ids: list[int], criteria: Criteria) -> Iterator[Sequence[Row]]:
    """Batches of (session id, row id, time, sequence number, whether it is a reply)."""
    message = TableFields(store.layout.message, "m")
    session, row_id, role = message["session_id"], message["id"], message.raw("role")
    time = func.coalesce(message["timestamp"], ZERO)
    number = func.coalesce(message["sequence_number"], ZERO)
    statement = select(session, row_id, time, number, role == b"assistant")
    statement = statement.where(in_ids(session, session_ids))
    if criteria.roles is not None:
        statement = statement.where(or_(*(role == wanted for wanted in criteria.roles)))
    if criteria.first_second is not None:
        statement = statement.where(time >= criteria.first_second)
    if criteria.last_second is not None:
        statement = statement.where(time <= criteria.last_second)
    if criteria.uuid is not None:
        statement = statement.where(message["uuid"] == criteria.uuid)
    else:
        # This index ends in the row id, so each batch starts where the last one stopped.
        statement = message.using(store.layout.session_index, statement)
    statement = statement.order_by(session, row_id).limit(KEYS_AT_ONCE)

    rows = store.rows(statement)
    yield rows
    while len(rows) == KEYS_AT_ONCE:
        last_session, last_id = rows[-1][:2]
        further = or_(session > last_session, and_(session == last_session, row_id > last_id))
        rows = store.rows(statement.where(further))
        yield rows
