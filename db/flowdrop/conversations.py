"""Lists sessions newest first, and finds their matching messages in bounded steps."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, LargeBinary, and_, case, cast, func, or_, select

from db.flowdrop.filters import Criteria
from db.flowdrop.records import Position
from db.flowdrop.search import position
from db.layout.store import Store
from db.layout.tables import ONE, ZERO, AnySelect, TableFields, in_ids

# The most messages that one statement searches.
STEP_ROWS = 20_000
EXCERPT_LENGTH = 220

_EXCERPT_LEAD = 60
_MAX_WORKFLOWS = 500


class Step(NamedTuple):
    # Each session that matched, with its newest matching message if the filter is on messages.
    found: list[tuple[Position, int | None]]
    reached: Position


class SessionSummary(NamedTuple):
    messages: int = 0
    newest_time: int | None = None
    first_question_id: int | None = None


class Excerpt(NamedTuple):
    message_uuid: str
    time: int | None
    text: bytes | None
    starts_late: bool


def find_conversations(
    store: Store, criteria: Criteria, after: Position | None, count: int, searched: int
) -> Iterator[Step]:
    """Yield steps through the list: `count` sessions each, or up to `searched` in a search."""
    message = TableFields(store.layout.message, "m")
    conditions = criteria.on_message(message)
    while places := _places(store, criteria, after, searched if conditions else count):
        if conditions:
            yield from _search(store, message, conditions, places)
        else:
            yield Step([(place, None) for place in places], places[-1])
        after = places[-1]._replace(below_id=0)


def summarize(store: Store, session_ids: Collection[int]) -> dict[int, SessionSummary]:
    message = TableFields(store.layout.message, "m")
    statement = _per_session(
        store,
        message,
        session_ids,
        func.count(),
        func.max(message["timestamp"]),
        func.min(case((message.raw("role") == b"user", message["id"]))),
    )
    return {session_id: SessionSummary(*values) for session_id, *values in store.rows(statement)}


def read_excerpts(
    store: Store, message_ids: Collection[int], word: str | None
) -> dict[int, Excerpt]:
    """Return the start of each message or, given a word, the text around it."""
    message = TableFields(store.layout.message, "m")
    start: ColumnElement[Any] = ONE
    if word:
        found = position(message["content"], word)
        start = case((found > _EXCERPT_LEAD, found - _EXCERPT_LEAD), else_=ONE)
    text = cast(func.substr(message["content"], start, EXCERPT_LENGTH), LargeBinary)
    statement = select(message["id"], message["uuid"], message["timestamp"], text, start > ONE)
    rows = store.rows(statement.where(in_ids(message["id"], message_ids)))
    return {row_id: Excerpt(*values) for row_id, *values in rows}


def read_workflows(store: Store, criteria: Criteria) -> list[bytes]:
    session = TableFields(store.layout.session, "s")
    names = select(session["workflow_id"]).where(*criteria.on_session(session))
    # Cast only afterwards, or the server would build its temporary table on disk.
    (name,) = names.distinct().limit(_MAX_WORKFLOWS).subquery().c
    return sorted(row[0] for row in store.rows(select(cast(name, LargeBinary))))


def _places(store: Store, criteria: Criteria, after: Position | None, count: int) -> list[Position]:
    session = TableFields(store.layout.session, "s")
    changed, row_id = func.coalesce(session["changed"], ZERO), session["id"]
    statement = select(changed, row_id).where(*criteria.on_session(session))
    if after:
        further = row_id <= after.session_id if after.below_id else row_id < after.session_id
        statement = statement.where(
            or_(changed < after.changed, and_(changed == after.changed, further))
        )
    rows = store.rows(statement.order_by(changed.desc(), row_id.desc()).limit(count))
    return [after if after and after[:2] == tuple(row) else Position(*row) for row in rows]


def _search(
    store: Store,
    message: TableFields,
    conditions: Sequence[ColumnElement[bool]],
    places: list[Position],
) -> Iterator[Step]:
    def newest_matches(group: Sequence[Position], *more: ColumnElement[bool]) -> Step:
        ids = [place.session_id for place in group]
        statement = _per_session(store, message, ids, func.max(message["id"]))
        newest = dict[int, int](store.rows(statement.where(*conditions, *more)))
        return Step([(p, newest[p.session_id]) for p in group if p.session_id in newest], group[-1])

    def within(place: Position) -> Iterator[Step]:
        """Search a long session from its end, and stop at the first match."""
        whole, row_id = place._replace(below_id=0), message["id"]
        while True:
            below = [row_id < place.below_id] if place.below_id else []
            ids = select(row_id).where(message["session_id"] == place.session_id, *below)
            ids = message.using(store.layout.session_index, ids).order_by(row_id.desc())
            edge = store.rows(ids.offset(STEP_ROWS).limit(1))
            step = newest_matches([whole], *below, *(row_id >= row[0] for row in edge))
            if step.found or not edge:
                yield step
                return
            place = place._replace(below_id=edge[0][0])
            yield Step([], place)

    counts = _per_session(store, message, [place.session_id for place in places], func.count())
    sizes = dict[int, int](store.rows(counts))
    group: list[Position] = []
    rows = 0
    for place in places:
        size = sizes.get(place.session_id, 0)
        is_long = size > STEP_ROWS or place.below_id
        if group and (is_long or rows + size > STEP_ROWS):
            yield newest_matches(group)
            group, rows = [], 0
        if is_long:
            yield from within(place)
        else:
            group.append(place)
            rows += size
    if group:
        yield newest_matches(group)


def _per_session(
    store: Store, message: TableFields, ids: Collection[int], *columns: ColumnElement[Any]
) -> AnySelect:
    session = message["session_id"]
    statement = select(session, *columns).where(in_ids(session, ids)).group_by(session)
    return message.using(store.layout.session_index, statement)
