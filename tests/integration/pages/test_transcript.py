"""A transcript shows what was really said."""

import html
import random
import re
from collections import Counter

import pytest

from tests.support.drupal import message, session_uuid

PATH = f"/sessions/{session_uuid(2)}"


def articles(page):
    return re.findall(r'<article.*?</article>|<tr id="m-.*?</tr>', page, re.S)


def text_of(markup):
    return html.unescape(re.sub("<[^>]*>", "", markup))


def words_in(markup):
    return text_of(markup.replace("</p>", " ")).split()


@pytest.fixture
def show(site, get):
    """Stores one message, and returns its HTML."""

    def show(content, query="", **columns):
        site.add_message(2, 1, content=content, **columns)
        return articles(get(PATH + query))[-1]

    return show


@pytest.mark.parametrize("role", ["user", "tool", "system", "log"])
def test_only_replies_are_markdown(show, role):
    typed = '2*3*4 \\\\server\\share **a** <b> &amp;\n{\n    "a": [1]\n}\n'
    shown = show(typed, role=role)
    assert (typed in text_of(shown), "Source" in shown) == (True, False)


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
def test_a_reply_keeps_what_markdown_would_drop(site, get, show, typed):
    site.add_message(2, 0, role="user")
    assert typed.split() == words_in(show(typed).split("</p>", 1)[1])[: len(typed.split())]
    listed = " ".join(text_of(get(f"/turns?session={session_uuid(2)}")).split())
    assert " ".join(typed.split()) in listed


def test_indentation_without_a_fence_is_kept(show):
    typed = '{\n  "a": {\n    "b": 1\n  }\n}'
    assert typed in text_of(show(typed))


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
def test_a_reply_is_formatted(show, get, stored, expected):
    shown = show(stored)
    assert re.search(expected, shown, re.S), shown
    assert get(re.search(r'href="/flowdrop-history([^"]*)">Source', shown)[1]) == stored


@pytest.mark.parametrize(
    ("role", "start", "is_read"),
    [
        ("tool", "", True),
        ("log", "", True),
        ("assistant", "", True),
        ("assistant", "Type ", False),
        ("user", "", False),
    ],
)
def test_jsons_escapes_are_read_in_what_programs_write(show, role, start, is_read):
    shown = show(start + r'{"note": "f\u00fcr"}', role=role)
    assert ("für" in shown, r"f\u00fcr" in shown) == (is_read, not is_read)
    assert role == "user" or ">Source<" in shown


def test_jsons_escapes_are_read_in_tool_results_and_indented_lists(show):
    shown = show('[\n  "f\\u00fcr"\n]', metadata={"toolArtifacts": [r'{"a": "f\u00fcr"}']})
    assert shown.count("für") == 2


def test_control_characters_become_visible(show):
    assert "a␀b␛⇄" in show("a\0b\x1b\u202e")


@pytest.mark.parametrize("opening", ["<think>", ""])
def test_reasoning_is_folded_and_leaves_room_for_the_answer(show, opening):
    shown = show(f"{opening}{'Hmm. ' * 1680}\n</think>\n\nIt is **42**.")
    assert re.search(r"<details>\s*<summary>Reasoning.*</details>.*<strong>42<", shown, re.S)


@pytest.mark.parametrize(
    ("stored", "start"),
    [
        ("<thinking>Hmm.</thinking>It is 42.", "It is 42."),
        ("Hmm.\n</think>\nIt is 42.", "It is 42."),
        ("Models write `</think>` there.", "Models write </think> there."),
    ],
)
def test_a_list_shows_a_reply_after_its_reasoning(site, get, stored, start):
    site.add_message(2, 1, role="user")
    site.add_message(2, 2, content=stored)
    assert f"Assistant: {start}" in text_of(get(f"/turns?session={session_uuid(2)}"))


def test_each_line_counts_as_work(show):
    assert "too much to format" in show("a\n" * 3000)


