"""What a search finds, on the database server and on SQLite."""

import html
import json
import random
import re
import unicodedata
from contextlib import closing
from urllib.parse import urlencode

import pytest
from sqlalchemy.exc import OperationalError

from db.fold import find_spans, fold_word, found_words
from tests.support.drupal import Drupal, message, session_uuid

PAGES = "/flowdrop-history"


def decomposed(text):
    return unicodedata.normalize("NFD", text)


FOUND = [
    ("can't", "I can\u2019t."),
    ("can\u2019t", "I can't."),
    ("can't", r'"can\u0027t"'),
    ("e-mail", "An e\u2011mail"),
    ("9-5", "9\u20135"),
    ("Iş\u0131k", "\u0131ş\u0131k"),
    ("istanbul", "İSTANBUL"),
    ("Résumé", decomposed("Résumé")),
    ("resume", decomposed("Résumé")),
    ("strasse", "Straße"),
    ("lodz", "Łódź"),
    ("oeuvre", "œuvre"),
    ("file", "\ufb01le"),
    ("order", "\uff4f\uff52\uff44\uff45\uff52"),
    ("lieferung", "Lie\u00adfe\u00adrung"),
    ("οδος", "ΟΔΌΣ"),
    ("\u0e01\u0e48\u0e38\u0e07", "\u0e01\u0e48\u0e38\u0e07"),  # Marks in the order of typing.
    ("محمد", "مُحَمَّد"),
    ("한국", decomposed("한국어")),
    ("パン", decomposed("パン")),
    ("パン", "ﾊﾟﾝ"),
    ("配送", json.dumps({"a": "配送中"})),
    ("📦", json.dumps("📦")),
    ("überweisung", r'"\u00DCberweisung"'),
    ("u914d", json.dumps("配")),
    ("example.com/a", r'"https:\/\/example.com\/a"'),
    ('"takes up to three days"', "It takes *up to three* days."),
    ('"takes up to three days"', "It takes __up to\nthree__\u00a0days."),
    ('"takes *up to three* days"', "It takes up to three days."),
    ('"the refund policy for"', "See the [refund policy](/policy) for more."),
    ("注意\uff1a退款", "**注意\uff1a**退款"),
    ("这很重要", "这很**重要**"),
    *((f"{a}mot de passe{b}", "Le mot de passe") for a, b in ("«»", "„“", "「」", "\u2018\u2019")),
    ("« mot de passe »", "Le mot de passe"),
    ("__init__", "__init__.py"),
    ('"call __init__ first"', "call __init__ first"),
    ('"use SELECT * FROM t"', "use `SELECT * FROM t`"),
    ('"about ~3 days"', "about **~3 days**"),
    ('"one two three"', "one<br>two three"),
    ('"the policy says"', 'the [policy](/a "Refunds") says'),
    ("\u2018mot de passe\u2019,", "Le mot de passe"),
    ("123", "\u0661\u0662\u0663"),
    ("1/2", "½"),
    ("配送", json.dumps(json.dumps("配送"))),
    ("grün", json.dumps(json.dumps("grün 📦"))),
    ("2*3", "2*3*4"),
    ("**", "**a**"),
    ("needle", "é" * 30_000 + "NEEDLE"),
    ("needle", "a" * 19_997 + "NEEDLE"),
]
NOT_FOUND = [
    ("한국", "학교"),
    ("하", decomposed("한")),
    ("パン", "バン"),
    ("ハ", decomposed("パ")),
    ("काम", "कम"),
    ("234", "2*3*4"),
    ("x≠0", "x=0"),
    ("x=0", "x≠0"),
    ("ab", "a_b"),
    ("a_b", "axb"),
    ("_id", "an id"),
    ("📦", "🚚"),
    *((f"{a}mot de passe{b}", "passe de mot") for a, b in ("«»", "„“", "「」", "\u2018\u2019")),
    ("a" * 495 + "b", "é" + "a" * 300_000),
    ("a" * 9 + "b", "é" + "a" * 16_000),
    ("area", json.dumps("Ÿ" * 2700)),
]


@pytest.fixture
def site(request, site, tmp_path):
    if getattr(request, "param", None) == "sqlite":
        with closing(Drupal(f"sqlite:///{tmp_path}/site.db")) as own:
            own.reader_url = own.url
            yield own
    else:
        yield site


on_every_database = pytest.mark.parametrize(
    "site", [pytest.param("server", marks=pytest.mark.sql), "sqlite"], indirect=True
)


