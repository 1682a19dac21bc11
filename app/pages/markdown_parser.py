"""Parses a reply's Markdown within a budget of steps. Ambiguous syntax stays plain text."""

import re
import unicodedata
from dataclasses import dataclass

from markdown_it import MarkdownIt
from markdown_it.ruler import RuleOptionsType
from markdown_it.rules_block import StateBlock, blockquote, table
from markdown_it.rules_core import StateCore
from markdown_it.rules_inline import StateInline, emphasis
from markdown_it.token import Token

# The most steps for one reply. A step is one block token, or one attempt to parse a line or an
# inline mark. A table cell takes four.
MAX_STEPS = 5000

HIDES_TEXT = "formatting it would hide some of its text"
_LINK = re.compile(r"(https?://|mailto:|/(?!/))[^\s\\\0-\x1f]*", re.IGNORECASE)
BREAK = re.compile(r"<br ?/?>", re.IGNORECASE)
_MATH = {r"\(": r"\)", r"\[": r"\]", "$$": "$$"}
# Not prices: "$5 or $6".
_DOLLAR_MATH = re.compile(r"\$(?![\s)])[^$`\n]{1,200}(?<!\s)\$(?!\d)")
_INDENT = re.compile(r"\n[ \t]+")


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
    """Charge a step for an attempt to parse a mark or a line. This rule never matches.

    Each level of a nested quotation parses its lines again, and so is charged again.
    """
    _take_step(state.env["budget"])
    return False


def _indent(state: StateInline, silent: bool) -> bool:
    """Keep the indentation of JSON or code that has no fence."""
    match = _INDENT.match(state.src, state.pos, state.posMax)
    if match and not silent:
        state.push("softbreak", "", 0)
        state.push("math", "", 0).content = match[0][1:]
    state.pos = match.end() if match else state.pos
    return match is not None


def _literal(state: StateInline, silent: bool) -> bool:
    """Read `<br>`, and keep LaTeX and every backslash as typed."""
    source, start, last = state.src, state.pos, state.posMax
    closer = _MATH.get(source[start : start + 2])
    if match := BREAK.match(source, start, last):
        kind, end = "hardbreak", match.end()
    elif closer and (end := source.find(closer, start + 2, last) + 2) > 1:
        kind = "math"
    elif match := _DOLLAR_MATH.match(source, start, last):
        kind, end = "math", match.end()
    elif source[start] == "\\":
        kind, end = "text", start + 1 + (source[start + 1 : last][:1] not in ("", "\n"))
    else:
        return False
    if not silent:
        state.push(kind, "", 0).content = source[start:end]
    state.pos = end
    return True


def _math_block(state: StateBlock, line: int, end_line: int, silent: bool) -> bool:
    """Keep a formula of several lines verbatim, since its lines may look like list items."""
    text, start = _line(state, line), state.bMarks[line] + state.tShift[line]
    closer = "\\end{" if text.startswith("\\begin{") else _MATH.get(text[:2])
    end = state.src.find(closer, start + 2, state.eMarks[end_line - 1]) if closer else -1
    if end <= state.eMarks[line]:
        return False
    if not silent:
        state.line = line + 1 + state.src.count("\n", start, end)
        formula = state.getLines(line, state.line, state.blkIndent, False)
        state.push("code_block", "code", 0).content = formula
    return True


def _quotation(state: StateBlock, line: int, end_line: int, silent: bool) -> bool:
    """Require a space after the mark, so that ">50%" stays as it is."""
    is_marked = re.match(r">+(\s|$)", _line(state, line)) is not None
    return is_marked and blockquote(state, line, end_line, silent)


def _table(state: StateBlock, line: int, end_line: int, silent: bool) -> bool:
    """Refuse a row with too many cells, which the parser would drop."""
    is_table = table(state, line, end_line, silent)
    if is_table and not silent:
        columns = len(re.findall("-+", _line(state, line + 1)))
        for row in range(line + 2, state.line):
            cells = re.split(r"(?<!\\)\|", _line(state, row).removeprefix("|"))
            if "".join(cells[columns:]).strip():
                raise NotRendered(HIDES_TEXT)
    return is_table


def _line(state: StateBlock, line: int) -> str:
    return state.src[state.bMarks[line] + state.tShift[line] : state.eMarks[line]]


def _emphasis(state: StateInline, silent: bool) -> bool:
    """Parse emphasis by our own rules, since CommonMark's suit neither formulas nor Chinese."""
    start = state.pos
    if not emphasis.tokenize(state, silent):
        return False
    marks = state.src[start : state.pos]
    before, after = state.src[start - 1 : start] or " ", state.src[state.pos :][:1] or " "
    opens, closes = _emphasis_roles(before, marks, after)
    for delimiter in state.delimiters[-len(marks) :]:
        delimiter.open, delimiter.close = opens, closes
    return True


def _emphasis_roles(before: str, marks: str, after: str) -> tuple[bool, bool]:
    """Return whether marks may open and close emphasis. In doubt, as in 2*3*4, they are text."""
    if marks.startswith("__"):
        return False, False
    is_bold = len(marks) > 1
    # Chinese, Japanese and Korean put no space beside a bold word.
    if is_bold and {"W", "F"} & set(map(unicodedata.east_asian_width, before + after)):
        return not after.isspace(), not before.isspace()
    follows_punctuation = before in "([{\"'*_~-:>" or not (before.isascii() or before.isalnum())
    opens = not after.isspace() and (
        before.isspace() or (follows_punctuation and after not in ")]}.,;/")
    )
    goes_on = after.isdigit() and before.isalnum() if is_bold else after.isalnum() or after == "("
    return opens, not (goes_on or before.isspace() or before in "([{/")


class _Parser(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        return _LINK.fullmatch(url) is not None

    def normalizeLink(self, url: str) -> str:
        return url

    def normalizeLinkText(self, link: str) -> str:
        return link


# Definitions of links, entities and underlined headings stay text, since they would vanish.
_parser = _Parser("commonmark", {"html": False})
_parser.enable(["table", "strikethrough"]).disable(["reference", "entity", "lheading"])
# The blocks that a rule may interrupt. The list is markdown-it's own.
_ENDS_ANY: RuleOptionsType = {"alt": ["paragraph", "blockquote", "list"]}
_parser.block.ruler.before("table", "count", _count, _ENDS_ANY)
_parser.block.ruler.at("table", _table, {"alt": ["paragraph"]})
_parser.block.ruler.at("blockquote", _quotation, _ENDS_ANY)
_parser.block.ruler.before("fence", "math", _math_block, {"alt": ["paragraph"]})
_parser.inline.ruler.before("text", "count", _count)
_parser.inline.ruler.before("newline", "indent", _indent)
_parser.inline.ruler.at("escape", _literal)
_parser.inline.ruler.at("emphasis", _emphasis)