def test_tool_results_metadata_and_every_tag_are_shown(show):
    metadata = {
        "level": "error",
        "duration": 0,
        "outputs": {"errors": ["Timed out\nafter 30 s", {"id": 2**70}], "rows": []},
        "toolArtifacts": [{"tool": "lookup"}],
        "tags": [{"id": n, "label": f"Tag {n} " + "x" * 120} for n in range(40)],
        "_held": "WITHHELD",
    }
    shown = text_of(show("", metadata=metadata))
    assert "level: error\nduration: 0\noutputs: \n  errors: \n    - Timed out\n      after" in shown
    assert all(each in shown for each in ("tool: lookup", str(2**70), "Tag 39 " + "x" * 120))
    assert ("No text" in shown, "WITHHELD" in shown, "There is more" in shown) == (
        True,
        False,
        False,
    )


@pytest.mark.parametrize(
    "metadata",
    [
        {"outputs": "x" * 9000 + "END"},
        {"toolArtifacts": [*range(3000), "END"]},
        {"tags": [{"id": n, "label": "END" if n == 999 else "a"} for n in range(1000)]},
    ],
)
def test_long_details_are_one_link_away(show, get, metadata):
    shown = show("a", metadata=metadata | {"_held": "WITHHELD"})
    whole = get(re.search(r'href="/flowdrop-history([^"]*format=json)"', shown)[1])
    assert ("END" in shown, "END" in whole, "WITHHELD" in whole) == (False, True, False)


@pytest.mark.parametrize(
    ("stored", "query", "marks"),
    [
        ("takes *up to* 3 days", '"takes up to 3"', ["takes ", "up to", " 3"]),
        ("`needle`\n\n```\nneedle\n```", "needle", ["needle", "needle"]),
        ("Re\u0301sume\u0301 <Straße>", "resume+strass", ["Re\u0301sume\u0301", "Straß"]),
        ("hay " * 9000 + "needle", "needle", ["needle"]),
        ("a" * 7997 + "needle", "needle", ["needle"]),
    ],
    ids=["phrase", "code", "accents", "past the cut", "across the cut"],
)
def test_search_words_are_marked(show, stored, query, marks):
    assert re.findall("<mark>(.*?)</mark>", show(stored, f"?q={query}")) == marks


PIECES = [
    *"*_`~|[]()!<>#\\$:&;\"' \n\n\n",
    *("**", "```", "\n\n", "\n- ", "\n7. ", "\n> ", "\n    ", "\n|-|-|\n", "\n---\n", "\n===\n"),
    *("](/x1)", '](http://h/é "t")', "]: /y\n", "![", "&amp;", "&#66;", "<think>", "</think>"),
    *(r"\(", r"\)", "$$", "<https://h/z>", "word", "é", "字", "42", "q"),
]


def test_every_letter_and_digit_is_on_the_page_or_one_link_away(site, get):
    chance = random.Random(3)
    texts = ["".join(chance.choices(PIECES, k=chance.randint(1, 40))) for _ in range(500)]
    texts += ("".join(chance.choices(PIECES, k=4000)) for _ in range(4))
    roles = chance.choices(["assistant", "user", "tool", "log"], [9, 1, 1, 1], k=len(texts))
    uuids = site.add_messages(
        [message(2, n, content=t, role=roles[n]) for n, t in enumerate(texts)]
    )
    pages = int(re.search(r"Page 1 of (\d+)", get(PATH))[1])
    shown = [each for n in range(pages) for each in articles(get(f"{PATH}?page={n + 1}"))]
    shown.sort(key=lambda each: uuids.index(re.search('id="m-([^"]*)', each)[1]))
    assert sum(">Source<" in each for each in shown) > 250
    for stored, article in zip(texts, shown, strict=True):
        if link := re.search(r'href="/flowdrop-history([^"]*)">Read the whole', article):
            assert (len(stored) > 8000, get(link[1])) == (True, stored)
            continue
        body = re.split('</p>|class="text"', article, maxsplit=1)[1]  # Without speaker and time.
        assert not Counter(filter(str.isalnum, stored)) - Counter(text_of(body)), stored
