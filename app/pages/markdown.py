"""Renders a reply's Markdown, unless that would lose text or take too much work."""

import html
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from markdown_it import MarkdownIt
from markdown_it.rules_block import StateBlock
from markdown_it.rules_core import StateCore
from markdown_it.rules_inline import StateInline, emphasis
from markdown_it.token import Token
from markupsafe import Markup

from app.pages.text import highlight, highlight_parts

# A step is a token of a block, or a try to read a mark within one. A table's cell takes four.
MAX_STEPS = 5000

_LINK = re.compile(r"(https?://|mailto:|/(?!/))[^\s\\\0-\x1f]*", re.IGNORECASE)
_BREAK = re.compile(r"<br ?/?>", re.IGNORECASE)
_MATH = {r"\(": r"\)", r"\[": r"\]", "$$": "$$"}
# Not prices: "$5 or $6".
_DOLLAR_MATH = re.compile(r"\$(?!\s)[^$`\n]{1,200}(?<!\s)\$(?!\d)")
_SYNTAX = re.compile(r"""[\s*_~`#>|:\[\]()!<"'\\-]+""")


class NotRendered(Exception):
    """Its text says why."""


@dataclass
class Allowance:
    """The steps that are left for a page's replies."""

    steps: int


def render_markdown(text: str, words: Sequence[str], allowance: Allowance) -> Markup:
    """Return the reply as HTML, with the search words marked. Raises NotRendered."""
    rendered = highlight_parts(list(_parts(_parse(text, allowance), words)), words)
    if _without_syntax(html.unescape(re.sub("<[^>]*>", "", rendered))) != _without_syntax(text):
        raise NotRendered("formatting it would hide some of its text")
    return rendered


def without_marks(text: str, allowance: Allowance) -> str:
    """Return the words that a reader sees. Raises NotRendered."""
    parts = _parts(_parse(text, allowance), ())
    return "".join(part for part in parts if not isinstance(part, Markup))


def _parse(text: str, allowance: Allowance) -> list[Token]:
    own = Allowance(granted := min(MAX_STEPS, allowance.steps))
    state = StateCore(text, _parser, {"allowance": own})
    state.tokens = _CountedTokens(own)
    try:
        _parser.core.process(state)
    finally:
        allowance.steps -= granted - own.steps
    return state.tokens


def _without_syntax(text: str) -> str:
    return _SYNTAX.sub("", _BREAK.sub("", text))


def _parts(tokens: Iterable[Token], words: Sequence[str]) -> Iterator[str]:
    """Yield tags as Markup, and the text between them."""
    link = None
    for token in tokens:
        match token.type:
            case "inline":
                yield from (*_parts(token.children or (), words), "\n")
            case "text":
                yield token.content
            case "softbreak" | "hardbreak":
                yield from (Markup("<br>"), "\n")
            case "code_inline":
                yield from (Markup('<code dir="ltr">'), token.content, Markup("</code>"))
            case "math":
                yield from (
                    Markup('<span class="math" dir="ltr">'),
                    token.content,
                    Markup("</span>"),
                )
            case "fence" | "code_block":
                if token.info:
                    yield Markup('<p class="muted language">%s</p>') % highlight(token.info, words)
                yield from (Markup('<pre dir="ltr"><code>'), token.content, Markup("</code></pre>"))
            case "link_open":
                link = token
                yield _open_link(token)
            case "link_close" if link:
                yield _close_link(link, words)
            case "image":
                yield from (_open_link(token), token.content, _close_link(token, words))
            case _ if not token.hidden:
                yield from _tag(token)


def _tag(token: Token) -> Iterator[str]:
    # A reply's headings are not the page's.
    is_heading = token.type.startswith("heading")
    name = "p" if is_heading else token.tag
    if token.nesting < 0:
        yield Markup(f"</{name}>{'</div>' * (name == 'table')}")
        return
    # A list's numbers are shown as they were written, and so is "+", which may mean "for".
    marker = token.info + token.markup if name == "li" and token.markup not in "*-" else ""
    # The page's policy would block an inline style.
    style = str(token.attrs.get("style", "")).removeprefix("text-align:")
    kind = "heading" if is_heading else "marked" if marker else style
    wrapper = '<div class="table" tabindex="0" dir="auto">' * (name == "table")
    # A browser ignores inner elements that have `dir`, so only a reply's outermost blocks get it.
    has_direction = token.block and not token.level and not wrapper
    attributes = f' class="{kind}"' * bool(kind) + ' dir="auto"' * has_direction
    yield Markup(f"{wrapper}<{name}{attributes}>")
    if marker:
        yield from (Markup('<span class="marker">'), marker + " ", Markup("</span>"))


