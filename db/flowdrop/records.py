"""What the queries across sessions return."""

from typing import NamedTuple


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


class Position(NamedTuple):
    """A place in the list: after this session or, with `below_id`, within it."""

    changed: int
    session_id: int
    below_id: int = 0
