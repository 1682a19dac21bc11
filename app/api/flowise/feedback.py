"""Flowise's filter by rating, and its stats."""

from collections.abc import Collection
from typing import NamedTuple

from app.history.selection import KeyBatches, Refinement, Selection
from db.flowdrop.records import MessageKey


class Stats(NamedTuple):
    messages: int
    sessions: int
    feedback: int
    positive: int


def rated_with_questions(ratings: Collection[str]) -> Refinement:
    """Keep the replies that have one of these ratings, and the question before each."""

    def keep(selection: Selection, batches: KeyBatches) -> KeyBatches:
        question: MessageKey | None = None
        for batch in batches:
            replies = [key.id for key in batch if key.is_reply and key.may_have_feedback]
            feedback = selection.feedback(replies, as_stored=True)
            kept = []
            for key in batch:
                if not key.is_reply:
                    question = key
                elif key.id in feedback and feedback[key.id].rating in ratings:
                    if question and question.session_id == key.session_id:
                        kept.append(question)
                    kept.append(key)
                    question = None
            yield kept

    return Refinement(keep, {"ratings": sorted(set(ratings))})


def count_stats(selection: Selection, ratings: Collection[str] | None) -> Stats:
    messages = feedback = positive = 0
    sessions: set[int] = set()
    for batch in selection.keys_to_count():
        messages += len(batch)
        sessions.update(key.session_id for key in batch)
        by_message = selection.feedback([key.id for key in batch if key.may_have_feedback])
        counted = [each for each in by_message.values() if not ratings or each.rating in ratings]
        feedback += len(counted)
        positive += sum(each.is_helpful for each in counted)
    return Stats(messages, len(sessions), feedback, positive)
