"""Selects sessions and the keys of their messages by a filter, in short statements."""

from collections.abc import Collection, Iterator, Sequence

import orjson
from sqlalchemy import (
    ColumnElement,
    LargeBinary,
    and_,
    case,
    cast,
    exists,
    false,
    func,
    or_,
    select,
    true,
)

from db.flowdrop.feedback import may_have_feedback
from db.flowdrop.filters import Criteria
from db.flowdrop.records import MessageKey, StoredSession
from db.layout.store import Store
from db.layout.tables import ZERO, TableFields, core_table, in_ids, json_row

SESSIONS_AT_ONCE = 200
KEYS_AT_ONCE = 500
# How PHP code has stored "no metadata". `Array` is an array that was cast to a string.
EMPTY_METADATA = (b"", b"[]", b"{}", b"null", b"Array")

_WORKFLOW_CONFIG = "flowdrop_workflow.flowdrop_workflow."
_SMALL_METADATA_BYTES = 16 * 1024


def workflow_exists(store: Store, workflow: str) -> bool:
    config = core_table(store.layout.prefix, "config")
    session = TableFields(store.layout.session, "s")
    name = (_WORKFLOW_CONFIG + workflow).encode()
    configured = exists().where(config.c.collection == "", cast(config.c.name, LargeBinary) == name)
    used = exists().where(session.raw("workflow_id") == workflow.encode())
    return bool(store.rows(select(or_(configured, used)))[0][0])


def count_sessions(store: Store, criteria: Criteria) -> int:
    """Count the sessions that meet the criteria."""
    session = TableFields(store.layout.session, "s")
    statement = select(func.count()).select_from(session.table)
    return int(store.rows(statement.where(*criteria.on_session(session)))[0][0])


def newest_session_uuids(store: Store, criteria: Criteria, count: int) -> list[str]:
    session = TableFields(store.layout.session, "s")
    statement = select(session["uuid"]).where(*criteria.on_session(session))
    return [row[0] for row in store.rows(statement.order_by(session["id"].desc()).limit(count))]


def read_sessions(
    store: Store,
    criteria: Criteria,
    ids: Collection[int] | None = None,
    with_metadata_only: bool = False,
) -> Iterator[StoredSession]:
    """Yield the sessions that meet the criteria, by row id."""
    session = TableFields(store.layout.session, "s")
    row_id, metadata = session["id"], session.raw("metadata")
    is_large = func.length(metadata) > _SMALL_METADATA_BYTES
    statement = select(row_id, session["uuid"], case((~is_large, metadata)), session["uid"])
    texts = map(session.raw, ("workflow_id", "status", "name"))
    statement = statement.add_columns(*texts, session["changed"], is_large)
    statement = statement.where(*criteria.on_session(session))
    if ids is not None:
        statement = statement.where(in_ids(row_id, ids))
    if with_metadata_only:
        statement = statement.where(~_has_no_metadata(session))
    statement = statement.order_by(row_id).limit(SESSIONS_AT_ONCE)

    rows = store.rows(statement)
    while True:
        for *values, large in rows:
            found = StoredSession._make(values)
            if not large:
                yield found
                continue
            for (stored,) in store.rows(select(metadata).where(row_id == found.id)):
                yield found._replace(metadata=stored or b"?")  # NULL here means unreadable.
        if len(rows) < SESSIONS_AT_ONCE:
            return
        rows = store.rows(statement.where(row_id > rows[-1][0]))


def read_keys(
    store: Store, session_ids: Collection[int], criteria: Criteria, find_feedback: bool = False
) -> Iterator[Sequence[MessageKey]]:
    """Yield batches of the matching messages' keys, by session and row id."""
    message = TableFields(store.layout.message, "m")
    session, row_id = message["session_id"], message["id"]
    feedback = may_have_feedback(message) if find_feedback else false()
    statement = json_row(
        "key", *_sort_columns(message), message.raw("role") == b"assistant", feedback
    )
    statement = statement.where(in_ids(session, session_ids), *criteria.on_message(message))
    if criteria.filter.message_uuid is None:
        # This index ends in the row id, so each batch starts where the last one stopped.
        statement = message.using(store.layout.session_index, statement)
    statement = statement.order_by(session, row_id).limit(KEYS_AT_ONCE)

    further: ColumnElement[bool] = true()
    while True:
        rows = store.rows(statement.where(further))
        keys = [MessageKey._make(orjson.loads(row)[1:]) for (row,) in rows]
        yield keys
        if len(keys) < KEYS_AT_ONCE:
            return
        last = keys[-1]
        further = or_(session > last.session_id, and_(session == last.session_id, row_id > last.id))


def read_page_of_keys(
    store: Store,
    criteria: Criteria,
    matching_metadata: Collection[int],
    page: range,
    descending: bool,
) -> list[MessageKey]:
    """Let the server sort, so that only one page of keys leaves it.

    `matching_metadata` holds the ids of the sessions that have metadata and match the filter's.
    """
    session = TableFields(store.layout.session, "s")
    message = TableFields(store.layout.message, "m")
    columns = _sort_columns(message)
    statement = (
        select(*columns)
        .join_from(session.table, message.table, message["session_id"] == session["id"])
        .where(*criteria.on_session(session), *criteria.on_message(message))
        .order_by(*(column.desc() if descending else column for column in columns))
    )
    if criteria.filter.metadata:
        matches = in_ids(session["id"], matching_metadata)
        if all(match.default in match.values for match in criteria.filter.metadata):
            matches = or_(matches, _has_no_metadata(session))
        statement = statement.where(matches)
    rows = store.rows(statement.offset(page.start).limit(len(page)))
    return [MessageKey._make((*row, False, False)) for row in rows]


def _sort_columns(message: TableFields) -> tuple[ColumnElement[int], ...]:
    time, number = (func.coalesce(message[name], ZERO) for name in ("timestamp", "sequence_number"))
    return time, message["session_id"], number, message["id"]


def _has_no_metadata(session: TableFields) -> ColumnElement[bool]:
    metadata = session.raw("metadata")
    return or_(session["metadata"].is_(None), *(metadata == empty for empty in EMPTY_METADATA))
