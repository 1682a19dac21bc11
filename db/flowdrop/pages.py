"""Selects the rows of one page of a session."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Integer, and_, bindparam, func, or_, select

from db.flowdrop.messages import BATCH_BYTES, select_packed
from db.flowdrop.packing import MessageRow, size_of
from db.flowdrop.sessions import Session, SessionPrefetch
from db.layout.resolve import Layout
from db.layout.store import Store
from db.layout.tables import ONE, ZERO, AnySelect, TableFields

_NO_BOUND = 2**63 - 1


class PageRequest(NamedTuple):
    limit: int
    since: int | None = None
    before: int | None = None
    latest: bool = False

    @property
    def backward(self) -> bool:
        return self.latest or self.before is not None

    @property
    def is_tail(self) -> bool:
        return self.since is not None and not self.backward

    @property
    def prefetch(self) -> SessionPrefetch:
        """What `read_page` needs to know of the session."""
        if self.since is None:
            return SessionPrefetch.ORDER
        return SessionPrefetch.NEWEST if self.is_tail else SessionPrefetch.NOTHING


class Page(NamedTuple):
    # Pass them to `load_large_rows`.
    rows: Sequence[MessageRow]
    has_older: bool


class PageOverflow(Exception):
    """The page holds more bytes than allowed. `fitting` rows would not."""

    def __init__(self, fitting: int) -> None:
        super().__init__(f"only {fitting} rows fit")
        self.fitting = fitting


def known_empty_page(session: Session, request: PageRequest) -> Page | None:
    """Return the page, if what was read with the session shows that it is empty."""
    if (
        request.since is not None
        and session.knows_newest
        and (session.newest or 0) <= request.since
    ):
        return Page((), has_older=session.newest is not None)
    return None


def read_page(store: Store, session: Session, request: PageRequest, max_bytes: int) -> Page:
    if request.is_tail and not session.knows_newest:
        newest = store.run(_newest, session=session.id)[0][0]
        session = session._replace(newest=newest, knows_newest=True)
    if empty := known_empty_page(session, request):
        return empty
    since = request.since
    before = _NO_BOUND if request.before is None else request.before
    values = {"session": session.id, "last": min(since or 0, before - 1)}
    # Going backward, one row more tells whether older ones exist.
    count = request.limit + request.backward
    selected = store.run(
        _page,
        since is not None,
        request.backward,
        since is None and not session.in_index_order,
        since=since,
        before=before,
        limit=count,
        cap=min(max_bytes, BATCH_BYTES) // count,
        **values,
    )
    rows = [row[0] for row in selected[: request.limit]]
    totals = list(accumulate(map(size_of, rows), initial=0))
    if totals[-1] > max_bytes and len(rows) > 1:
        raise PageOverflow(max(1, sum(total <= max_bytes for total in totals[1:])))
    has_older = len(selected) > request.limit
    if since is not None and not has_older:
        has_older = bool(selected[0][1] if selected else store.run(_any_up_to, **values))
    return Page(rows[:: -1 if request.backward else 1], has_older)


def _newest(layout: Layout) -> AnySelect:
    message = TableFields(layout.message, "m")
    highest = func.max(func.coalesce(message["sequence_number"], ZERO))
    return _in_session(layout, message, select(highest))


def _page(layout: Layout, has_since: bool, backward: bool, with_nulls: bool) -> AnySelect:
    key = TableFields(layout.message, "k")
    number = key["sequence_number"]
    if with_nulls:  # Only then, since it defeats the index.
        number = func.coalesce(number, ZERO)
    chosen = select(key["id"].label("id"), number.label("number"))
    chosen = chosen.where(number < bindparam("before", None))
    if has_since:
        chosen = chosen.where(number > bindparam("since", None))
    # Sorting keys first keeps long text out of the server's sort buffer.
    keys = (
        _in_session(layout, key, chosen)
        .order_by(*_order(backward, number, key["id"]))
        .limit(bindparam("limit", 1, type_=Integer))
        .subquery()
    )
    message = TableFields(layout.message, "m")
    rows = select_packed(layout, message, keys.join(message.table, message["id"] == keys.c.id))
    if has_since:
        rows = rows.add_columns(_any_up_to(layout).scalar_subquery().label("has_older"))
    return rows.order_by(*_order(backward, keys.c.number, keys.c.id))


def _any_up_to(layout: Layout) -> AnySelect:
    message = TableFields(layout.message, "older")
    number = message["sequence_number"]
    last: ColumnElement[Any] = bindparam("last", None)
    older = select(ONE).where(or_(number <= last, and_(number.is_(None), last >= ZERO)))
    return _in_session(layout, message, older).limit(ONE)


def _in_session(layout: Layout, message: TableFields, statement: AnySelect) -> AnySelect:
    statement = statement.where(message["session_id"] == bindparam("session", None))
    return message.using(layout.sequence_index or layout.session_index, statement)


def _order(backward: bool, *columns: ColumnElement[Any]) -> list[ColumnElement[Any]]:
    return [column.desc() if backward else column for column in columns]