def _target(token: Token) -> str:
    return str(token.attrs.get("href") or token.attrs.get("src") or "")


def _open_link(token: Token) -> Markup:
    kind = Markup(' class="image"') * (token.type == "image")
    return Markup('<a%s href="%s" rel="nofollow noreferrer">') % (kind, _target(token))


def _close_link(token: Token, words: Sequence[str]) -> Markup:
    """Show where the link leads, which its text may hide and paper would lose."""
    if token.markup == "autolink":
        return Markup("</a>")
    target = f"{_target(token)} {token.attrs.get('title', '')}".strip()
    return Markup('</a> <span class="address" dir="ltr">(%s)</span>') % highlight(target, words)


class _CountedTokens(list[Token]):
    """Stops the parser, which fills up a table's short rows: 1,000 characters give 65,536 cells."""

    def __init__(self, allowance: Allowance) -> None:
        self._allowance = allowance

    def append(self, token: Token) -> None:
        _take_step(self._allowance)
        super().append(token)


def _take_step(allowance: Allowance) -> None:
    if allowance.steps <= 0:
        raise NotRendered("there is too much to format")
    allowance.steps -= 1


def _count(state: StateInline, _silent: bool) -> bool:
    _take_step(state.env["allowance"])
    return False


def _literal(state: StateInline, silent: bool) -> bool:
    """Read `<br>`, and keep LaTeX and every backslash as typed."""
    source, start, last = state.src, state.pos, state.posMax
    closer = _MATH.get(source[start : start + 2])
    if found := _BREAK.match(source, start, last):
        kind, end = "hardbreak", found.end()
    elif closer and (end := source.find(closer, start + 2, last) + 2) > 1:
        kind = "math"
    elif found := _DOLLAR_MATH.match(source, start, last):
        kind, end = "math", found.end()
    elif source[start] == "\\":
        kind, end = "text", start + 1 + (source[start + 1 : last][:1] not in ("", "\n"))
    else:
        return False
    if not silent:
        state.push(kind, "", 0).content = source[start:end]
    state.pos = end
    return True


def _math_block(state: StateBlock, line: int, end_line: int, silent: bool) -> bool:
    """Keep a formula as typed, whose lines may start as a list's do."""
    start = state.bMarks[line] + state.tShift[line]
    closer = _MATH.get(state.src[start : state.eMarks[line]].strip())
    end = state.src.find(closer, start + 2, state.eMarks[end_line - 1]) if closer else -1
    if end >= 0 and not silent:
        state.line = line + 1 + state.src.count("\n", start, end)
        formula = state.getLines(line, state.line, state.blkIndent, False)
        state.push("code_block", "code", 0).content = formula
    return end >= 0


def _emphasis(state: StateInline, silent: bool) -> bool:
    """Change which marks count, since CommonMark's rules suit neither formulas nor Chinese."""
    start = state.pos
    if not emphasis.tokenize(state, silent):
        return False
    marks = state.src[start : state.pos]
    before, after = state.src[start - 1 : start] or " ", state.src[state.pos :][:1] or " "
    # As in 2*3*4 and __init__.
    is_text = marks[:2] == "__" or re.fullmatch(r"[\w)\]][\w(]", before + after, re.ASCII)
    for delimiter in state.delimiters[-len(marks) :]:
        if is_text:
            delimiter.open = delimiter.close = False
        elif marks[0] == "*" and (before == ":" or not (before + after).isascii()):
            delimiter.open, delimiter.close = not after.isspace(), not before.isspace()
    return True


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
_parser.block.ruler.before("fence", "math", _math_block, {"alt": ["paragraph"]})
_parser.inline.ruler.before("text", "count", _count)
_parser.inline.ruler.at("escape", _literal)
_parser.inline.ruler.at("emphasis", _emphasis)
