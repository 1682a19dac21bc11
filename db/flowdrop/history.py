"""Selects sessions by a filter, in short statements."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from sqlalchemy import ColumnElement, LargeBinary, and_, case, cast, exists, func, null, or_, select

from db.flowdrop.filters import Criteria
from db.flowdrop.keys import sort_columns
from db.flowdrop.records import StoredSession, TimeKey
from db.layout.store import Store
from db.layout.tables import ZERO, TableFields, core_table, in_list, json_rows, read_json_rows

SESSIONS_AT_ONCE = 200
SORTED_AT_ONCE = 5000
# How PHP code has stored "no metadata". `Array` is an array that was cast to a string.
EMPTY_METADATA = (b"", b"[]", b"{}", b"null", b"Array")

_WORKFLOW_CONFIG = "flowdrop_workflow.flowdrop_workflow."
_SMALL_METADATA_BYTES = 16 * 1024
_MAX_WORKFLOWS = 500


class SessionSummary(NamedTuple):
    rows: int = 0
    questions: int = 0
    newest_time: int | None = None
    first_question_id: int | None = None


def workflow_exists(store: Store, workflow: str) -> bool:
    config = core_table(store.layout.prefix, "config")
    session = TableFields(store.layout.session, "s")
    name = (_WORKFLOW_CONFIG + workflow).encode()
    configured = exists().where(config.c.collection == "", cast(config.c.name, LargeBinary) == name)
    used = exists().where(session.raw("workflow_id") == workflow.encode())
    return bool(store.rows(select(or_(configured, used)))[0][0])


def read_workflows(store: Store, criteria: Criteria) -> list[bytes]:
    session = TableFields(store.layout.session, "s")
    names = select(session["workflow_id"]).where(*criteria.on_session(session))
    # Cast only afterwards, or the server would build its temporary table on disk.
    (name,) = names.distinct().limit(_MAX_WORKFLOWS).subquery().c
    return sorted(row[0] for row in store.rows(select(cast(name, LargeBinary))))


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
    store: Store, criteria: Criteria, ids: Collection[int] | None, with_metadata: bool
) -> Iterator[StoredSession]:
    """Yield the sessions that meet the criteria, by row id."""
    session = TableFields(store.layout.session, "s")
    row_id, metadata = session["id"], session.raw("metadata") if with_metadata else null()
    is_large = func.length(metadata) > _SMALL_METADATA_BYTES
    statement = select(row_id, session["uuid"], case((~is_large, metadata)), session["uid"])
    texts = map(session.raw, ("workflow_id", "status", "name"))
    statement = statement.add_columns(*texts, session["changed"], is_large)
    statement = statement.where(*criteria.on_session(session))
    if ids is not None:
        statement = statement.where(in_list(row_id, ids))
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


def sessions_with_metadata(store: Store, criteria: Criteria) -> list[int]:
    session = TableFields(store.layout.session, "s")
    statement = select(session["id"]).where(
        *criteria.on_session(session), ~_has_no_metadata(session)
    )
    return [row[0] for row in store.rows(statement)]


def sort_sessions(
    store: Store, criteria: Criteria, start: tuple[int, ...], by_last_message: bool
) -> Iterator[tuple[int, int]]:
    """Yield each session's time and row id, newest first, from the pair `start` if it is given.

    The time is `changed` or, with `by_last_message`, that of the last message if it is later.
    """
    session = TableFields(store.layout.session, "s")
    row_id = session["id"]
    time: ColumnElement[int] = func.coalesce(session["changed"], ZERO)
    statement = select().select_from(session.table)
    if by_last_message:
        own, last = TableFields(store.layout.message, "m"), TableFields(store.layout.message, "l")
        last_id = select(func.max(own["id"])).where(own["session_id"] == row_id)
        last_id = own.using(store.layout.session_index, last_id).correlate(session.table)
        statement = statement.outerjoin(last.table, last["id"] == last_id.scalar_subquery())
        time = case((last["timestamp"] > time, last["timestamp"]), else_=time)
    statement = statement.add_columns(time.label("time"), row_id)
    statement = statement.where(*criteria.on_session(session))
    statement = statement.order_by(time.desc(), row_id.desc()).limit(SORTED_AT_ONCE)
    while True:
        step = statement
        if start:
            step = step.where(or_(time < start[0], and_(time == start[0], row_id <= start[1])))
        pairs = sorted(read_json_rows(store.rows(json_rows(*step.subquery("o").c))), reverse=True)
        yield from map(tuple, pairs)
        if len(pairs) < SORTED_AT_ONCE:
            return
        start = pairs[-1][0], pairs[-1][1] - 1


def summarize(store: Store, session_ids: Collection[int]) -> dict[int, SessionSummary]:
    message = TableFields(store.layout.message, "m")
    session = message["session_id"]
    question_id = case((message.raw("role") == b"user", message["id"]))
    newest_time = func.max(message["timestamp"])
    values = func.count(), func.count(question_id), newest_time, func.min(question_id)
    statement = select(session, *values).where(in_list(session, session_ids)).group_by(session)
    rows = store.rows(message.using(store.layout.session_index, statement))
    return {session_id: SessionSummary(*summary) for session_id, *summary in rows}


def read_page_of_keys(
    store: Store,
    criteria: Criteria,
    matching_metadata: Collection[int],
    page: range,
    descending: bool,
) -> list[TimeKey]:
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
        matches = in_list(session["id"], matching_metadata)
        if all(match.default in match.values for match in criteria.filter.metadata):
            matches = or_(matches, _has_no_metadata(session))
        statement = statement.where(matches)
    return list(store.rows(statement.offset(page.start).limit(len(page))))


def _has_no_metadata(session: TableFields) -> ColumnElement[bool]:
    metadata = session.raw("metadata")
    return or_(session["metadata"].is_(None), *(metadata == empty for empty in EMPTY_METADATA))
