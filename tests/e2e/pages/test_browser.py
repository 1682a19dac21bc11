"""The history pages in Chromium."""

import json
import re
import time
from urllib.parse import quote

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from app.history.turns import OUTCOMES
from tests.support.drupal import ALICE, BOB, CALLERS, alice_under, message, session_uuid
from tests.support.processes import COMMAND, Sidecar
from tests.support.proxies import who

ATTACK = (
    "\"'><script>window.hit=1</script><img src=x onerror=window.hit=1>"
    "[a](javascript:window.hit=1) <javascript:window.hit=1> ![b](http://127.0.0.1/b) {{7*7}}"
)
LINES = """cell => {
    const text = document.createRange();
    text.selectNodeContents(cell);
    return text.getClientRects().length;
}"""


@pytest.fixture
def open_as(browser_page, serve):
    origin = f"http://127.0.0.1:{serve(history_pages=True).port}"

    def open_as(caller, path="/"):
        name, value = CALLERS[caller]["Cookie"].split("=")
        browser_page.context.add_cookies([{"name": name, "value": value, "url": origin}])
        browser_page.goto(f"{origin}/flowdrop-history{path}")
        return browser_page

    return open_as


def test_a_support_lead_finds_an_order_by_keyboard_and_reads_the_chat(site, open_as):
    site.sql(
        "UPDATE flowdrop_session_message SET timestamp = :now WHERE session_id = 1",
        now=int(time.time()),
    )
    site.add_message(2, 1, content="Order 4711, long ago")
    site.add_message(1, 10, metadata={"feedback": {"rating": "THUMBS_DOWN"}})
    page = open_as("rita")
    page.get_by_role("button", name="Last 7 days").click()
    page.wait_for_url(re.compile("from=2"))
    page.get_by_label("Search").focus()
    page.keyboard.type("4711")
    page.keyboard.press("Enter")
    page.wait_for_url(re.compile("q=4711"))
    assert page.locator(".rows h2").all_inner_texts() == ["Every kind of row"]
    page.locator(".rows a").press("Enter")
    assert page.locator(":target mark").inner_text() == "4711"
    assert page.locator(".content strong").inner_text() == "Tracking:"
    assert page.get_by_text("Rated unhelpful").is_visible()
    assert page.get_by_text("1 failed", exact=True).is_visible()
    assert not page.get_by_text("Fetched the order").is_visible()
    page.locator(".steps summary").first.press("Enter")
    assert page.locator(".trail li").all_inner_texts() == ["Support bot", "Order lookup"]
    colours = [
        tag.evaluate("e => getComputedStyle(e).color") for tag in page.locator("ul .label").all()
    ]
    assert len(set(colours)) == 2


def test_an_owner_goes_from_a_day_or_a_workflow_to_its_conversations(open_as):
    path = "/usage?from=2026-01-15&to=2026-01-25"
    page = open_as("rita", path)
    page.get_by_role("row", name="summariser").get_by_role("link").first.click()
    page.wait_for_url(re.compile("workflow=summariser"))
    assert page.locator(".rows li").count() == 2
    open_as("rita", path).locator(".chart.conversations a", has_text="22 Jan").click()
    page.wait_for_url(re.compile("from=2026-01-22&to=2026-01-22"))
    assert page.locator(".rows h2").all_inner_texts() == ["Another owner"]


def test_a_user_sees_and_downloads_only_their_own(open_as):
    page = open_as("bob")
    assert page.locator(".rows h2").all_inner_texts() == ["Another owner"]
    page.get_by_text("Download all").click()
    with page.expect_download() as download:
        page.get_by_role("link", name="messages, as JSON Lines").click()
    rows = list(map(json.loads, download.value.path().read_text().splitlines()))
    assert [row["owner"]["uid"] for row in rows] == [BOB] * 4


def test_an_owner_goes_from_a_count_of_failures_to_one_and_back(site, open_as):
    site.add_messages([message(2, n, role="user", status="failed") for n in range(160)])
    page = open_as("rita", "/usage?user=alice&from=2026-01-19&to=2026-01-19")
    failed = page.locator(".totals div", has_text="Failed").get_by_role("link")
    count = failed.inner_text()
    failed.click()
    expect(page.locator("#count")).to_contain_text(f"{count} turns")
    page.get_by_role("link", name="Older").click()
    page.get_by_role("link", name="Row 120").click()
    expect(page.locator(":target")).to_contain_text(re.compile(r"Failed\s+Row 120"))
    page.get_by_role("link", name="Back to the turns").click()
    expect(page.locator(".rows h2").first).to_have_text("Row 135")


