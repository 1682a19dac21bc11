"""Reads what it takes to order and count messages, a bounded number of them at a time."""

from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from more_itertools import intersperse
from sqlalchemy import (
    ColumnElement,
    LargeBinary,
    and_,
    bindparam,
    case,
    cast,
    func,
    select,
    true,
)

from db.connection.errors import DatabaseError
from db.flowdrop.filters import Criteria
from db.layout.resolve import Layout
from db.layout.store import Store
from db.layout.tables import (
    ONE,
    ZERO,
    AnySelect,
    TableFields,
    in_list,
    json_rows,
    literal_bytes,
    read_json_rows,
)

ROWS_AT_ONCE = 1500
HEAD_CHARACTERS = 120
# A row's flags. MATCHES is for the filter's conditions on messages, dates aside.
IN_PERIOD, MATCHES, HAS_LONG_METADATA = 1, 2, 4

# With this much metadata each, ROWS_AT_ONCE rows fit into `group_concat_max_len`.
_SHORT_METADATA_BYTES = 1800
# Valid UTF-8 holds neither byte. In damaged text, the second replaces the first.
_END, _DAMAGE = b"\xff", b"\xfd"
_LARGEST = 2**63 - 1
_NUMBERS, _TEXTS = 6, 7


class Extent(NamedTuple):
    """Bounds on sequence numbers and row ids, which pick consecutive rows of a session."""

    low_number: int = -_LARGEST
    low_id: int = 0
    high_number: int = _LARGEST
    high_id: int = _LARGEST


class RowReader:
    """Reads every row of some sessions or, with `only_matching`, those that may match.

    With `only_matching`, a row has no content, and has metadata only if that may hold feedback.
    """

    def __init__(self, store: Store, criteria: Criteria, only_matching: bool) -> None:
        self._store = store
        self._criteria = criteria
        self._only_matching = only_matching

    @cached_property
    def _statement(self) -> AnySelect:
        """Built on first use, since that takes milliseconds and many scans read no row."""
        message = TableFields(self._store.layout.message, "m")
        statement = _select_rows(message, self._criteria, self._only_matching)
        return message.using(
            _index(self._store, self._criteria), statement.where(*_within(message))
        )

    def read(self, session_ids: Sequence[int], extent: Extent) -> list[list[Any]]:
        """Return the rows' columns, or none if there are no rows. The rows are in no order.

        The numbers are each row's time, session, sequence number, id, flags and size. Then come its
        execution id, role, status, display, node, the head of its content and its metadata.
        """
        values = {"sessions": session_ids, **extent._asdict()}
        ((count, joined),) = self._store.rows(self._statement, **values)
        if not count:
            return []
        # Each row has one more field, for the comma between rows.
        fields, width = joined.split(_END), _NUMBERS + _TEXTS + 1
        if len(fields) != count * width + 1:
            raise DatabaseError("the server cut a result short: is max_allowed_packet below 4 MB?")
        numbers = [list(map(int, fields[1 + n :: width])) for n in range(_NUMBERS)]
        return numbers + [fields[1 + _NUMBERS + n :: width] for n in range(_TEXTS)]


def count_rows(store: Store, session_ids: Sequence[int]) -> dict[int, int]:
    """Count the messages of those sessions that have any. It reads only an index."""
    return dict(read_json_rows(store.rows(store.statement(_counts), sessions=session_ids)))