@pytest.fixture
def get(client):
    def get(path, **query):
        response = client.request(f"{PAGES}{path}?{urlencode(query)}", "rita")
        assert response.status_code == 200, response.text
        return response.text

    return get


def store(site, texts, role="user"):
    """Give each text its own session, from 100 on."""
    site.sql("DELETE FROM flowdrop_session")
    for number in range(len(texts)):
        site.add_session(100 + number)
    site.add_messages([message(100 + n, 1, role=role, content=t) for n, t in enumerate(texts)])


def sessions_in(text):
    return {int(n) - 100 for n in re.findall(r"5e551000-0000-4000-8000-(\d+)", text)}


def marked(page):
    return [html.unescape(each) for each in re.findall("<mark>(.*?)</mark>", page, re.S)]


@on_every_database
def test_each_spelling_is_found(site, get):
    store(site, [text for _, text in FOUND])
    for number, (query, _) in enumerate(FOUND):
        only = {"q": query, "session": session_uuid(100 + number)}
        assert get("/download", **only), query


def test_what_is_found_is_marked(site, get):
    store(site, [text for _, text in FOUND])
    for number, (query, _) in enumerate(FOUND):
        uuid = session_uuid(100 + number)
        assert marked(get("/", q=query, session=uuid)), query
        assert marked(get(f"/sessions/{uuid}", q=query)), query


def test_a_phrase_runs_across_the_lines_of_a_quotation(site, get):
    store(site, ["> one\n> two"], role="assistant")
    assert marked(get("/", q='"one two"')) == ["one > two"]


def test_what_differs_is_neither_found_nor_marked(site, get):
    store(site, [text for _, text in NOT_FOUND])
    for number, (query, _) in enumerate(NOT_FOUND):
        uuid = session_uuid(100 + number)
        assert get("/download", q=query, session=uuid) == "", query
        assert marked(get(f"/sessions/{uuid}", q=query)) == [], query


# Each row holds ways to write one thing. The model reads a text as its rows' numbers.
SPELLINGS = [
    ["a", "A", "ä", "a\u0308", "\\u00e4", "\\u00C4", "\uff41", "a\u00ad", "a\\u0301"],
    ["i", "I", "\u0131", "İ", "ï"],
    ["o", "Ø", "ỗ", "o\u0302\u0303", "\U0001d428"],
    ["д", "Д", "\\u0434"],
    ["配", "\\u914d"],
    ["한", decomposed("한")],
    ["하", decomposed("하")],
    ["パ", decomposed("パ"), "ﾊﾟ"],
    ["ハ", "ﾊ"],
    ["'", "\u2019", "\u02bc"],
    ["-", "\u2011", "\u2013"],
    ["%"],
    ["📦", "\\ud83d\\udce6"],
    [" ", "\n", "\u00a0", "  ", " **", "* ", " _"],
]
SPACE = len(SPELLINGS) - 1


@on_every_database
def test_search_agrees_with_a_plain_model(site, get, monkeypatch):
    monkeypatch.setattr("app.history.lists.LIST_SIZE", 150)
    monkeypatch.setattr("app.history.lists.SEARCH_SECONDS", 60)
    monkeypatch.setattr("app.history.selection.LOADED_AT_ONCE", 7)
    monkeypatch.setattr("db.flowdrop.keys.ROWS_AT_ONCE", 40)
    chance = random.Random(21)

    def meaning():
        rows = chance.choices(range(len(SPELLINGS)), [9, 6, 6, *[1] * 10, 5], k=12)
        return bytes(row for n, row in enumerate(rows) if rows[n : n + 2] != [SPACE, SPACE])

    def spell(rows, choices=None):
        return "".join(chance.choice(SPELLINGS[row][:choices]) for row in rows)

    meanings = [meaning() for _ in range(150)]
    store(site, [spell(each, chance.choice([2, None])) for each in meanings])
    for number in range(30):
        start = chance.randrange(7)
        wanted = chance.choice(meanings)[start:][: chance.randint(2, 5)].strip(bytes([SPACE]))
        query = '"{}"'.format(" ".join(map(spell, wanted.split(bytes([SPACE])))))
        expected = {n for n, each in enumerate(meanings) if wanted in each}
        assert sessions_in(get("/download", q=query)) == expected, query
        if number % 5 == 0:
            for path in ("/", "/turns"):
                assert sessions_in(get(path, q=query)) == expected, query


