"""Shows a line or two of a message, around a search word if it has one."""

from collections.abc import Sequence
from contextlib import suppress

from markupsafe import Markup

from app.fairness import heavy_work
from app.history.search import Excerpt
from app.pages.markdown import without_marks
from app.pages.markdown_parser import NotRendered, ParseBudget
from app.pages.text import highlight, is_prose
from db.fold import find_spans, found_words, unescape

_LENGTH, _LEAD = 220, 60
_STEPS = 1000


def show_excerpt(excerpt: Excerpt, words: Sequence[str]) -> Markup:
    with heavy_work():
        is_typed = is_prose(excerpt.role, excerpt.text) and not _is_inside_json(excerpt)
        texts = [excerpt.text] if is_typed else [unescape(excerpt.text), excerpt.text]
        if excerpt.role == "assistant":
            with suppress(NotRendered):
                texts.insert(0, without_marks(texts[0], ParseBudget(_STEPS)))
        # Prefer the text without Markdown. Use the source if a search word is only there, such as
        # in a link's address.
        text = next((each for each in texts if found_words(each, words)), texts[0])
        spans = find_spans(text, words, 1)
        start = 0
        if spans and spans[0][0] > 2 * _LEAD:
            start = spans[0][0] - _LEAD
            start = text.find(" ", start, spans[0][0]) + 1 or start
        before = "…" if start or excerpt.starts_late else ""
        after = "…" if text[start + _LENGTH :].strip() else ""
        shown = highlight(before + text[start : start + _LENGTH].strip() + after, words)
        return Markup(" ").join(shown.split())


def _is_inside_json(excerpt: Excerpt) -> bool:
    return excerpt.starts_late and '":' in excerpt.text
