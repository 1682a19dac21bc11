import pytest

from tests.support.drupal import CALLERS, headers, messages_path, session_uuid
from tests.support.events import Stream
from tests.support.processes import ROOT, ForkedSidecar, eventually

LISTEN = """path => {
  window.rows = [];
  window.breaks = 0;
  window.source = new EventSource(path);
  source.onmessage = event => rows.push(...JSON.parse(event.data).data.map(row => row.content));
  source.onerror = () => breaks++;
}"""


def test_live_routes_are_unbuffered_and_never_reach_drupal(site, serve, start_proxy, kind):
    sidecar = serve()
    proxy = start_proxy(sidecar)
    with Stream(proxy.port, 2) as stream:
        assert stream.event()[0] is None
        site.add_message(2, 1)
        assert stream.event()[0] == "1"
    held = f"{messages_path(2)}?since=1&wait=0.2"
    assert proxy.fetch(held, headers("alice")).json["data"] == []
    for path in (held, f"{messages_path(2)}/stream"):
        assert proxy.fetch(path, headers("bob")).json["code"] == "ACCESS_DENIED"

    sidecar.kill()
    assert proxy.fetch(held, headers("alice")).status in (502, 503)
    with Stream(proxy.port, 2) as stream:
        assert stream.only_retries() if kind == "nginx" else stream.status == 503


@pytest.mark.parametrize("kind", ["nginx"])
def test_an_event_source_survives_restarts(
    own_server, own_site, start_proxy, browser_page, tmp_path
):
    site, page, written = own_site, browser_page, []

    def write():
        written.append(f"{len(written)}\n\ndata: still text\r\nid: 9999")
        site.add_message(2, len(written), content=written[-1])

    def assert_caught_up():
        write()
        eventually(lambda: page.evaluate("rows.length") >= len(written))
        assert page.evaluate("rows") == written

    def await_breaks(count):
        goal = page.evaluate("breaks") + count
        eventually(lambda: page.evaluate("breaks") >= goal)

    with ForkedSidecar(tmp_path, database_url=site.url) as sidecar:
        origin = f"http://127.0.0.1:{start_proxy(sidecar).port}"
        name, value = CALLERS["alice"]["Cookie"].split("=")
        page.context.add_cookies([{"name": name, "value": value, "url": origin}])
        page.goto(origin)
        write()
        page.evaluate(LISTEN, f"{messages_path(2)}/stream?since=0")
        assert_caught_up()

        sidecar.kill()
        write()
        await_breaks(2)  # At least one is nginx's own answer.
        sidecar.start()
        assert_caught_up()

        own_server.stop()  # Under an open stream.
        eventually(lambda: "watcher_failed" in sidecar.log)
        own_server.start()
        site.reconnect()
        assert_caught_up()

        own_server.stop()  # And while the browser is reconnecting.
        sidecar.stop()
        sidecar.start()
        eventually(lambda: "stream_retry" in sidecar.log)
        own_server.start()
        site.reconnect()
        assert_caught_up()


@pytest.mark.parametrize("kind", ["nginx"])
def test_the_manuals_snippet_follows_a_switch_of_sessions(site, serve, start_proxy, browser_page):
    snippet = (ROOT / "examples/follow-session.js").read_text()
    editor = """window.playground = {
      shown: [],
      open(id, number) { this.currentSession = {id}; this.latestSequenceNumber = number; },
      applyServerResponse(page, id) {
        if (id === this.currentSession.id) this.shown.push(...page.data.map(row => row.content));
      },
    };
    followSession({instance: {playground}});"""
    page, origin = browser_page, f"http://127.0.0.1:{start_proxy(serve()).port}"
    name, value = CALLERS["alice"]["Cookie"].split("=")
    page.context.add_cookies([{"name": name, "value": value, "url": origin}])
    page.goto(origin)
    page.add_script_tag(content=snippet + editor)
    page.evaluate("id => playground.open(id, 7)", session_uuid(1))
    eventually(lambda: page.evaluate("playground.shown"))
    page.evaluate("id => playground.open(id, 0)", session_uuid(2))
    site.add_message(1, 10, content="Late, in the first")
    site.add_message(2, 1, content="In the second")
    eventually(lambda: page.evaluate("playground.shown.length") > 1)
    assert page.evaluate("playground.shown") == ["Refund the postage?", "In the second"]


def test_the_manuals_example_follows_edits_and_survives_a_restart(
    site, serve, start_proxy, browser_page
):
    example = (ROOT / "examples/chat.html").read_text()
    sidecar = serve()
    proxy = start_proxy(sidecar)
    page, origin = browser_page, f"http://127.0.0.1:{proxy.port}"
    (proxy.folder / "web/chat.html").write_text(example)
    # The stand-in for Drupal has no rows to give while the sidecar is down.
    (proxy.folder / "web/index.php").write_text("<?php http_response_code(503);")
    name, value = CALLERS["alice"]["Cookie"].split("=")
    page.context.add_cookies([{"name": name, "value": value, "url": origin}])

    def shows(*lines):
        eventually(lambda: page.locator("li").all_inner_texts() == list(lines))

    def set_status(number, status):
        row = f"session_id = 2 AND sequence_number = {number}"
        site.sql(f"UPDATE flowdrop_session_message SET status = '{status}' WHERE {row}")

    site.add_message(2, 1, role="user", content="<b>Hi</b>", status="pending")
    page.goto(f"{origin}/chat.html?session={session_uuid(2)}")
    shows("user: <b>Hi</b> (pending)")
    set_status(1, "completed")
    site.add_message(2, 2, status="processing")
    shows("user: <b>Hi</b> (completed)", "assistant: Row 2 (processing)")
    sidecar.kill()
    set_status(2, "failed")
    site.add_message(2, 3)
    page.wait_for_event("response", lambda response: "/stream" in response.url)  # The proxy's own.
    sidecar.start()
    shows(
        "user: <b>Hi</b> (completed)", "assistant: Row 2 (failed)", "assistant: Row 3 (completed)"
    )
