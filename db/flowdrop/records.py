"""What the queries across sessions return."""

from collections.abc import Container
from typing import NamedTuple

# The flags of a `MessageKey`. They are plain numbers, since an enum's operators are slow.
REPLY, MAY_HAVE_FEEDBACK = 1, 2
# These are read only for turns. MATCHES is for the filter's conditions on messages, dates aside.
QUESTION, FAILED, RUN_FAILED, IN_PERIOD, MATCHES = 4, 8, 16, 32, 64
# These are set once the feedback has been read.
HELPFUL, UNHELPFUL = 128, 256
SELECTED = IN_PERIOD | MATCHES

# A reply may start with what a model thinks before it answers, in one of these tags.
REASONING_TAGS = ("think", "thinking", "reasoning")
# Some models write only this.
END_OF_REASONING = "\n</think>"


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
    """A message's ids, time and flags, without its text. Keys sort in order of time."""

    time: int
    session_id: int
    number: int
    id: int
    flags: int = 0

    @property
    def is_reply(self) -> bool:
        return bool(self.flags & REPLY)

    def without_match(self) -> "MessageKey":
        return MessageKey(*self[:4], self.flags & ~MATCHES)

    @property
    def may_have_feedback(self) -> bool:
        return bool(self.flags & MAY_HAVE_FEEDBACK)


class Turn(NamedTuple):
    """A question and what followed it. `db.flowdrop.turns` defines the fields."""

    session: StoredSession
    # In order, starting with the question.
    keys: list[MessageKey]
    replies: list[MessageKey]
    # None for the rows before a session's first question, which are no turn.
    outcome: str | None
    # The time from the question to the first reply.
    seconds: int | None
    rating: str | None
    # Whether it was asked in the filter's period, and holds a matching message.
    matches: bool

    @property
    def question(self) -> MessageKey:
        return self.keys[0]

    def with_matches(self, row_ids: Container[int]) -> "Turn":
        """Return the turn with only these of its matching messages marked as such."""
        keys = [key if key.id in row_ids else key.without_match() for key in self.keys]
        return self._replace(keys=keys, matches=any(key.flags & MATCHES for key in keys))

    def matching_keys(self) -> list[MessageKey]:
        return [key for key in self.keys if key.flags & SELECTED == SELECTED]


class Excerpt(NamedTuple):
    """A part of a message's content."""

    message_uuid: str
    time: int | None
    role: bytes | None
    text: str
    starts_late: bool = False


class TurnPosition(NamedTuple):
    """A cursor in the list of turns: after this question, within a range of turns. 0 is none."""

    time: int
    message_id: int
    # Each end of the range is a session and a question's row id.
    below_session: int = 0
    below_id: int = 0
    from_session: int = 0
    from_id: int = 0


class Position(NamedTuple):
    """A cursor in the list of conversations: after this session or, with `below_id`, within it."""

    changed: int
    session_id: int
    below_id: int = 0
