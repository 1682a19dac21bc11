"""Reads the keys of messages, which hold all that is needed to sort and count them."""

from collections.abc import Collection, Iterator, Sequence
from operator import attrgetter
from typing import Any

import orjson
from sqlalchemy import ColumnElement, FromClause, and_, case, false, func, or_, select, true

from db.flowdrop.feedback import may_have_feedback
from db.flowdrop.filters import Criteria
from db.flowdrop.records import MessageKey
from db.flowdrop.runs import join_run
from db.layout.store import Store
from db.layout.tables import ONE, ZERO, TableFields, in_ids

KEYS_AT_ONCE = 500
TURN_KEYS_AT_ONCE = 2000


def read_keys(
    store: Store, session_ids: Collection[int], criteria: Criteria, find_feedback: bool = False
) -> Iterator[Sequence[MessageKey]]:
    """Yield batches of the matching messages' keys, by session and row id."""
    message = TableFields(store.layout.message, "m")
    feedback = may_have_feedback(message) if find_feedback else false()
    flags = message.raw("role") == b"assistant", feedback
    conditions = [in_ids(message["session_id"], session_ids), *criteria.on_message(message)]
    index = store.layout.session_index if criteria.filter.message_uuid is None else None
    return _in_steps(store, message, message.table, flags, conditions, index, KEYS_AT_ONCE)


def read_turn_keys(
    store: Store, session_ids: Collection[int], criteria: Criteria
) -> Iterator[Sequence[MessageKey]]:
    """As `read_keys`, but of every message, with the flags that make up its turn."""
    message = TableFields(store.layout.message, "m")
    source, run_status = join_run(store.layout, message, "status")
    is_reply = message.raw("role") == b"assistant"
    flags = (
        is_reply,
        and_(is_reply, may_have_feedback(message)),
        message.raw("role") == b"user",
        message.raw("status") == b"failed",
        run_status == b"failed",
        and_(true(), *criteria.filter.conditions("period", message)),
        and_(true(), *criteria.filter.conditions("message", message)),
    )
    conditions, index = [in_ids(message["session_id"], session_ids)], store.layout.session_index
    return _in_steps(store, message, source, flags, conditions, index, TURN_KEYS_AT_ONCE)


def sort_columns(message: TableFields) -> tuple[ColumnElement[int], ...]:
    time, number = (func.coalesce(message[name], ZERO) for name in ("timestamp", "sequence_number"))
    return time, message["session_id"], number, message["id"]


def _in_steps(
    store: Store,
    message: TableFields,
    source: FromClause,
    flags: Sequence[ColumnElement[bool]],
    conditions: Sequence[ColumnElement[bool]],
    index: str | None,
    size: int,
) -> Iterator[list[MessageKey]]:
    """Read each step as one value, since PyMySQL takes longer over a row than the server does."""
    session, row_id = message["session_id"], message["id"]
    values: list[Any] = [*sort_columns(message), *(case((f, ONE), else_=ZERO) for f in flags)]
    keys = select(*(value.label(f"key_{n}") for n, value in enumerate(values))).select_from(source)
    # The index ends in the row id, so each step starts where the last one stopped.
    keys = message.using(index, keys).where(*conditions).order_by(session, row_id).limit(size)
    further: ColumnElement[bool] = true()
    while True:
        step = keys.where(further).subquery("k")
        ((joined,),) = store.rows(select(func.group_concat(func.json_array(*step.c))))
        batch = [MessageKey(*key) for key in orjson.loads(f"[{joined or ''}]")]
        batch.sort(key=attrgetter("session_id", "id"))
        yield batch
        if len(batch) < size:
            return
        last = batch[-1]
        further = or_(session > last.session_id, and_(session == last.session_id, row_id > last.id))
