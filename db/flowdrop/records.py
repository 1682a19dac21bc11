"""What the queries across sessions return."""

from typing import NamedTuple


class StoredSession(NamedTuple):
    id: int
    uuid: str
    # None unless it was asked for.
    metadata: bytes | None
    owner: int | None
    workflow: bytes | None
    status: bytes | None
    name: bytes | None
    changed: int | None


# A message's time, session, sequence number and row id, which is the order of Flowise's lists.
TimeKey = tuple[int, int, int, int]
