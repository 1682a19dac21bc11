"""Lists sessions newest first, and finds their matching messages in bounded steps."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, LargeBinary, and_, case, cast, func, or_, select

from db.flowdrop.filters import Criteria
from db.flowdrop.records import Position
from db.flowdrop.search import may_contain
from db.layout.store import Store
from db.layout.tables import ZERO, AnySelect, TableFields, in_ids, json_rows, read_json_rows

# The most messages that one statement searches.
STEP_ROWS = 10_000

_MAX_WORKFLOWS = 500


class Candidates(NamedTuple):
    """The result of one step of a search."""

    places: list[Position]
    # The row ids of the messages that may match, by session and newest first.
    messages: dict[int, list[int]]
    # The cursor for the next step, which may be inside the last session.
    reached: Position


class _Extent(NamedTuple):
    rows: int
    first_id: int
    last_id: int


class SessionSummary(NamedTuple):
    messages: int = 0
    newest_time: int | None = None
    first_question_id: int | None = None


def read_places(
    store: Store, criteria: Criteria, after: Position | None, count: int
) -> Iterator[list[Position]]:
    """Yield the sessions that meet the criteria, newest first and `count` at a time."""
    while places := _places(store, criteria, after, count):
        yield places
        after = places[-1]._replace(below_id=0)


def read_titles(
    store: Store, session_ids: Collection[int], words: Sequence[str]
) -> dict[int, bytes]:
    """Return the names that may hold the words, by session."""
    session = TableFields(store.layout.session, "s")
    statement = select(session["id"], session.raw("name")).where(in_ids(session["id"], session_ids))
    rows = store.rows(statement.where(may_contain(session["name"], words)))
    return {session_id: name for session_id, name in rows if name}


def find_candidates(
    store: Store, criteria: Criteria, places: Sequence[Position], skipped: Collection[int] = ()
) -> Iterator[Candidates]:
    """Yield the messages that meet the criteria's SQL, in steps of bounded size.

    The sessions in `skipped` are not read. It may grow between two steps.
    """
    message = TableFields(store.layout.message, "m")
    session, row_id, index = message["session_id"], message["id"], store.layout.session_index
    statement = json_rows(session, row_id).where(*criteria.on_message(message))
    ids = [place.session_id for place in places]
    counts = _per_session(store, message, ids, func.count(), func.min(row_id), func.max(row_id))
    counted = read_json_rows(store.rows(json_rows(*counts.subquery("c").c)))
    extents = {n: _Extent(*values) for n, *values in counted}

    def step(group: list[Position], reached: Position, *more: ColumnElement[bool]) -> Candidates:
        to_search = {p.session_id for p in group if p.session_id not in skipped} & extents.keys()
        # Messages from the same days have nearby ids. Scanning their range of ids takes a third
        # less time than looking each row up.
        last = max((extents[n].last_id for n in to_search), default=0)
        first = last - 2 * sum(extents[n].rows for n in to_search)
        near = set() if more else {n for n in to_search if extents[n].first_id >= first}
        first = min((extents[n].first_id for n in near), default=0)
        in_range = message.using("PRIMARY", statement).where(row_id.between(first, last))
        by_session: dict[int, list[int]] = {}
        for some, way in ((near, in_range), (to_search - near, message.using(index, statement))):
            narrowed = way.where(in_ids(session, some), *more)
            pairs = read_json_rows(store.rows(narrowed)) if some else ()
            for session_id, message_id in sorted(pairs, reverse=True):
                by_session.setdefault(session_id, []).append(message_id)
        return Candidates(group, by_session, reached)

    def within(place: Position) -> Iterator[Candidates]:
        """Search a long session from its end."""
        whole = place._replace(below_id=0)
        while True:
            below = [row_id < place.below_id] if place.below_id else []
            rest = message.using(index, select(row_id).where(session == place.session_id, *below))
            edge = store.rows(rest.order_by(row_id.desc()).offset(STEP_ROWS).limit(1))
            is_last = not edge or place.session_id in skipped
            place = whole if is_last else place._replace(below_id=edge[0][0])
            yield step([whole], place, *below, row_id >= place.below_id)
            if is_last:
                return

    group: list[Position] = []
    rows = 0
    for place in places:
        size = extents[place.session_id].rows if place.session_id in extents else 0
        is_long = size > STEP_ROWS or place.below_id
        if group and (is_long or rows + size > STEP_ROWS):
            yield step(group, group[-1])
            group, rows = [], 0
        if is_long:
            yield from within(place)
        else:
            group.append(place)
            rows += size
    if group:
        yield step(group, group[-1])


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


def _per_session(
    store: Store, message: TableFields, ids: Collection[int], *columns: ColumnElement[Any]
) -> AnySelect:
    session = message["session_id"]
    statement = select(session, *columns).where(in_ids(session, ids)).group_by(session)
    return message.using(store.layout.session_index, statement)
