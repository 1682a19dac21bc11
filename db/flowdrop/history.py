"""Selects sessions and the keys of their messages by a filter, in short statements."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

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

from db.flowdrop.search import contains_word
from db.layout.store import Store
from db.layout.tables import ZERO, TableFields, core_table, in_ids, json_row

SESSIONS_AT_ONCE = 200
KEYS_AT_ONCE = 500
# How PHP code has stored "no metadata". `Array` is an array that was cast to a string.
EMPTY_METADATA = (b"", b"[]", b"{}", b"null", b"Array")

_WORKFLOW_CONFIG = "flowdrop_workflow.flowdrop_workflow."
_SMALL_METADATA_BYTES = 16 * 1024


class MetadataMatch(NamedTuple):
    """Requires one of `values` under a key of the session's metadata."""

    key: str
    values: frozenset[str]
    # What a session counts as if it lacks the key.
    default: str | None = None


@dataclass(frozen=True)
class HistoryFilter:
    """Which messages to select. Every condition that is set must hold."""

    # On the session.
    workflow: str | None = None
    owner: int | None = None
    session_uuid: str | None = None
    metadata: tuple[MetadataMatch, ...] = ()
    # The caller, if they may see only their own sessions.
    restricted_to: int | None = None
    # The poll refuses a session without a workflow.
    needs_workflow: bool = False
    # On the message. Times are inclusive epoch seconds, and a message without one never matches.
    roles: tuple[bytes, ...] | None = None
    message_uuid: str | None = None
    first_second: int | None = None
    last_second: int | None = None
    # Words or phrases, all of which the content must hold.
    words: tuple[str, ...] = ()
    # Keeps the replies with one of these ratings, and the message before each.
    ratings: frozenset[str] = frozenset()
    matches_nothing: bool = False


class StoredSession(NamedTuple):
    id: int
    uuid: str
    metadata: bytes | None
    owner: int | None
    workflow: bytes | None
    status: bytes | None
    name: bytes | None
    changed: int | None


class MessageKey(NamedTuple):
    """Sorts as history does."""

    time: int
    session_id: int
    number: int
    id: int
    is_reply: bool
    may_have_feedback: bool


def workflow_exists(store: Store, workflow: str) -> bool:
    config = core_table(store.layout.prefix, "config")
    session = TableFields(store.layout.session, "s")
    name = (_WORKFLOW_CONFIG + workflow).encode()
    configured = exists().where(config.c.collection == "", cast(config.c.name, LargeBinary) == name)
    used = exists().where(session.raw("workflow_id") == workflow.encode())
    return bool(store.rows(select(or_(configured, used)))[0][0])


def session_conditions(session: TableFields, wanted: HistoryFilter) -> list[ColumnElement[bool]]:
    """Return the filter's conditions on a session, except those on its metadata."""
    conditions = [
        session["uid"] == u for u in (wanted.owner, wanted.restricted_to) if u is not None
    ]
    if wanted.workflow is not None:
        conditions.append(session.raw("workflow_id") == wanted.workflow.encode())
    if wanted.needs_workflow:
        conditions.append(func.length(session["workflow_id"]) > ZERO)
    if wanted.session_uuid is not None:
        conditions.append(session["uuid"] == wanted.session_uuid)
    return [false()] if wanted.matches_nothing else conditions


def message_conditions(message: TableFields, wanted: HistoryFilter) -> list[ColumnElement[bool]]:
    """Return the filter's conditions on a message, except those on its rating."""
    conditions = []
    if wanted.roles is not None:
        conditions.append(or_(*(message.raw("role") == role for role in wanted.roles)))
    if wanted.message_uuid is not None:
        conditions.append(message["uuid"] == wanted.message_uuid)
    if wanted.first_second is not None:
        conditions.append(message["timestamp"] >= wanted.first_second)
    if wanted.last_second is not None:
        conditions.append(message["timestamp"] <= wanted.last_second)
    return conditions + [contains_word(message["content"], word) for word in wanted.words]


def count_sessions(store: Store, wanted: HistoryFilter) -> int:
    """Count the sessions that meet `session_conditions`."""
    session = TableFields(store.layout.session, "s")
    statement = select(func.count()).select_from(session.table)
    return int(store.rows(statement.where(*session_conditions(session, wanted)))[0][0])


def read_sessions(
    store: Store,
    wanted: HistoryFilter,
    ids: Collection[int] | None = None,
    with_metadata_only: bool = False,
) -> Iterator[StoredSession]:
    """Yield the sessions that meet `session_conditions`, by row id."""
    session = TableFields(store.layout.session, "s")
    row_id, metadata = session["id"], session.raw("metadata")
    is_large = func.length(metadata) > _SMALL_METADATA_BYTES
    statement = select(row_id, session["uuid"], case((~is_large, metadata)), session["uid"])
    texts = map(session.raw, ("workflow_id", "status", "name"))
    statement = statement.add_columns(*texts, session["changed"], is_large)
    statement = statement.where(*session_conditions(session, wanted))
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
    store: Store, session_ids: Collection[int], wanted: HistoryFilter, find_feedback: bool = False
) -> Iterator[Sequence[MessageKey]]:
    """Yield batches of the keys that meet `message_conditions`, by session and row id."""
    message = TableFields(store.layout.message, "m")
    session, row_id = message["session_id"], message["id"]
    feedback = func.instr(message["metadata"], '"feedback"') > ZERO if find_feedback else false()
    statement = json_row(
        "key", *_sort_columns(message), message.raw("role") == b"assistant", feedback
    )
    statement = statement.where(in_ids(session, session_ids), *message_conditions(message, wanted))
    if wanted.message_uuid is None:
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
    wanted: HistoryFilter,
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
        .where(*session_conditions(session, wanted), *message_conditions(message, wanted))
        .order_by(*(column.desc() if descending else column for column in columns))
    )
    if wanted.metadata:
        matches = in_ids(session["id"], matching_metadata)
        if all(match.default in match.values for match in wanted.metadata):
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
