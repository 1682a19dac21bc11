"""Renders a reply's Markdown, unless that would lose text or take too much work."""

import html
import re
from collections.abc import Iterable, Iterator, Sequence

from markdown_it.token import Token
from markupsafe import Markup

from app.pages.markdown_parser import BREAK, HIDES_TEXT, NotRendered, ParseBudget, parse
from app.pages.text import highlight, highlight_parts

_SYNTAX = re.compile(r"""[\s*_~`#>|:\[\]()!<"'\\\u200f-]+""")
_RIGHT_TO_LEFT = re.compile("[\u0590-\u08ff]")


def render_markdown(text: str, words: Sequence[str], budget: ParseBudget) -> Markup:
    """Return the reply as HTML, with the search words marked. Raises NotRendered."""
    rendered = highlight_parts(list(_parts(parse(text, budget), words)), words)
    shown = html.unescape(re.sub("<[^>]*>", "", rendered))
    if _without_syntax(shown) != _without_syntax(text) or (text.strip() and not shown.strip()):
        raise NotRendered(HIDES_TEXT)
    return rendered


def without_marks(text: str, budget: ParseBudget) -> str:
    """Return the text without its Markdown syntax. Raises NotRendered."""
    parts = _parts(parse(text, budget), ())
    return "".join(part for part in parts if not isinstance(part, Markup))


def _without_syntax(text: str) -> str:
    return _SYNTAX.sub("", BREAK.sub("", text))


def _parts(tokens: Iterable[Token], words: Sequence[str]) -> Iterator[str]:
    """Yield tags as Markup, and the text between them."""
    link = None
    for token in tokens:
        match token.type:
            case "inline":
                if _reads_right_to_left(token.content.partition("\n")[0]):
                    yield Markup("&rlm;")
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


def _reads_right_to_left(line: str) -> bool:
    """Return whether most of the words are in a right-to-left script.

    A browser judges by the first word, which may be a name in Latin letters.
    """
    words = re.findall(r"[^\W\d_]+", line)
    return 2 * len(list(filter(_RIGHT_TO_LEFT.match, words))) > len(words)


def _tag(token: Token) -> Iterator[str]:
    # Render a reply's headings as paragraphs, to keep them out of the page's outline.
    is_heading = token.type.startswith("heading")
    name = "p" if is_heading else token.tag
    if token.nesting < 0:
        yield Markup("</table></div>" if name == "table" else f"</{name}>")
        return
    # Keep list numbers as they were written. Keep "+" too, which may mark an argument in favour.
    marker = token.info + token.markup if name == "li" and token.markup not in "*-" else ""
    # Align table cells by class, since the Content-Security-Policy blocks inline styles.
    style = str(token.attrs.get("style", "")).removeprefix("text-align:")
    kind = "heading" if is_heading else "marked" if marker else style
    wrapper = '<div class="table" tabindex="0" dir="auto">' if name == "table" else ""
    attributes = f' class="{kind}"' if kind else ""
    # A browser ignores inner elements that have `dir`, so only a reply's outermost blocks get it.
    if token.block and not token.level and not wrapper:
        attributes += ' dir="auto"'
    yield Markup(f"{wrapper}<{name}{attributes}>")
    if marker:
        yield from (Markup('<span class="marker">'), marker + " ", Markup("</span>"))


def _target(token: Token) -> str:
    return str(token.attrs.get("href") or token.attrs.get("src") or "")


def _open_link(token: Token) -> Markup:
    kind = Markup(' class="image"' if token.type == "image" else "")
    return Markup('<a%s href="%s" rel="nofollow noreferrer">') % (kind, _target(token))


def _close_link(token: Token, words: Sequence[str]) -> Markup:
    """Close a link and append its address, which its text may hide and a printout would lose."""
    if token.markup == "autolink":
        return Markup("</a>")
    target = f"{_target(token)} {token.attrs.get('title', '')}".strip()
    return Markup('</a> <span class="address" dir="ltr">(%s)</span>') % highlight(target, words)
