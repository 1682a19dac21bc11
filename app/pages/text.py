"""Escapes untrusted text as HTML, and highlights search words in it."""

import colorsys
import re
from collections import deque
from collections.abc import Sequence

from markupsafe import Markup

from db.fold import find_spans

# The most highlights in one text. A search for one letter would otherwise make a page several times
# as large.
MAX_MARKS = 200

# The stylesheet's label colours, by hue in steps of 60 degrees.
_HUES = ("red", "amber", "green", "teal", "blue", "violet")
_COLOUR_NAMES = {
    **{name: name for name in _HUES},
    **dict.fromkeys(("error", "danger"), "red"),
    **dict.fromkeys(("warning", "orange", "yellow"), "amber"),
    **dict.fromkeys(("primary", "purple", "pink"), "violet"),
    **{"success": "green", "info": "blue", "cyan": "teal"},
}
_RIGHT_TO_LEFT = re.compile("[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc]")
_STARTS_JSON = re.compile(r'\s*(\{|\[\s*["{\[])')
# A browser shows nothing for these, so they become their symbols, such as ␀.
_CONTROLS = {code: 0x2400 + code for code in range(0x20) if chr(code) not in "\t\n\r"}
# These would reverse the text after them, so that $001 reads as $100.
_CONTROLS |= dict.fromkeys((0x202D, 0x202E), ord("⇄"))


def is_prose(role: str, text: str) -> bool:
    r"""Return whether a text is shown with its backslashes. In JSON, "f\u00fcr" reads as "für"."""
    return role == "user" or (role == "assistant" and not _STARTS_JSON.match(text))


def highlight(text: str, words: Sequence[str]) -> Markup:
    """Escape the text, and mark the search words in it."""
    return highlight_parts(with_directions([text]), words)


def with_directions(parts: list[str]) -> list[str]:
    """Start a line with a direction mark if its first word runs against most of the others.

    A browser judges a line by its first word, which may be a name in another script.
    """
    whole = "".join(part for part in parts if type(part) is str)
    if not _RIGHT_TO_LEFT.search(whole):
        return parts
    marks = map(_direction_mark, whole.split("\n"))
    directed: list[str] = [next(marks)]
    for part in parts:
        for piece in re.split(r"(?<=\n)", part) if type(part) is str else [part]:
            directed.append(piece)
            if type(piece) is str and piece.endswith("\n"):
                directed.append(next(marks))
    return directed


def _direction_mark(line: str) -> Markup:
    # An address or a file name counts as one word, by its first letter.
    letters = re.findall(r"([^\W\d_])\S*", line)
    directions = [bool(_RIGHT_TO_LEFT.match(letter)) for letter in letters]
    # A tie runs right to left, since those scripts quote Latin names more often than the reverse.
    is_right_to_left = 2 * sum(directions) >= len(directions)
    if not directions or directions[0] == is_right_to_left:
        return Markup()
    return Markup("&rlm;" if is_right_to_left else "&lrm;")


def highlight_parts(parts: Sequence[str], words: Sequence[str]) -> Markup:
    """As `highlight`, for text between tags, which are Markup. A phrase may run across them."""
    whole = "".join(part for part in parts if not isinstance(part, Markup))
    spans, shown = deque(find_spans(whole, words, MAX_MARKS)), whole.translate(_CONTROLS)
    pieces: list[str] = []
    done = 0
    for part in parts:
        if isinstance(part, Markup):
            pieces.append(part)
            continue
        part_end = done + len(part)
        while spans and spans[0][0] < part_end and done < part_end:
            start, end = max(spans[0][0], done), min(spans[0][1], part_end)
            pieces += shown[done:start], Markup("<mark>"), shown[start:end], Markup("</mark>")
            done = end
            if end == spans[0][1]:
                spans.popleft()
        pieces.append(shown[done:part_end])
        done = part_end
    return Markup().join(pieces)


def label_colour(stored: str | None) -> str:
    """Return one of the stylesheet's colours. A stored value never reaches the page."""
    name = (stored or "").strip().lower()
    if digits := re.fullmatch(r"#([0-9a-f]{3}|[0-9a-f]{6})", name):
        full = digits[1] if len(digits[1]) == 6 else "".join(digit * 2 for digit in digits[1])
        hue, saturation, _ = colorsys.rgb_to_hsv(*bytes.fromhex(full))
        return _HUES[round(hue * 6) % 6] if saturation > 0.2 else "grey"
    return _COLOUR_NAMES.get(name, "grey")
