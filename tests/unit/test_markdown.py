"""Rendering hides only marks that come in pairs around whole words."""

import html
import re

from hypothesis import given
from hypothesis import strategies as st

from app.pages.markdown import render_markdown, without_marks
from app.pages.markdown_parser import NotRendered, ParseBudget

STARTS = ["", "- ", "+ ", "* ", "# ", "### ", "> ", "7. ", "2) ", "  - ", "- - ", "    "]
# Text in which no mark is meant as one.
PLAIN = ["word", "é", "字", "42", "****1234", "jo****@example.com", "***-***-1234", "**/**/1990"]
PLAIN += (
    "2*3",
    "a**b",
    "*",
    "**",
    "#",
    "-",
    "snake_case",
    "it`s",
    "\\n",
    "<br>",
    "&amp;",
    "~5",
    "a|b",
)
# Each with what a reader sees of it.
FORMATTED = {"**bold**": "bold", "*it*": "it", "`a_b`": "a_b", "~~old~~": "old", "(_x_)": "(x)"}

lines = st.tuples(
    st.sampled_from(STARTS),
    st.lists(st.sampled_from([*PLAIN, *FORMATTED]), min_size=1, max_size=6),
    st.sampled_from(["\n", "\n\n", "\r\n"]),
)


def shown(text):
    """What a transcript and an excerpt show, without white space."""
    try:
        page = html.unescape(re.sub("<[^>]*>", "", render_markdown(text, (), ParseBudget(10**6))))
        excerpt = without_marks(text, ParseBudget(10**6))
    except NotRendered:
        page = excerpt = text
    return "".join(page.split()), "".join(excerpt.split())


@given(st.lists(lines, min_size=1, max_size=6))
def test_a_reader_sees_every_character_but_a_pairs_marks(reply):
    text = "".join(start + " ".join(words) + end for start, words, end in reply)
    pattern = ""
    for start, words, _ in reply:
        pattern += re.escape("".join(start.split()))
        for word in words:
            pattern += f"(?:{re.escape(word)}|{re.escape(FORMATTED.get(word, word))})"
    for each in shown(text):
        assert re.fullmatch(pattern, each)


@given(
    st.from_regex(r"[*]{1,4}[0-9]{1,4}", fullmatch=True),
    st.lists(st.sampled_from(["and", "phone", "or", "(Visa)", "字", "/", "a,"]), max_size=4),
    st.from_regex(r"[0-9]{1,3}[*]{1,4}[.,]?", fullmatch=True),
)
def test_two_masked_numbers_are_no_pair(first, between, second):
    text = " ".join(["Card", first, *between, second])
    assert set(shown(text)) == {"".join(text.split())}


@given(st.lists(st.sampled_from([*PLAIN, *FORMATTED]), min_size=1, max_size=8))
def test_a_pair_is_formatted_whatever_stands_beside_it(words):
    text = " ".join(["So", *words])
    assert shown(text)[0] == "So" + "".join(FORMATTED.get(word, word) for word in words)