def split_session(store: Store, session_id: int) -> list[Extent]:
    """Divide a session's rows, in order, into extents of at most ROWS_AT_ONCE."""

    def divide(extent: Extent, number_width: int, id_width: int) -> Iterator[Extent]:
        widths = {"number_width": number_width, "id_width": id_width}
        statement = store.statement(_extents)
        rows = store.rows(statement, sessions=[session_id], **widths, **extent._asdict())
        for *bounds, count in sorted(rows):
            part, parts = Extent(*bounds), count // ROWS_AT_ONCE + 2
            if count <= ROWS_AT_ONCE:
                yield part
            elif part.low_number < part.high_number:
                yield from divide(part, (part.high_number - part.low_number) // parts + 1, _LARGEST)
            else:  # Rows with the same number are in the order of their ids.
                yield from divide(part, _LARGEST, (part.high_id - part.low_id) // parts + 1)

    return list(divide(Extent(low_number=-(2**62)), _LARGEST, _LARGEST))


def sessions_with_matches(
    store: Store, session_ids: Collection[int], criteria: Criteria
) -> set[int]:
    """Return the sessions that have a message in the period, and one that may match otherwise."""
    session = TableFields(store.layout.session, "s")
    message = TableFields(store.layout.message, "m")
    statement = json_rows(session["id"]).where(in_list(session["id"], session_ids))
    for subject in ("period", "message"):
        if conditions := criteria.filter.conditions(subject, message):
            # Not EXISTS, which the optimiser may turn into a join that reads every row.
            first = select(ONE).where(message["session_id"] == session["id"], *conditions).limit(1)
            first = message.using(_index(store, criteria), first).correlate(session.table)
            statement = statement.where(first.scalar_subquery().is_not(None))
    return {n for (n,) in read_json_rows(store.rows(statement))}


def sort_columns(message: TableFields) -> tuple[ColumnElement[int], ...]:
    """Return the columns of a `TimeKey`."""
    time = func.coalesce(message["timestamp"], ZERO)
    return time, message["session_id"], _number(message), message["id"]


def _index(store: Store, criteria: Criteria) -> str | None:
    return None if criteria.filter.message_uuid else store.layout.session_index


def _number(message: TableFields) -> ColumnElement[int]:
    return func.coalesce(message["sequence_number"], ZERO)


def _within(message: TableFields) -> list[ColumnElement[bool]]:
    low_number, low_id, high_number, high_id = map(_parameter, Extent._fields)
    return [
        in_list(message["session_id"], "sessions"),
        message["id"].between(low_id, high_id),
        _number(message).between(low_number, high_number),
    ]


def _counts(layout: Layout) -> AnySelect:
    message = TableFields(layout.message, "m")
    session = message["session_id"]
    counts = select(session, func.count()).where(in_list(session, "sessions")).group_by(session)
    return json_rows(*message.using(layout.session_index, counts).subquery("c").c)


def _extents(layout: Layout) -> AnySelect:
    message = TableFields(layout.message, "m")
    number, row_id = _number(message), message["id"]
    bounds = func.min(number), func.min(row_id), func.max(number), func.max(row_id)
    statement = select(*bounds, func.count()).where(*_within(message))
    # Subtracting the remainder rounds down in the same way on every server.
    groups = (
        value - (value - _parameter(low)) % _parameter(width)
        for value, low, width in (
            (number, "low_number", "number_width"),
            (row_id, "low_id", "id_width"),
        )
    )
    return message.using(layout.session_index, statement.group_by(*groups))


def _select_rows(message: TableFields, criteria: Criteria, only_matching: bool) -> AnySelect:
    """Select all rows as one value, since PyMySQL is slow over each row."""
    period, others = (criteria.filter.conditions(name, message) for name in ("period", "message"))
    is_long = func.length(message["metadata"]) > _SHORT_METADATA_BYTES
    metadata = case((~is_long, message.raw("metadata")))
    head: ColumnElement[Any] = func.substr(message["content"], ONE, HEAD_CHARACTERS)
    where = []
    if only_matching:
        where, period, others = [*period, *others], [], []
        # The cast gives NULL for a value above max_allowed_packet.
        has_feedback = func.coalesce(func.instr(message.raw("metadata"), b'"feedback"'), ONE) > ZERO
        head, is_long = literal_bytes(b""), is_long & has_feedback
        metadata = case((has_feedback, metadata))
    tests = {IN_PERIOD: period, MATCHES: others, HAS_LONG_METADATA: [is_long]}
    flags = sum(
        (case((and_(true(), *test), flag), else_=ZERO) for flag, test in tests.items()), ZERO
    )
    size = func.coalesce(func.length(message["content"]), ZERO) if criteria.filter.words else ZERO
    numbers = (cast(number, LargeBinary) for number in (*sort_columns(message), flags, size))
    words = (message[name] for name in ("execution_id", "role", "status", "display", "node_id"))
    fields, end = (*numbers, *map(_escaped, (*words, head, metadata))), literal_bytes(_END)
    row = func.concat(end, *intersperse(end, fields), end)
    joined = cast(func.group_concat(row), LargeBinary)
    return select(func.count(), joined).select_from(message.table).where(*where)


def _escaped(text: ColumnElement[Any]) -> ColumnElement[Any]:
    """Return a text as bytes without _END. NULL reads as empty."""
    escaped = func.replace(cast(text, LargeBinary), literal_bytes(_END), literal_bytes(_DAMAGE))
    return func.coalesce(escaped, literal_bytes(b""))


def _parameter(name: str) -> ColumnElement[int]:
    return bindparam(name, None)
