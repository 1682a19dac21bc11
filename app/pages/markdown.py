"""Renders a reply's Markdown, unless that would lose text or take too much work.

Only marks that come in pairs are hidden: those around emphasis, code and a link's text, and a
table's frame. Every other character is shown as typed, a list's and a heading's mark included.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise

from markdown_it.token import Token
from markupsafe import Markup

from app.pages.markdown_parser import EMPHASIS, NotRendered, ParseBudget, parse
from app.pages.text import highlight, highlight_parts, with_directions

# In a table's cell, this is the only way to break a line.
_BREAK = re.compile(r"(<br ?/?>)", re.IGNORECASE)
_CELL_BORDER = re.compile(r"(?<!\\)\||\\(?=\|)")


class _Replaced(str):
    """A part of the source for which the tags beside it stand."""


def render_markdown(text: str, words: Sequence[str], budget: ParseBudget) -> Markup:
    """Return the reply as HTML, with the search words marked. Raises NotRendered."""
    return highlight_parts(_checked_parts(text, words, budget), words)


def without_marks(text: str, budget: ParseBudget) -> str:
    """Return the text without the marks that rendering hides. Raises NotRendered."""
    parts = _checked_parts(text, (), budget)
    return "".join(part for part in parts if not isinstance(part, Markup))


def _checked_parts(text: str, words: Sequence[str], budget: ParseBudget) -> list[str]:
    """Return tags and text, once sure that they account for each character but white space."""
    tokens, lines = parse(text, budget), re.split(r"\r\n?|\n", text)
    parts = list(_blocks(tokens, lines, words))
    accounted = "".join(part for part in parts if not isinstance(part, Markup))
    expected = "".join(_without_tables_frames(tokens, lines))
    if "".join(accounted.split()) != "".join(expected.split()):
        raise NotRendered("formatting it would hide some of its text")
    return [part for part in parts if not isinstance(part, _Replaced)]


def _without_tables_frames(tokens: list[Token], lines: list[str]) -> list[str]:
    lines = lines.copy()
    for token in tokens:
        if token.type == "table_open" and token.map:
            start, end = token.map
            has_outer_border = lines[start + 1].lstrip().startswith("|")
            lines[start + 1] = ""
            for n in range(start, end):
                # The parser also takes a sentence right below a table for a row.
                if n == start or not has_outer_border or lines[n].lstrip().startswith("|"):
                    lines[n] = _CELL_BORDER.sub("", lines[n])
    return lines


def _blocks(tokens: list[Token], lines: list[str], words: Sequence[str]) -> Iterator[str]:
    """Yield tags as Markup, and the text between them."""
    for before, token in pairwise([Token("start", "", 0), *tokens]):
        start, end = token.map or (0, 0)
        match token.type:
            case "inline":
                parts = list(_inline(token.children or [], words, before.tag in ("th", "td")))
                if before.type == "heading_open":
                    parts.insert(0, before.markup + " ")
                yield from (*with_directions(parts), "\n")
            case "hr":
                yield from (Markup('<p class="muted">'), lines[start].strip(), Markup("</p>"), "\n")
            case "fence":
                yield from _fence(token, lines[start:end])
            case "code_block":
                yield from _code(token)
            case _ if not token.hidden:
                yield from _tag(token)


def _inline(tokens: list[Token], words: Sequence[str], is_cell: bool) -> Iterator[str]:
    link, text_before, keeps_brackets = None, "", False
    for token, following in pairwise([*tokens, Token("end", "", 0)]):
        match token.type:
            case "text":
                pieces = _BREAK.split(token.content) if is_cell else [token.content]
                for n, piece in enumerate(pieces):
                    yield from (_Replaced(piece), Markup("<br>"), "\n") if n % 2 else [piece]
            case "code_inline":
                marks = _Replaced(token.markup)
                yield from (marks, Markup('<code dir="ltr">'), token.content)
                yield from (Markup("</code>"), marks)
            case "emphasis":
                marks, tags = _Replaced(token.markup), EMPHASIS[token.markup]
                yield from (marks, *(Markup(f"<{tag}>") for tag in tags))
                yield from _inline(token.children or [], words, is_cell)
                yield from (*(Markup(f"</{tag}>") for tag in reversed(tags)), marks)
            case "link_open":
                link, keeps_brackets = token, _needs_brackets(text_before, following.content)
                yield from _open_link(token, keeps_brackets)
            case "link_close" if link:
                yield from _close_link(link, keeps_brackets, words)
            case "image":
                # Right after a word, the mark may end a sentence.
                yield "!" if text_before[-1:].strip() else _Replaced("!")
                is_bare = _needs_brackets("", token.content)
                yield from (*_open_link(token, is_bare), token.content)
                yield from _close_link(token, is_bare, words)
        text_before = token.content


def _fence(token: Token, lines: list[str]) -> Iterator[str]:
    """Yield a fenced block of code. Its marks are hidden only if they enclose some."""
    is_closed = len(lines) > 1 + len(re.findall(r".*\n|.+", token.content))
    is_ornament = (token.markup + token.info).count("~") > 3
    is_pair = is_closed and token.content.strip() and not is_ornament
    yield _Replaced(token.markup if is_pair else "")
    if label := token.info if is_pair else token.markup + token.info:
        yield from (Markup('<p class="muted language">'), label + "\n", Markup("</p>"))
    yield from (*_code(token), _Replaced(lines[-1] if is_pair else ""))


def _code(token: Token) -> tuple[str, ...]:
    return Markup('<pre tabindex="0" dir="ltr"><code>'), token.content, Markup("</code></pre>")


def _tag(token: Token) -> Iterator[str]:
    # Render a reply's headings as paragraphs, to keep them out of the page's outline.
    is_heading = token.type.startswith("heading")
    name = "p" if is_heading else token.tag
    if token.nesting < 0:
        yield Markup("</table></div>" if name == "table" else f"</{name}>")
        return
    # Align table cells by class, since the Content-Security-Policy blocks inline styles.
    style = str(token.attrs.get("style", "")).removeprefix("text-align:")
    kind = "heading" if is_heading else style
    wrapper = '<div class="table" tabindex="0" dir="auto">' if name == "table" else ""
    attributes = f' class="{kind}"' if kind else ""
    # A browser ignores inner elements that have `dir`, so only a reply's outermost blocks get it.
    if not token.level and not wrapper:
        attributes += ' dir="auto"'
    yield Markup(f"{wrapper}<{name}{attributes}>")
    if name == "li":
        marker = f"{token.info}{token.markup} "
        yield from (Markup('<span class="marker">'), marker, Markup("</span>"))


def _target(token: Token) -> str:
    return str(token.attrs.get("href") or token.attrs.get("src") or "")


def _needs_brackets(before: str, text: str) -> bool:
    """Return whether a link's text would vanish or join its neighbour, as in "costs 5[1](/a)"."""
    return not text or text.isdigit() or bool(re.fullmatch("[0-9A-Za-z]", before[-1:]))


def _open_link(token: Token, keeps_brackets: bool) -> Iterator[str]:
    kind = Markup(' class="image"' if token.type == "image" else "")
    mark = "<" if token.markup == "autolink" else "["
    yield Markup('<a%s href="%s" rel="nofollow noreferrer">') % (kind, _target(token))
    yield mark if keeps_brackets else _Replaced(mark)


def _close_link(token: Token, keeps_brackets: bool, words: Sequence[str]) -> Iterator[str]:
    """Close a link and append its address, which its text may hide and a printout would lose."""
    mark = ">" if token.markup == "autolink" else "]"
    yield from (mark if keeps_brackets else _Replaced(mark), Markup("</a>"))
    if token.markup == "autolink":
        return
    title = token.attrs.get("title")
    address = f'({_target(token)} "{title}")' if title else f"({_target(token)})"
    yield Markup(' <span class="address" dir="ltr">%s</span>') % highlight(address, words)
    yield _Replaced(address)