def test_back_from_a_conversation_leads_to_the_same_page(site, open_as):
    for number in range(100, 160):
        site.add_session(number, name=f"Chat {number}", changed=2_000_000_000 + number)
    page = open_as("rita")
    for first in ("Chat 134", "Chat 109"):
        page.get_by_role("link", name="Older").click()
        expect(page.locator(".rows h2").first).to_have_text(first)
    page.get_by_role("link", name="Chat 105").click()
    page.get_by_role("link", name="Back to the conversations").click()
    expect(page.locator(".rows h2").first).to_have_text("Chat 109")


def test_shortcuts_take_what_was_typed_and_downloads_what_is_listed(open_as):
    page = open_as("rita", "/?to=2026-02-01")
    page.get_by_label("Search").fill("4711")
    page.get_by_text("More filters").click()
    page.get_by_label("Person").fill("alice")
    page.keyboard.press("Enter")
    page.wait_for_url(re.compile("user=alice"))
    page.get_by_text("Download all").click()
    with page.expect_download() as download:
        page.get_by_role("link", name="answers, as JSON Lines").click()
    (turn,) = map(json.loads, download.value.path().read_text().splitlines())
    assert (turn["question"], bool(turn["answer"])) == ("Where is order 4711?", True)
    page.get_by_label("Search").fill("4712")
    page.get_by_role("button", name="Last 7 days").click()
    page.wait_for_url(re.compile(r"\?q=4712&user=alice&from=[0-9-]+$"))


def test_a_phone_shows_results_and_errors_without_scrolling(site, open_as):
    site.sql(f"UPDATE users_field_data SET name = :name WHERE uid = {ALICE}", name="a" * 60)
    site.add_message(2, 1, role="user")
    site.add_message(2, 2, content="Some words.\n\n" * 200 + "A needle")
    for path, selector in {
        "/?q=order": ".rows h2",
        "/turns?user=Jane": "#problem",
        "/people?to=2026-01-31": "td a",
    }.items():
        page = open_as("rita", path)
        page.set_viewport_size({"width": 390, "height": 720})
        expect(page.locator(selector).first).to_be_in_viewport(ratio=1)
    page = open_as("rita", "/turns?q=needle")
    for key in ("Tab", "Enter", "Tab", "Enter"):  # Skip to the results, and open the first.
        page.keyboard.press(key)
    expect(page.locator("mark")).to_be_in_viewport()


def test_a_result_opens_at_a_match_below_short_lines_and_in_a_step(site, open_as):
    site.add_message(2, 1, role="user")
    site.add_message(2, 2, content="1\n" * 60 + "A needle")
    site.add_message(2, 3, role="log", content="Some words. " * 500 + "A thimble")
    for word in ("needle", "thimble"):
        page = open_as("rita", f"/turns?q={word}")
        page.set_viewport_size({"width": 390, "height": 720})
        page.locator(".rows a").click()
        expect(page.locator(".chat mark")).to_be_in_viewport()


def test_the_browsers_back_shows_the_form_that_gave_the_results(open_as):
    page = open_as("rita")
    for word in ("4711", "zebra"):
        page.get_by_label("Search").fill(word)
        page.keyboard.press("Enter")
        page.wait_for_url(re.compile(f"q={word}"))
    page.evaluate("history.back()")  # Playwright's own way would hang on a restored page.
    expect(page.locator(".rows h2")).to_have_text(["Every kind of row"])
    expect(page.get_by_label("Search")).to_have_value("4711")


