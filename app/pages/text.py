"""Turns text that strangers typed into HTML."""

import colorsys
import re
from collections.abc import Sequence
from typing import Any

from markdown_it import MarkdownIt
from markupsafe import Markup, escape

from db.fold import fold

# The stylesheet's label colours, by hue in steps of 60 degrees.
_HUES = ("red", "amber", "green", "teal", "blue", "violet")
_COLOUR_NAMES = {
    **{name: name for name in _HUES},
    **dict.fromkeys(("error", "danger"), "red"),
    **dict.fromkeys(("warning", "orange", "yellow"), "amber"),
    **dict.fromkeys(("primary", "purple", "pink"), "violet"),
    **{"success": "green", "info": "blue", "cyan": "teal"},
}


def highlight(text: str, words: Sequence[str]) -> Markup:
    """Escape the text, and mark the search words in it."""
    if not words:
        return escape(text)
    pattern = "|".join(re.escape(fold(word)) for word in sorted(words, key=len, reverse=True))
    parts: list[str] = []
    end = 0
    for match in re.finditer(pattern, fold(text)):
        parts += (
            text[end : match.start()],
            Markup("<mark>%s</mark>") % text[match.start() : match.end()],
        )
        end = match.end()
    return Markup().join([*parts, text[end:]])


def render_markdown(text: str, words: Sequence[str]) -> Markup:
    return Markup(_markdown.render(text, {"words": words}))


def label_colour(stored: str | None) -> str:
    """Return one of the stylesheet's colours. A stored value never reaches the page."""
    name = (stored or "").strip().lower()
    if digits := re.fullmatch(r"#([0-9a-f]{3}|[0-9a-f]{6})", name):
        full = digits[1] if len(digits[1]) == 6 else "".join(digit * 2 for digit in digits[1])
        hue, saturation, _ = colorsys.rgb_to_hsv(*bytes.fromhex(full))
        return _HUES[round(hue * 6) % 6] if saturation > 0.2 else "grey"
    return _COLOUR_NAMES.get(name, "grey")


class _SafeMarkdown(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        return url.lower().startswith(("http://", "https://", "mailto:"))


def _render_text(_renderer: Any, tokens: Any, index: int, _options: Any, env: Any) -> str:
    return str(highlight(tokens[index].content, env["words"]))


def _render_opening(renderer: Any, tokens: Any, index: int, options: Any, env: Any) -> str:
    token = tokens[index]
    token.attrs.pop("style", None)  # A table's alignment, which the page's policy would block.
    if token.tag == "a":
        token.attrs["rel"] = "nofollow noreferrer"
    elif token.type.startswith("heading"):  # A message's headings are not the page's.
        token.tag, token.attrs = "p", {"class": "heading"} if token.nesting == 1 else {}
    return str(renderer.renderToken(tokens, index, options, env))


_markdown = _SafeMarkdown("commonmark", {"html": False, "breaks": True})
_markdown.enable(["table", "strikethrough"]).disable("image")
_markdown.add_render_rule("text", _render_text)
for _name in ("link_open", "heading_open", "heading_close", "th_open", "td_open"):
    _markdown.add_render_rule(_name, _render_opening)
