"""Reads messages' content without their other fields."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import islice

from sqlalchemy import LargeBinary, case, cast, func, select, true

from db.flowdrop.messages import batches_by_size
from db.flowdrop.records import END_OF_REASONING, REASONING_TAGS, Excerpt
from db.flowdrop.search import has_pieces
from db.layout.resolve import Layout
from db.layout.store import Store
from db.layout.tables import ONE, AnySelect, TableFields, in_ids, in_list

_START_LENGTH = 600
_ROWS_AT_ONCE = 500


def read_starts(store: Store, message_ids: Collection[int]) -> dict[int, Excerpt]:
    """Return the start of each message. That of a reply is after its reasoning."""
    message = TableFields(store.layout.message, "m")
    content, role = message["content"], message.raw("role")
    head = func.substr(content, ONE, 20)
    ends = [(func.instr(head, f"<{tag}>") > 0, f"</{tag}>") for tag in REASONING_TAGS]
    after_end = (
        (opens & (func.instr(content, end) > 0), func.instr(content, end) + len(end))
        for opens, end in (*ends, (true(), END_OF_REASONING))
    )
    start = case((role != b"assistant", ONE), *after_end, else_=ONE)
    text = cast(func.substr(content, start, _START_LENGTH), LargeBinary)
    statement = select(message["id"], text, message["uuid"], message["timestamp"], role)
    return {
        row_id: Excerpt(uuid, time, stored_role, (raw or b"").decode(errors="replace"))
        for row_id, raw, uuid, time, stored_role in store.rows(
            statement.where(in_ids(message["id"], message_ids))
        )
    }


def read_contents(
    store: Store, message_ids: Iterable[int], words: Sequence[str]
) -> Iterator[dict[int, bytes]]:
    """Yield the content by row id, in order and in batches of bounded size.

    It is empty where the server can tell that it lacks the words.
    """
    message = TableFields(store.layout.message, "m")
    content, raw = message["content"], message.raw("content")
    # Read bytes, since the driver refuses invalid UTF-8. Above max_allowed_packet the cast gives
    # NULL, so read such a value as text.
    statement = select(message["id"], raw, case((raw.is_(None), content)))
    statement = statement.where(in_list(message["id"], "ids"), has_pieces(content, words))
    for ids in _batches(store, iter(message_ids)):
        rows = store.rows(statement, ids=ids)
        contents = {row_id: stored or (text or "").encode() for row_id, stored, text in rows}
        yield {row_id: contents.get(row_id, b"") for row_id in ids}


def _batches(store: Store, message_ids: Iterator[int]) -> Iterator[list[int]]:
    while ids := list(islice(message_ids, _ROWS_AT_ONCE)):
        sizes = dict[int, int](store.rows(store.statement(_sizes), ids=ids))
        yield from batches_by_size((row_id, sizes.get(row_id) or 0) for row_id in ids)


def _sizes(layout: Layout) -> AnySelect:
    message = TableFields(layout.message, "m")
    statement = select(message["id"], func.length(message["content"]))
    return statement.where(in_list(message["id"], "ids"))
