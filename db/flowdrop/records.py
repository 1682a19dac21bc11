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
    # Each of these is 1 or 0.
    is_reply: int = 0
    may_have_feedback: int = 0
    # These are read only for turns.
    is_question: int = 0
    has_failed: int = 0
    run_failed: int = 0
    in_period: int = 0
    # Whether it meets the filter's other conditions on messages.
    matches: int = 0


class Turn(NamedTuple):
    """A question and what followed it. `db.flowdrop.turns` defines the fields."""

    session: StoredSession
    # In order, starting with the question.
    keys: list[MessageKey]
    replies: list[MessageKey]
    # None for the rows before a session's first question, which are no turn.
    outcome: str | None
    # Until the first reply.
    seconds: int | None
    rating: str | None

    @property
    def question(self) -> MessageKey:
        return self.keys[0]

    def matches(self) -> bool:
        """Return whether it was asked in the filter's period, and holds a matching message."""
        return bool(self.outcome and self.keys[0].in_period and any(k.matches for k in self.keys))

    def matching_keys(self) -> list[MessageKey]:
        return [key for key in self.keys if key.in_period and key.matches]


class TurnPosition(NamedTuple):
    """A place in the list of turns: after this question, among a range of sessions. 0 is none."""

    time: int
    message_id: int
    below_session: int = 0
    from_session: int = 0


class Position(NamedTuple):
    """A place in the list of conversations: after this session or, with `below_id`, within it."""

    changed: int
    session_id: int
    below_id: int = 0
