"""Folds text for search and highlighting, so that what reads the same compares the same.

A text is folded twice, as written and as it reads without JSON's escapes and Markdown's marks.
A word that is in either counts, so `a_b` and `*` can still be searched for.
"""

import re
import unicodedata
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from functools import cache, lru_cache
from itertools import islice
from typing import NamedTuple

# Markdown's emphasis, code, links and escapes start with one of these.
MARKS = "*_~`[]\\"
# The characters that combine with the previous one into a Hangul syllable or a voiced kana.
JOINERS = "".join(map(chr, (*range(0x1160, 0x1200), 0x3099, 0x309A, 0xFF9E, 0xFF9F)))

# Accents, Hebrew's and Arabic's vowel signs, and invisible characters. The vowel signs of Indic
# scripts and of Thai are letters, and stay. So does the stroke of ≠.
_IGNORED = re.compile(
    "[\u00ad\u0300-\u0337\u0339-\u036f\u0483-\u0489\u0591-\u05bd\u05bf\u05c1\u05c2\u05c4\u05c5\u05c7"
    "\u0610-\u061a\u061c\u0640\u064b-\u065f\u0670\u1ab0-\u1aff\u1dc0-\u1dff\u200b-\u200f"
    "\u202a-\u202e\u2060-\u2069\u20d0-\u20ff\ufe00-\ufe0f\ufe20-\ufe2f\ufeff]"
)
# Look-alike characters that Unicode's decomposition does not fold together.
_ALIKE: dict[int, str | int] = {
    **dict.fromkeys(map(ord, "\u00b4\u02b9\u02bb\u02bc\u2018\u2019\u201b\u2032"), "'"),
    **dict.fromkeys((*range(0x2010, 0x2016), 0x2212), "-"),
    **str.maketrans("\u0131øłđðħŧ\t\n\v\f\r\x85\u2028\u2029", "iolddht" + " " * 8),
    **str.maketrans({"æ": "ae", "œ": "oe", "\u2044": "/"}),
}
# Not folded: Hangul syllables, squared units such as ㎏, whose folds would slow every search of
# Japanese, and two Arabic ligatures that stand for whole phrases.
_KEPT = re.compile("[가-힣\u3200-\u33ff\ufdfa\ufdfb]")
_LAST_CHANGED = 0x30000

Span = tuple[int, int]


class _Replacement(NamedTuple):
    pattern: re.Pattern[str]
    replace: Callable[[re.Match[str]], str]


def _compose(match: re.Match[str]) -> str:
    return unicodedata.normalize("NFKC", match[0])


def _drop_marks(match: re.Match[str]) -> str:
    """Remove Markdown marks, except inside a word or a number: `2*3` is not 23, nor `a_b` ab."""
    start, end = match.span()
    around = match.string[start - 1 : start] + match.string[end : end + 1]
    is_inside = len(around) == 2 and around.isalnum() and (around.isascii() or match[0] == "_")
    return match[0] if is_inside else ""


# JSON inside JSON doubles the backslashes.
_ESCAPES = _Replacement(
    re.compile(
        r"\\\\{0,3}u(?i:(d[89ab][\da-f]{2})\\{1,4}u(d[c-f][\da-f]{2})"
        r"|((?!00[01]|d[89a-f])[\da-f]{4}))",
        re.ASCII,
    ),
    lambda match: bytes.fromhex("".join(match.groups(""))).decode("utf-16-be"),
)
_BREAKS = _Replacement(re.compile(r"<br ?/?>|\n>[> ]*"), lambda _: " ")
_SYLLABLES = _Replacement(re.compile(f".[{JOINERS}]{{1,2}}"), _compose)
_MARKS = _Replacement(
    re.compile(r'(?:[*_~`\[]|\]\([^ ()\[\]]*(?: "[^"]{0,200}")?\)|\\(?=[!-/:-@\[-`{-~]))+'),
    _drop_marks,
)
_SPACES = _Replacement(re.compile("  +"), lambda _: " ")
# The steps before and after each character is folded.
_AS_WRITTEN = (_SYLLABLES,), (_SPACES,)
_AS_READ = (_ESCAPES, _BREAKS, _SYLLABLES), (_MARKS, _SPACES)


