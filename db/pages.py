"""Which rows make a page."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Integer, Subquery, and_, bindparam, or_, select, union_all

from db.layout import Layout
from db.messages import NO_CAP, Message, select_messages
from db.sessions import Session
from db.site import Store
from db.tables import ONE, ZERO, AnySelect, Fields

_NO_BOUND = 2**63 - 1


class Window(NamedTuple):
    limit: int
    since: int | None = None
    before: int | None = None
    latest: bool = False

    @property
    def backward(self) -> bool:
        return self.latest or self.before is not None

    @property
    def is_tail(self) -> bool:
        """Whether this asks for what is new. Such a page needs `Session.newest`."""
        return self.since is not None and not self.backward


class Page(NamedTuple):
    messages: Sequence[Message]
    has_older: bool


class PageTooLarge(Exception):
    def __init__(self, fitting: int) -> None:
        super().__init__(f"only {fitting} rows fit")
        self.fitting = fitting


def read_page(store: Store, session: Session, window: Window, max_bytes: int) -> Page:
    since = window.since
    if since is not None and window.is_tail and (session.newest or 0) <= since:
        return Page((), has_older=session.newest is not None)

    before = _NO_BOUND if window.before is None else window.before
    # Going backward, one row more tells whether older ones exist.
    messages = _read(store, session, window, before, window.limit + window.backward, max_bytes)
    has_older = len(messages) > window.limit
    if since is not None and not has_older:
        has_older = bool(store.run(_any_up_to, session=session.id, last=min(since, before - 1)))
    return Page(messages[: window.limit][:: -1 if window.backward else 1], has_older)


def _read(
    store: Store, session: Session, window: Window, before: int, count: int, max_bytes: int
) -> list[Message]:
    """Reads with each row capped at its share of the bytes, and again only if one is larger."""

    def read(limit: int, cap: int) -> list[Message]:
        rows = store.run(
            _page,
            window.since is not None,
            window.backward,
            session=session.id,
            since=window.since,
            before=before,
            limit=limit,
            cap=cap,
        )
        return list(map(Message._make, rows))

    share = max_bytes // count
    messages = read(count, share)
    sizes = [message.size for message in messages[: window.limit]]
    if max(sizes, default=0) <= share:
        return messages
    fitting = max(1, sum(total <= max_bytes for total in accumulate(sizes)))
    if fitting < len(sizes):
        raise PageTooLarge(fitting)
    return read(window.limit, NO_CAP) + messages[window.limit :]


def _page(layout: Layout, has_since: bool, backward: bool) -> AnySelect:
    # Sorting keys first keeps long text out of the server's sort buffer.
    keys = _keys(layout, has_since, backward)
    message = Fields(layout.message, "m")
    source = keys.join(message.table, message["id"] == keys.c.id)
    return select_messages(layout, message, source).order_by(
        *_order(backward, keys.c.number, keys.c.id)
    )


def _keys(layout: Layout, has_since: bool, backward: bool) -> Subquery:
    message = Fields(layout.message, "k")
    number, row_id = message["sequence_number"], message["id"]
    before: ColumnElement[Any] = bindparam("before", None)

    def first(statement: AnySelect, *order: ColumnElement[Any]) -> Subquery:
        limit = bindparam("limit", 1, type_=Integer)
        return statement.order_by(*_order(backward, *order)).limit(limit).subquery()

    def keys(sorts_as: ColumnElement[Any], *conditions: ColumnElement[bool]) -> AnySelect:
        return _in_session(
            layout, message, select(row_id.label("id"), sorts_as.label("number")).where(*conditions)
        )

    if has_since:
        return first(
            keys(number, number > bindparam("since", None), number < before), number, row_id
        )
    # NULL counts as 0. Ordering by COALESCE would defeat the index, so such rows are read apart.
    numbered = first(keys(number, number < before), number, row_id)
    unnumbered = first(keys(ZERO, number.is_(None), before > ZERO), row_id)
    both = union_all(select(numbered), select(unnumbered)).subquery()
    return first(select(both), both.c.number, both.c.id)


def _any_up_to(layout: Layout) -> AnySelect:
    message = Fields(layout.message, "m")
    number = message["sequence_number"]
    last: ColumnElement[Any] = bindparam("last", None)
    older = select(ONE).where(or_(number <= last, and_(number.is_(None), last >= ZERO)))
    return _in_session(layout, message, older).limit(ONE)


def _in_session(layout: Layout, message: Fields, statement: AnySelect) -> AnySelect:
    statement = statement.where(message["session_id"] == bindparam("session", None))
    return message.using(layout.sequence_index or layout.session_index, statement)


def _order(backward: bool, *columns: ColumnElement[Any]) -> list[ColumnElement[Any]]:
    return [column.desc() if backward else column for column in columns]
