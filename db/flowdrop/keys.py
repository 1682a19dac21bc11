"""Reads the keys of messages, which hold all that is needed to sort and count them."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from operator import attrgetter

from sqlalchemy import (
    ColumnElement,
    and_,
    bindparam,
    case,
    false,
    func,
    or_,
    select,
    true,
)

from db.flowdrop.feedback import may_have_feedback
from db.flowdrop.filters import Criteria
from db.flowdrop.records import (
    FAILED,
    IN_PERIOD,
    MATCHES,
    MAY_HAVE_FEEDBACK,
    QUESTION,
    REPLY,
    RUN_FAILED,
    MessageKey,
)
from db.flowdrop.runs import join_run
from db.layout.store import Store
from db.layout.tables import ZERO, AnySelect, TableFields, in_list, json_rows, read_json_rows

KEYS_AT_ONCE = 500
TURN_KEYS_AT_ONCE = 2500
# MariaDB turns a list of 1,000 ids into a subquery, and then sorts all their rows for each step.
_SESSIONS_PER_STEP = 900


def read_keys(
    store: Store, session_ids: Collection[int], criteria: Criteria, find_feedback: bool = False
) -> Iterator[Sequence[MessageKey]]:
    """Yield batches of the matching messages' keys, by session and row id."""
    message = TableFields(store.layout.message, "m")
    feedback = may_have_feedback(message) if find_feedback else false()
    flags = {REPLY: message.raw("role") == b"assistant", MAY_HAVE_FEEDBACK: feedback}
    index = store.layout.session_index if criteria.filter.message_uuid is None else None
    keys = message.using(index, _select_keys(message, flags)).where(*criteria.on_message(message))
    return _in_steps(store, message, keys, session_ids, KEYS_AT_ONCE)


def read_turn_keys(
    store: Store, session_ids: Collection[int], criteria: Criteria
) -> Iterator[list[MessageKey]]:
    """As `read_keys`, but of every message, with the flags that make up its turn."""
    message = TableFields(store.layout.message, "m")
    source, run_status = join_run(store.layout, message, "status")
    is_reply = message.raw("role") == b"assistant"
    flags = {
        REPLY: is_reply,
        MAY_HAVE_FEEDBACK: and_(is_reply, may_have_feedback(message)),
        QUESTION: message.raw("role") == b"user",
        FAILED: message.raw("status") == b"failed",
        RUN_FAILED: run_status == b"failed",
        IN_PERIOD: and_(true(), *criteria.filter.conditions("period", message)),
        MATCHES: and_(true(), *criteria.filter.conditions("message", message)),
    }
    keys = message.using(store.layout.session_index, _select_keys(message, flags))
    return _in_steps(store, message, keys.select_from(source), session_ids, TURN_KEYS_AT_ONCE)


def sort_columns(message: TableFields) -> tuple[ColumnElement[int], ...]:
    time, number = (func.coalesce(message[name], ZERO) for name in ("timestamp", "sequence_number"))
    return time, message["session_id"], number, message["id"]


def _select_keys(message: TableFields, flags: Mapping[int, ColumnElement[bool]]) -> AnySelect:
    bits = (case((is_set, flag), else_=ZERO) for flag, is_set in flags.items())
    values = *sort_columns(message), sum(bits, ZERO)
    return select(*(value.label(f"key_{n}") for n, value in enumerate(values)))


def _in_steps(
    store: Store, message: TableFields, keys: AnySelect, session_ids: Collection[int], size: int
) -> Iterator[list[MessageKey]]:
    session, row_id = message["session_id"], message["id"]
    # The index ends in the row id, so each step starts where the last one stopped.
    last_session: ColumnElement[int] = bindparam("last_session", None)
    further = or_(session > last_session, and_(session == last_session, row_id > bindparam("last")))
    keys = keys.where(in_list(session, "sessions"), further).order_by(session, row_id)
    statement = json_rows(*keys.limit(size).subquery("k").c)
    ids, last = sorted(session_ids), MessageKey(0, -1, 0, 0)
    for start in range(0, len(ids), _SESSIONS_PER_STEP):
        sessions = ids[start : start + _SESSIONS_PER_STEP]
        while True:
            rows = store.rows(
                statement, sessions=sessions, last_session=last.session_id, last=last.id
            )
            keys_read = map(MessageKey._make, read_json_rows(rows))
            batch = sorted(keys_read, key=attrgetter("session_id", "id"))
            yield batch
            if len(batch) < size:
                break
            last = batch[-1]
