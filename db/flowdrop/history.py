"""Selects sessions by a filter, in short statements."""

from collections.abc import Collection, Iterator, Sequence

from sqlalchemy import (
    ColumnElement,
    LargeBinary,
    case,
    cast,
    exists,
    func,
    or_,
    select,
)

from db.flowdrop.filters import Criteria
from db.flowdrop.keys import sort_columns
from db.flowdrop.records import MessageKey, StoredSession
from db.layout.store import Store
from db.layout.tables import TableFields, core_table, in_ids, json_rows, read_json_rows

SESSIONS_AT_ONCE = 200
SCANNED_AT_ONCE = 100_000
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


def newest_session_uuids(store: Store, criteria: Criteria) -> Iterator[str]:
    """Yield the UUIDs of the sessions that meet the criteria, newest first."""
    session = TableFields(store.layout.session, "s")
    statement = select(session["id"], session["uuid"]).where(*criteria.on_session(session))
    statement = statement.order_by(session["id"].desc()).limit(SESSIONS_AT_ONCE)
    rows = store.rows(statement)
    while rows:
        yield from (uuid for _, uuid in rows)
        rows = store.rows(statement.where(session["id"] < rows[-1][0]))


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
            record = StoredSession._make(values)
            if not large:
                yield record
                continue
            for (stored,) in store.rows(select(metadata).where(row_id == record.id)):
                yield record._replace(metadata=stored or b"?")  # NULL here means unreadable.
        if len(rows) < SESSIONS_AT_ONCE:
            return
        rows = store.rows(statement.where(row_id > rows[-1][0]))


def read_session_ids(store: Store, criteria: Criteria) -> list[int]:
    """Return the ids of the sessions that meet the criteria and may have a message in its period.

    The newest comes first.
    """
    session = TableFields(store.layout.session, "s")
    message = TableFields(store.layout.message, "m")
    ids = _distinct(store, session, "id", criteria.on_session(session))
    period = criteria.filter.conditions("period", message)
    # Narrowing by period scans every message, since Drupal has no index by time. It pays only for
    # many sessions.
    if period and len(ids) > SESSIONS_AT_ONCE:
        ids &= _distinct(store, message, "session_id", period)
    return sorted(ids, reverse=True)


def read_brief_sessions(
    store: Store, criteria: Criteria, ids: Collection[int]
) -> list[StoredSession]:
    """As `read_sessions`, but without names and metadata, and several times as fast."""
    session = TableFields(store.layout.session, "s")
    # As hex, since JSON cannot carry damaged text.
    texts = (func.coalesce(func.hex(session[field]), "") for field in ("workflow_id", "status"))
    statement = json_rows(*(session[field] for field in ("id", "uuid", "uid", "changed")), *texts)
    rows = store.rows(statement.where(in_ids(session["id"], ids), *criteria.on_session(session)))
    return sorted(
        StoredSession(n, uuid, None, uid, bytes.fromhex(flow), bytes.fromhex(status), None, changed)
        for n, uuid, uid, changed, flow, status in read_json_rows(rows)
    )


def read_page_of_keys(
    store: Store,
    criteria: Criteria,
    matching_metadata: Collection[int],
    page: range,
    descending: bool,
) -> list[MessageKey]:
    """Return one page of message keys, sorted by the server.

    `matching_metadata` holds the ids of the sessions that have metadata and match the filter's.
    """
    session = TableFields(store.layout.session, "s")
    message = TableFields(store.layout.message, "m")
    columns = sort_columns(message)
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
    return [MessageKey(*row) for row in rows]


def _distinct(
    store: Store, table: TableFields, field: str, conditions: Sequence[ColumnElement[bool]]
) -> set[int]:
    """Return a field's values in the rows that meet the conditions, by scanning in steps."""
    row_id, start, distinct = table["id"], 0, set[int]()
    values = table.using("PRIMARY", select(func.group_concat(table[field].distinct())))
    while (start := store.rows(select(func.min(row_id)).where(row_id >= start))[0][0]) is not None:
        step = values.where(row_id.between(start, start + SCANNED_AT_ONCE - 1), *conditions)
        distinct.update(read_json_rows(store.rows(step)))
        start += SCANNED_AT_ONCE
    return distinct


def _has_no_metadata(session: TableFields) -> ColumnElement[bool]:
    metadata = session.raw("metadata")
    return or_(session["metadata"].is_(None), *(metadata == empty for empty in EMPTY_METADATA))