@on_every_database
def test_the_server_loses_no_match_in_any_script(site, get):
    """Texts of random characters, each searched for by a part of its fold."""
    chance = random.Random(5)
    blocks = [0x20, 0xA0, 0x100, 0x300, 0x390, 0x620, 0x920, 0x1100, 0x1150, 0x1E00, 0x2000, 0x2100]
    blocks += 0x2460, 0x3070, 0x3130, 0xAC00, 0xFB00, 0xFE70, 0xFF00, 0xFF70, 0x1D400

    def text():
        starts = chance.sample(blocks, 2)
        return "".join(chr(chance.choice(starts) + chance.randrange(0x5F)) for _ in range(10))

    texts = [chance.choice([str, str, json.dumps])(text()) for _ in range(50)]
    store(site, texts)
    for each in texts:
        part = re.sub("[\"'*_`~“-‟«»\u2039\u203a《-』〝-〟\u2018-\u201b]", "", fold_word(each))
        if word := fold_word(part[chance.randrange(6) :][:4]):
            expected = {n for n, other in enumerate(texts) if found_words(other, [word])}
            assert sessions_in(get("/download", q=f'"{word}"')) == expected, ascii(word)
            assert {n for n, other in enumerate(texts) if find_spans(other, [word], 1)} == expected


@on_every_database
def test_a_session_that_was_resumed_much_later_is_searched_whole(site, get):
    store(site, ["needle", "hay", "needle"])
    site.add_messages([message(100, 2, id=5000), message(101, 2, id=5001, content="needle")])
    site.add_session(103)
    site.add_message(103, 1, content="needle")
    assert sessions_in(get("/", q="needle")) == {0, 1, 2, 3}


@on_every_database
def test_a_title_counts_in_the_list_and_its_download(site, get):
    store(site, ["hay", "hay", "a lämp"])
    site.add_session(103, name="No messages, only a lamp")
    site.sql("UPDATE flowdrop_session SET name = 'The LÄMP' WHERE id = 100")
    assert marked(get("/", q="lamp")) == ["lamp", "lämp", "LÄMP"]
    for more, expected in (
        ({}, {0, 2, 3}),
        ({"from": "2026-01-19"}, {0, 2}),
        ({"from": "2026-02-01"}, set()),
        ({"role": "user"}, {2}),
    ):
        assert sessions_in(get("/", q="lamp", **more)) == expected
        assert sessions_in(get("/download", q="lamp", by="conversation", **more)) == expected


@pytest.mark.parametrize("more", [{}, {"outcome": "answered"}])
def test_a_result_opens_at_the_reply_and_not_at_its_log_row(site, get, more):
    site.add_message(2, 1, role="user")
    reply = site.add_message(2, 2, content="## Done\n\nThe **needle** is [here](/a).")
    site.add_message(2, 3, role="log", content="Sent: the needle")
    page = get("/", q="needle", **more)
    assert f"#m-{reply}" in page
    assert "Assistant: ## Done The needle is here." in re.sub("<[^>]*>", "", page)


@pytest.mark.parametrize(
    ("path", "more"), [("/", {}), ("/", {"outcome": "unanswered"}), ("/turns", {})]
)
def test_a_search_can_stop_within_a_session_of_long_messages(site, get, monkeypatch, path, more):
    monkeypatch.setattr("app.history.lists.SEARCH_SECONDS", -1)
    monkeypatch.setattr("app.history.scan.SEARCHED_BYTES", 50_000)
    store(site, ["é needle " + "a" * 20_000])
    almost = "é needle" + "a" * 20_000
    site.add_messages([message(100, 2 + n, role="user", content=almost) for n in range(4)])
    query = {"q": '"needle a"'} | more
    pages = [get(path, **query)]
    while after := re.search(r'rel="next" href="[^"]*after=([\d._]+)', pages[-1]):
        pages.append(get(path, **query, after=after[1]))
    *earlier, last = map(sessions_in, pages)
    assert (len(earlier) > 1, any(earlier), last) == (True, False, {0})


def test_damaged_text_is_searched_too(own_site, make_client):
    try:
        own_site.add_message(2, 1, content="placeholder")
        damaged = "CONCAT('Needle ', _utf8mb4 X'eda080')"
        own_site.sql(
            f"UPDATE flowdrop_session_message SET content = {damaged} WHERE session_id = 2"
        )
    except OperationalError:  # MySQL refuses to store it.
        own_site.add_message(2, 2, content="Needle \ufffd")
    page = make_client(database_url=own_site.url).request(f"{PAGES}/?q=needle").text
    assert marked(page) == ["Needle"]
