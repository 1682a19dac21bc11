"""Says why a selection is empty."""

from app.history.selection import Selection
from app.history.turns import ANY_STEP
from db.drupal.users import user_names
from db.flowdrop.filters import Criteria, HistoryFilter
from db.flowdrop.history import count_sessions


def why_empty(selection: Selection, by: str) -> str:
    """Return a sentence that names the cause. `by` is what was asked for, such as "turn"."""
    is_reviewer = selection.actor.scope.owners is None
    # Where Drupal confirms each session, stay vague. Even saying that a person has no conversations
    # would reveal something that Drupal has not confirmed.
    is_narrow = is_reviewer and selection.filter.owner is not None
    if selection.actor.confirms_each_session and (is_narrow or selection.count_sessions()):
        return "Nothing that you may view matches."
    return _without_sessions(selection) or _without_matches(selection.filter, by)


def _without_sessions(selection: Selection) -> str | None:
    store, scope, filters = selection.store, selection.actor.scope, selection.filter

    def has_sessions(narrowed: HistoryFilter) -> bool:
        return count_sessions(store, Criteria(scope, narrowed)) > 0

    if has_sessions(filters):
        return None
    sees_all = scope.owners is None
    if filters.owner is not None and not has_sessions(HistoryFilter(owner=filters.owner)):
        if not scope.covers(filters.owner):
            return "You may view only your own conversations."
        if filters.owner and not user_names(store, [filters.owner]):
            return f"No user has the ID {filters.owner}, and no conversation belongs to it."
        return "This person has no conversations."
    if filters.workflow is not None and not has_sessions(HistoryFilter(workflow=filters.workflow)):
        if sees_all:
            return "This workflow has no conversations."
        return "You have no conversations in a workflow of this name."
    if filters.session_uuid is not None:
        return "This session belongs to another person or workflow."
    if filters.owner is not None:
        return "This person has no conversations in this workflow."
    return "There are no conversations yet." if sees_all else "You have no conversations yet."


def _without_matches(filters: HistoryFilter, by: str) -> str:
    words = (
        "this word or phrase" if len(filters.words) == 1 else "all of these words in one message"
    )
    described = (
        (filters.outcome, f"the outcome “{filters.outcome}”"),
        (filters.rating, f"the rating “{filters.rating}”"),
        (filters.slower_than is not None, f"a reply time above {filters.slower_than} s"),
        (filters.failed_step, _failed_step(filters.failed_step)),
        (filters.roles, f"the role “{'” or “'.join(filters.roles)}”"),
        (filters.words, words),
    )
    conditions = " and ".join(text for is_set, text in described if is_set)
    start = "The chosen conversations have" if filters.tests("session") else "There is"
    subject = {"turn": "turn", "step": "turn that has steps"}.get(by)
    subject = subject or ("turn" if filters.tests("turn") else "message")
    period = " in this period" if filters.tests("period") else ""
    sentence = f"{start} no {subject}{period}"
    return f"{sentence} with {conditions}." if conditions else f"{sentence}."


def _failed_step(name: str | None) -> str:
    is_any = (name or "").casefold() == ANY_STEP
    return "a failed step" if is_any else f"a failed step whose node id or label is “{name}”"
