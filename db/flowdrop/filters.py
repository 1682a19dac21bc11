"""Declares each condition on history once, with its SQL and its entry in the audit log."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, fields, replace
from typing import Annotated, Any, Literal, NamedTuple, get_type_hints

from sqlalchemy import ColumnElement, false, func, or_, true

from db.flowdrop.search import may_match
from db.layout.tables import ZERO, TableFields, in_list


class SessionScope(NamedTuple):
    """The sessions that someone may reach."""

    # None is every owner.
    owners: frozenset[int] | None
    # The poll refuses a session without a workflow, so only the operator reaches one.
    needs_workflow: bool = True

    def covers(self, owner: int | None) -> bool:
        return self.owners is None or owner in self.owners

    def conditions(self, session: TableFields) -> Iterator[ColumnElement[bool]]:
        if self.owners is not None:
            yield in_list(session["uid"], self.owners)
        if self.needs_workflow:
            yield func.length(session["workflow_id"]) > ZERO


EVERY_SESSION = SessionScope(owners=None, needs_workflow=False)


class MetadataMatch(NamedTuple):
    """Requires one of `values` under a key of the session's metadata."""

    key: str
    values: frozenset[str]
    # What a session counts as if it lacks the key.
    default: str | None = None


class Condition(NamedTuple):
    subject: Literal["session", "message", "period", "turn"]
    # Takes the subject's table and the filter's value, and returns SQL. SQL cannot tell how a turn
    # went, so a turn's test takes a `Turn`, and returns whether it matches.
    test: Callable[[Any, Any], Any]
    # The audit log's entries for a value. By default, it is logged under the field's name.
    logged: Callable[[Any], Mapping[str, object]] | None = None


def _has_role(message: TableFields, roles: tuple[str, ...]) -> ColumnElement[bool]:
    return or_(*(message.raw("role") == role.encode() for role in roles))


@dataclass(frozen=True, kw_only=True)
class HistoryFilter:
    """Which messages to select. Every field that is set must match."""

    workflow: Annotated[
        str | None, Condition("session", lambda s, name: s.raw("workflow_id") == name.encode())
    ] = None
    owner: Annotated[int | None, Condition("session", lambda s, uid: s["uid"] == uid)] = None
    session_uuid: Annotated[str | None, Condition("session", lambda s, u: s["uuid"] == u)] = None
    # The server cannot parse damaged JSON safely, so `Selection` compares these in Python.
    metadata: Annotated[
        tuple[MetadataMatch, ...],
        Condition("session", lambda *_: true(), lambda ms: {m.key: sorted(m.values) for m in ms}),
    ] = ()
    matches_nothing: Annotated[bool, Condition("session", lambda *_: false())] = False

    roles: Annotated[tuple[str, ...], Condition("message", _has_role)] = ()
    message_uuid: Annotated[str | None, Condition("message", lambda m, u: m["uuid"] == u)] = None
    # Inclusive epoch seconds. A message without a time never matches.
    first_second: Annotated[int | None, Condition("period", lambda m, t: m["timestamp"] >= t)] = (
        None
    )
    last_second: Annotated[int | None, Condition("period", lambda m, t: m["timestamp"] <= t)] = None
    # Folded words or phrases. SQL only narrows by them, and `Scan` decides in Python.
    # They are message text, so the log only counts them.
    words: Annotated[
        tuple[str, ...], Condition("message", may_match, lambda words: {"search_words": len(words)})
    ] = ()
    # Flowise's filter: the replies with one of these stored ratings, and the question before each.
    ratings: Annotated[tuple[str, ...], Condition("message", lambda *_: true())] = ()

    outcome: Annotated[str | None, Condition("turn", lambda turn, o: turn.outcome == o)] = None
    rating: Annotated[str | None, Condition("turn", lambda turn, r: turn.rating == r)] = None
    slower_than: Annotated[
        int | None, Condition("turn", lambda turn, seconds: (turn.seconds or 0) > seconds)
    ] = None
    failed_step: Annotated[
        str | None, Condition("turn", lambda turn, name: turn.has_failed_step(name))
    ] = None

    def conditions(self, subject: str, table: TableFields) -> list[ColumnElement[bool]]:
        tested = self
        # A person's answer to a prompt is in an assistant's row, so a search must read those too.
        if self.words and "user" in self.roles:
            tested = replace(self, roles=(*self.roles, "assistant"))
        return [test(table, value) for test, value in tested.tests(subject)]

    def tests(self, *subjects: str) -> list[tuple[Callable[[Any, Any], Any], Any]]:
        """Return the test and the value of each condition that is set on these subjects."""
        return [
            (each.test, value) for _, each, value in self._set_fields() if each.subject in subjects
        ]

    def logged(self) -> dict[str, object]:
        entries: dict[str, object] = {}
        for name, condition, value in self._set_fields():
            entries |= condition.logged(value) if condition.logged else {name: value}
        return entries

    def _set_fields(self) -> Iterator[tuple[str, Condition, Any]]:
        for field in fields(self):
            if (value := getattr(self, field.name)) != field.default:
                yield field.name, _CONDITIONS[field.name], value


# A field without a condition fails here, at import.
_CONDITIONS: Mapping[str, Condition] = {
    name: hint.__metadata__[0]
    for name, hint in get_type_hints(HistoryFilter, include_extras=True).items()
}

DIALOGUE = HistoryFilter(roles=("user", "assistant"))


class Criteria(NamedTuple):
    """A filter within a scope. Every query across sessions takes both."""

    scope: SessionScope
    filter: HistoryFilter

    def on_session(self, session: TableFields) -> list[ColumnElement[bool]]:
        return [*self.scope.conditions(session), *self.filter.conditions("session", session)]

    def on_message(self, message: TableFields) -> list[ColumnElement[bool]]:
        return [
            *self.filter.conditions("period", message),
            *self.filter.conditions("message", message),
        ]