@cache
def character_folds() -> dict[int, str]:
    """Return what each character becomes. Those that are missing stay as they are."""
    blocks = ("".join(map(chr, range(n, n + 256))) for n in range(0, _LAST_CHANGED, 256))
    changed = (b for b in blocks if _decompose(b) != b)
    folds = {ord(c): _decompose(c) for block in changed for c in block if not _KEPT.match(c)}
    folds = {n: _SYLLABLES.pattern.sub(_compose, text) for n, text in folds.items()}
    # `str.translate` is slow on a missing key, so the commonest letters are listed even if
    # unchanged.
    return {n: text for n, text in folds.items() if n < 0x700 or text != chr(n)}


def unescape(text: str) -> str:
    r"""Read JSON's `\uXXXX` escapes."""
    return _ESCAPES.pattern.sub(_ESCAPES.replace, text)


def fold_word(word: str) -> str:
    """Fold a word or a phrase that someone searches for."""
    return _fold(unescape(word), *_AS_WRITTEN).strip()


def found_words(text: str, words: Sequence[str]) -> set[str]:
    """Return those of the folded words that the text holds."""
    literal = _fold(text, *_AS_WRITTEN)
    present = {word for word in words if word in literal}
    if len(present) < len(words):
        read = _fold(text, *_AS_READ)
        present.update(word for word in words if any(each in read for each in _readings(word)))
    return present


def find_spans(text: str, words: Sequence[str], limit: int) -> list[Span]:
    """Return the first places of the folded words in the text, in order and without overlaps."""
    spans: list[Span] = []
    readings = {each for word in words for each in _readings(word)}
    for steps, terms in ((_AS_WRITTEN, words), (_AS_READ, readings)) if words else ():
        folded = _fold(text, *steps)
        if places := [span for word in terms for span in islice(_occurrences(folded, word), limit)]:
            origins = _origins(text, *steps)
            spans += (_original_span(origins, *place) for place in places)
    merged: list[Span] = []
    for start, end in sorted(spans):
        if merged and start <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(end, merged[-1][1])
        else:
            merged.append((start, end))
    return merged[:limit]


@lru_cache(64)
def _readings(word: str) -> tuple[str, ...]:
    """Return a word and, if it is a phrase, also how it reads without Markdown's marks."""
    if " " in word and "](" not in word and any(map(str.isalnum, word)):
        return tuple({word, _fold(word, (), _AS_READ[1]).strip()})
    return (word,)


def _decompose(text: str) -> str:
    plain = _IGNORED.sub("", unicodedata.normalize("NFKD", text.translate(_ALIKE)))
    plain = re.sub(r"\d", lambda digit: str(int(digit[0])), plain)
    return plain.casefold().translate(_ALIKE)


def _fold(text: str, before: Sequence[_Replacement], after: Sequence[_Replacement]) -> str:
    for pattern, replace in before:
        text = pattern.sub(replace, text)
    text = text.translate(character_folds())
    for pattern, replace in after:
        text = pattern.sub(replace, text)
    return text


def _origins(text: str, before: Sequence[_Replacement], after: Sequence[_Replacement]) -> list[int]:
    """Return the position in the text of each character that `_fold` gives, and the text's end."""
    end, folds = len(text), character_folds()
    text, origins = _follow(text, list(range(end)), before)
    origins = [n for n, char in zip(origins, text, strict=True) for _ in folds.get(ord(char), char)]
    return [*_follow(text.translate(folds), origins, after)[1], end]


def _follow(text: str, origins: list[int], steps: Sequence[_Replacement]) -> tuple[str, list[int]]:
    for pattern, replace in steps:
        moved, done = [], 0
        for match in pattern.finditer(text):
            moved += origins[done : match.start()]
            moved += origins[match.start() : match.start() + 1] * len(replace(match))
            done = match.end()
        text, origins = pattern.sub(replace, text), moved + origins[done:]
    return text, origins


def _occurrences(text: str, word: str) -> Iterator[Span]:
    start = text.find(word)
    while start >= 0:
        yield start, start + len(word)
        start = text.find(word, start + len(word))


def _original_span(origins: list[int], start: int, end: int) -> Span:
    """Widen a span to whole characters, with the accents that follow them."""
    return origins[start], origins[bisect_right(origins, origins[end - 1])]
