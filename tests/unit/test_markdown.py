"""Rendering hides only marks that come in pairs around whole words."""

import html
import re

import pytest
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


@pytest.mark.parametrize(
    "typed",
    [
        "2*3*4 and (a)*(b)*(c)",
        r"\\server\share C:\*.txt C:\_x",
        "__init__.py, f(**a) and g(**b)",
        r"\(5\,000\) \[a^*_1 * b^*\] $x^*+y^*$ $5 or $6",
        "\\[\na\n=\n- b\n\\]",
        "[Policy]: https://example.com/refunds",
        "| Event | P |\n|---|---|\n| P(A|B) | 0.25 |",
        "| a |\n|---|\n| b | ✓ |",
        "&copy; &#65; <b>x</b>",
        "[a](//example.com) [b](javascript:x) ![c](data:image/png;base64,AA)",
        "Title\n=====",
        "2*π*r, 价格*数量*折扣, 2**3**4",
        "COUNT(*) HAVING COUNT(*) in src/**/*.py or lib/**/*.js, /*a*/ .*b.*",
        r"$ \hat{y}_i = \sum_{j} x $",
        "$$\\begin{aligned}\na &= b\n- c &= d\n\\end{aligned}$$",
        ">50% agree",
        "#",
        "| Meaning | Operator |\n|--|--|\n| or | `||` |",
        "> " * 30 + "deep",
        "> 5 items are left",
        "Paid with card ****1234. The receipt went to jo****@example.com.",
        "Card ***1234, and mail to jo***@example.com or **hn Sm**h, born **/**/1990",
        "We have ***-***-1234 on file, and **-**-99.",
        "Card **34 and phone 01**",
        "Card **34, name Jo**. Mail **hn@example.com or jo**",
        "Born **/05/19**, at **.168.1.**, as AB-**12-34**, on (**5) 123-45**",
        "Name: **hn\nCity: Ber**",
        "尾号**34\uff0c电话01**",
        "Use _id and type_, or int *p, char* q",
        "*Terms apply to the price of 5*",
        "Press ` and then ` again, or type \\`a\\`",
        r"Write \u00fc for it",
        "+ 50 EUR refund\n- 20 EUR fee",
        "* * * * *",
        "# of orders: 5",
        "## C ##",
        "Dial *100# or #31*, it`s Bob`s, ``quoted'' and ``again''",
        "About ~~5 to ~~10, _private_name_here, (a+b)**c + (d)**(e)",
        "张**、李**",
        "Use <br> for a line break.",
        "~~~~~~\nA decorated line",
        "~~~~~~\nMenu\n~~~~~~",
        "~~~ Welcome ~~~\nto the shop\n~~~",
        "| a | b |\n|---|---|\n| 1 | 2 |\nSo P(A|B) is low.",
        "```\n```",
    ],
)
def test_what_markdown_would_drop_is_kept(typed):
    assert set(shown(typed)) == {"".join(typed.split())}


@pytest.mark.parametrize(
    ("stored", "expected"),
    [
        ("**注意\uff1a**退款", "<strong>注意\uff1a</strong>退款"),
        ("**1,249.00** on **2026-03-04**, **1. Step**", "<strong>1,2.*<strong>20.*<strong>1"),
        ("**4 March 2026**, **March 4, 2026**", "<strong>4 March.*<strong>March"),
        ("**Note:**text", "<strong>Note:</strong>text"),
        ("**Total ($):** 5 **Tax ($):** 3", r"<strong>Total \(\$\):</strong> 5 <strong>Tax"),
        ("**API**s (*a*) ***b***", r"<strong>API</strong>s \(<em>a</em>\) <em><strong>b<"),
        ("1. **Python** هي لغة", "&rlm;<strong>Python"),
        ("_a_ *b* ~~c~~", "<em>a</em> <em>b</em> <s>c</s>"),
        ("| a |\n|--:|\n| b<br/>c |", '<td class="right">b<br>\nc'),
        ("[Policy](/policy)", '<a href="/policy" rel="nofollow noreferrer">Policy</a>.*/policy'),
        ("![A chart](https://example.com/a.png)", 'class="image" href="https://.*>A chart</a>'),
        ("3. a\n3. b\n\n+ c", r">3\. <.*>3\. <.*>\+ <"),
        ("```js\nlet a\n```", '>js\n</p><pre tabindex="0" dir="ltr"><code>let a'),
        (
            "- a\n  - **3 days**",
            '<ul dir="auto"><li><span class="marker">- <.*<ul>.*<strong>3 days',
        ),
        ("## Use `a*b`s", 'class="heading" dir="auto">## Use <code dir="ltr">a\\*b</code>s'),
        ("**a *b* [c](/d)**", "<strong>a <em>b</em> <a .*</strong>"),
        ("It costs 5[1](/a)[2](/b)", r"5<a [^>]*>\[1\]</a>.*>\[2\]</a>"),
        ("See items[i](/a) or [](/b)", r"items<a [^>]*>\[i\]</a>.*>\[\]</a>"),
        ("Thanks![Track it](/t)", "Thanks!<a "),
        ("iPhone متوفر", "&rlm;iPhone"),
        ("https://example.com/a/b هو الرابط", "&rlm;https"),
        ("שלום means hello", "&lrm;שלום"),
        ("Hello\nPython هي لغة", "Hello\n&rlm;Python"),
    ],
)
def test_what_is_formatted(stored, expected):
    assert re.search(expected, render_markdown(stored, (), ParseBudget(10**6)), re.S)