def test_usage_on_a_phone_and_on_paper(open_as):
    page = open_as("rita", "/usage?from=2026-01-01&to=2026-01-31&workflow=summariser")
    page.set_viewport_size({"width": 320, "height": 600})
    table = page.locator(".scrolls").first
    table.evaluate("table => table.scrollLeft = 9999")
    assert table.evaluate("table => table.scrollLeft") > 0
    assert table.get_by_role("rowheader").bounding_box()["x"] == table.bounding_box()["x"]
    dates = page.locator(".chart.conversations .dates text:visible").all_text_contents()
    assert dates == ["31 Jan", "21 Jan", "11 Jan", "1 Jan"]

    page.set_viewport_size({"width": 390, "height": 720})
    by_day = page.locator(".scrolls").last
    by_day.evaluate("table => { table.scrollIntoView(); table.scrollTop = 9999 }")
    expect(by_day.get_by_role("columnheader", name="Failed")).to_be_in_viewport(ratio=1)

    page.set_viewport_size({"width": 680, "height": 600})  # A4, less its margins.
    page.emulate_media(media="print")
    assert table.evaluate("table => table.scrollWidth") <= 680
    assert not page.get_by_role("search").is_visible()
    assert page.get_by_text("Workflow: summariser").is_visible()


def test_tables_keep_their_numbers_and_code_its_order(site, open_as):
    table = "| Item | Net price | Tax |\n|---|--:|--:|\n| A long-lived lamp | 1,234.56 | 7,890.12 |"
    arabic = "مرحبا\n\n```\nconst order = 1;\n```\n\nSee it here!\n\n1. مرحبا"
    site.add_messages([message(2, n, content=text) for n, text in enumerate((table, arabic))])
    page = open_as("rita", f"/sessions/{session_uuid(2)}")
    page.set_viewport_size({"width": 320, "height": 600})
    assert page.get_by_role("cell", name="1,234.56").evaluate(LINES) == 1
    assert page.evaluate("document.documentElement.scrollWidth") <= 320
    blocks = page.locator(".content").last.locator("> *")
    directions = blocks.evaluate_all("all => all.map(each => getComputedStyle(each).direction)")
    assert directions == ["rtl", "ltr", "ltr", "rtl"]
    assert Axe().run(page).violations_count == 0


def test_code_scrolls_and_each_line_runs_its_own_way(site, open_as):
    site.add_message(2, 1, role="user", content="Drupal هو نظام جيد")
    site.add_message(2, 2, content=f"```\n{'x = 1; ' * 40}\n```\n\n1. שלום עולם\n2. Drupal")
    page = open_as("rita", f"/sessions/{session_uuid(2)}")
    assert page.locator("pre").evaluate("e => e.scrollWidth > e.clientWidth && e.offsetHeight < 70")
    # How far an element's last text ends before its right edge.
    gap = """e => {
        const text = document.createRange();
        text.selectNodeContents(e.lastChild);
        return e.getBoundingClientRect().right - text.getBoundingClientRect().right;
    }"""
    assert page.locator(".user .content").evaluate(gap) < 2
    assert page.locator(".content li").last.evaluate(gap) < 2


def test_a_printout_says_that_it_is_one_page_of_several(site, open_as):
    site.add_messages([message(2, n, role="user") for n in range(159)])
    page = open_as("rita", f"/sessions/{session_uuid(2)}")
    page.emulate_media(media="print")
    assert page.get_by_text("This is page 1 of 2, with 100 of them.").is_visible()


def test_a_printed_table_fits_the_paper(site, open_as):
    for columns in (3, 7, 8, 11, 12, 30):
        row = ["https://example.com/" + "a" * 200, *["1,234.56"] * (columns - 1)]
        table = "\n".join("|".join(cells) for cells in (["A"] * columns, ["---"] * columns, row))
        site.add_message(2, columns, content=table)
    page = open_as("rita", f"/sessions/{session_uuid(2)}")
    page.emulate_media(media="print")
    page.set_viewport_size({"width": 718, "height": 1000})  # A4, less margins of 1 cm.
    assert page.evaluate("document.documentElement.scrollWidth") <= 718
    numbers = page.locator("td:last-child").all()
    assert [cell.evaluate(LINES) for cell in numbers[:4]] == [1] * 4


def test_printing_unfolds_why_a_step_failed(site, open_as):
    site.add_message(2, 1, role="log", status="failed", metadata={"error": "Quota exceeded"})
    page = open_as("rita", f"/sessions/{session_uuid(2)}")
    reason = page.get_by_text("error: Quota exceeded")
    assert not reason.evaluate("each => each.checkVisibility()")
    page.emulate_media(media="print")
    assert reason.evaluate("each => each.checkVisibility()")


