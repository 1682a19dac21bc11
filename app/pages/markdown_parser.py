"""Parses a reply's Markdown within a budget of steps. A doubtful mark stays plain text."""

import re
import unicodedata
from dataclasses import dataclass

from markdown_it import MarkdownIt
from markdown_it.rules_block import StateBlock
from markdown_it.rules_core import StateCore
from markdown_it.rules_inline import StateInline
from markdown_it.token import Token

# The most steps for one reply. A step is one block token, or one attempt to parse a line or an
# inline mark. A table cell takes four.
MAX_STEPS = 5000
# The tags that a pair of marks stands for. Backticks stand for code.
EMPHASIS = {"*": ["em"], "_": ["em"], "**": ["strong"], "***": ["em", "strong"], "~~": ["s"]}

_LINK = re.compile(r"(https?://|mailto:|/(?!/))[^\s\\\0-\x1f]*", re.IGNORECASE)
_MARKS = re.compile(r"\*+|_+|~+|`+")
# A phrase has more than punctuation, and neither starts nor ends in the middle of something.
_PHRASE = re.compile(r"(?s)(?![\s)\]},;\u3001\u3002\uff0c])(?=.*[^\s!-/:-@\[-`{-~]).*[^\s(\[{/@=-]")
_STARTS_WITH_LETTER = re.compile(r"""[*_~`"'(\[\u2018-\u201e«]*[^\W\d_]""")
# Two masks can look like a pair, as in "card **34 and phone 01**" or "**34, name Jo**".
_BETWEEN_MASKS = re.compile(
    r"""
    (?! \d\d?\.? \s [A-Z]\w+ \s \d{4} $)  # not a date, but
    \d [\d.,:/-]*+ .+ \d $  # from one number to another
    | \d .* [,;]\s  # from a number to another clause
    | [./:] \d  # from the middle of a number
    | [^\s@]* @ \S*+ \s  # from an address to another word
    """,
    re.VERBOSE,
)
# A single mark is also part of a name or a footnote, as in "_id and type_" or "*p, char*".
_BETWEEN_NAMES = {"*": re.compile(r"[,;.]\s|\d$"), "_": re.compile(r"\s")}
_BEFORE_WORD = re.compile(r"""[\s(\[{"':>-]|[^\w\0-\x7f]""")
_WORD_GOES_ON = re.compile(r"[\w@(]|[-./]\d|\.\w")


class NotRendered(Exception):
    """A reply cannot be rendered as Markdown. The message gives the reason."""


@dataclass
class ParseBudget:
    """The parser steps that are left for a page's replies."""

    steps: int


def parse(text: str, budget: ParseBudget) -> list[Token]:
    own = ParseBudget(granted := min(MAX_STEPS, budget.steps))
    state = StateCore(text, _parser, {"budget": own})
    state.tokens = _CountedTokens(own)
    try:
        _parser.core.process(state)
    finally:
        budget.steps -= granted - own.steps
    return state.tokens


class _CountedTokens(list[Token]):
    """A list of tokens that charges a step for each.

    The parser pads a table's short rows, so 1,000 characters can give 65,536 cells.
    """

    def __init__(self, budget: ParseBudget) -> None:
        self._budget = budget

    def append(self, token: Token) -> None:
        _take_step(self._budget)
        super().append(token)


def _take_step(budget: ParseBudget) -> None:
    if budget.steps <= 0:
        raise NotRendered("there is too much to format")
    budget.steps -= 1


def _count(state: StateInline | StateBlock, *_: object) -> bool:
    """Charge a step for an attempt to parse a mark or a line. This rule never matches."""
    _take_step(state.env["budget"])
    return False


def _pair(state: StateInline, silent: bool) -> bool:
    """Read a run of marks as emphasis or code if the next equal run closes it, or else as text."""
    source, end = state.src, state.posMax
    opening = _MARKS.match(source, state.pos, end)
    if not opening:
        return False
    marks, state.pos = opening[0], opening.end()
    closing = next(
        (run for run in _MARKS.finditer(source, state.pos, end) if run[0] == marks), None
    )
    if closing:
        before = source[opening.start() - 1] if opening.start() else " "
        inner, after = source[state.pos : closing.start()], source[closing.end() : end][:2]
        if _encloses_words(marks, before, inner, after):
            state.pos = closing.end()
            if not silent:
                token = state.push("emphasis" if marks in EMPHASIS else "code_inline", "", 0)
                token.markup, token.content, token.children = marks, inner, []
                if marks in EMPHASIS:
                    state.md.inline.parse(inner, state.md, state.env, token.children)
            return True
    if not silent:
        state.pending += marks
    return True


def _encloses_words(marks: str, before: str, inner: str, after: str) -> bool:
    """Return whether marks surround whole words, unlike those in 2*3*4 or jo**@example.com."""
    is_code = marks.startswith("`")
    if "\n" in inner or not (_is_code(marks, inner) if is_code else _is_phrase(marks, inner)):
        return False
    if before == "\\" or (before == "-" and inner[0].isdigit()):
        return False
    starts = not before.isalnum() if is_code else bool(_BEFORE_WORD.match(before))
    ends = not _WORD_GOES_ON.match(after)
    if not (is_code or marks in ("**", "~~")):
        return starts and ends and bool(_STARTS_WITH_LETTER.match(inner))
    # A label or a plural may go on without a space. So may Chinese, Japanese and Korean.
    ends = ends or inner.endswith(":") or bool(re.match(r"s\b", after))
    ends = ends or (_is_wide(inner[-1] + after[0]) and not after[0].isdigit())
    return ends and (starts or _is_wide(before + inner[0]))


def _is_code(marks: str, inner: str) -> bool:
    """Only code that holds a backtick needs spaces inside its marks."""
    return len(marks) > 1 or inner == inner.strip()


def _is_phrase(marks: str, inner: str) -> bool:
    if marks not in EMPHASIS or not _PHRASE.fullmatch(inner):
        return False
    if marks in _BETWEEN_NAMES:
        return not _BETWEEN_NAMES[marks].search(inner)
    return marks == "~~" or not _BETWEEN_MASKS.match(inner)


def _is_wide(characters: str) -> bool:
    return any(unicodedata.east_asian_width(each) in "WF" for each in characters)


class _Parser(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        return _LINK.fullmatch(url) is not None

    def normalizeLink(self, url: str) -> str:
        return url

    def normalizeLinkText(self, link: str) -> str:
        return link


# Only these rules are on. The others would drop characters, such as backslashes or ">".
_parser = _Parser("zero").enable(["table", "code", "fence", "hr", "list", "heading"])
_parser.enable(["link", "image", "autolink"])
_parser.block.ruler.before("table", "count", _count, {"alt": ["paragraph", "list"]})
_parser.inline.ruler.before("text", "count", _count)
_parser.inline.ruler.before("link", "pair", _pair)