def test_every_view_is_accessible_and_fits_a_phone(open_as):
    paths = ["/?q=order", f"/sessions/{session_uuid(1)}", "/usage?from=2026-01-01&to=2026-01-31"]
    for path in (
        *paths,
        "/turns",
        "/people?to=2026-01-31",
        "/steps?to=2026-01-31",
        "/?from=soon",
        "/sessions/none",
    ):
        page = open_as("rita", path)
        page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
        for scheme, width in (("light", 1200), ("dark", 320)):
            page.emulate_media(color_scheme=scheme)
            page.set_viewport_size({"width": width, "height": 800})
            found = Axe().run(page)
            assert found.violations_count == 0, found.generate_report()
            assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_stored_and_typed_markup_stays_text(site, open_as, browser_page):
    label = {"id": ATTACK, "label": ATTACK[:90], "color": ATTACK, "icon": ATTACK, "variant": ATTACK}
    metadata = {
        "tags": [label],
        "hierarchy": [label],
        "feedback": {"rating": ATTACK, "content": ATTACK},
    }
    site.add_session(7, name=ATTACK, workflow_id=ATTACK, status=ATTACK)
    for role in ("user", "log", ATTACK):
        site.add_message(
            7, 1, metadata=metadata, content=ATTACK, role=role, status=ATTACK, node_id=ATTACK
        )
    site.sql(f"UPDATE users_field_data SET name = :name WHERE uid = {ALICE}", name=ATTACK[:60])
    complaints, typed = [], quote(ATTACK)
    browser_page.on("console", lambda line: "Policy" in line.text and complaints.append(line.text))
    for path in (
        "/",
        f"/?q={typed}&workflow={typed}",
        f"/?user={typed}&from={typed}&to={typed}",
        f"/sessions/{session_uuid(7)}?q=script",
        "/turns",
        f"/turns?{typed}=1&q=nowhere",
        "/usage?from=2026-01-01&to=2026-01-31",
        "/people?from=2026-01-01&to=2026-01-31",
        "/steps?from=2026-01-01&to=2026-01-31",
    ):
        page = open_as("rita", path)
        assert "<script>window.hit=1</script>" in page.locator("main").text_content()
        assert page.locator("script, img, [onerror], [style]").count() == 0
        links = page.eval_on_selector_all("a", "all => all.map(a => a.getAttribute('href'))")
        assert all(link.startswith(("/flowdrop-history", "#", "http://")) for link in links)
        assert page.evaluate("window.hit") is None
    assert complaints == []


def test_the_demos_link_logs_in_and_each_view_has_something(browser_page, tmp_path, client):
    with Sidecar(tmp_path, (COMMAND, "demo")) as demo:
        link = re.search(r"http://\S+(/demo/login/\S+)", demo.log)
        browser_page.goto(link[0])
        assert browser_page.locator(".rows li").count() == 25
        browser_page.get_by_role("link", name="Usage").click()
        browser_page.get_by_text("Failed turns per day").wait_for()
        turns = browser_page.url.replace("/usage", "/turns")
        for query in (*(f"outcome={name}" for name in OUTCOMES), "slower-than=20"):
            browser_page.goto(f"{turns}?{query}")
            assert browser_page.locator(".rows li").count(), query
    assert client.request(link[1]).status_code == 404


def test_the_proxy_routes_the_pages_only_when_they_are_on(serve, site_file, start_proxy):
    keys = {"urls": ["http://127.0.0.1/base"]}
    sidecar = serve(history_pages=True, site_file=site_file(**keys))
    alice, root = alice_under("127.0.0.1/base"), "/base/flowdrop-history"
    assert who(start_proxy(sidecar, site=keys).fetch(f"{root}/", alice)) == (200, "drupal")
    proxy = start_proxy(sidecar, site=keys, history_pages=True)
    for path in ("", "/?q=a%20b", "/style.css", f"/sessions/{session_uuid(1)}", "/download"):
        assert who(proxy.fetch(root + path, alice)) == (200, "sidecar")
    assert who(proxy.fetch(f"{root}/")) == (403, "sidecar")
    assert who(proxy.fetch("/base/api/v1/stats/support_bot")) == (401, "sidecar")
