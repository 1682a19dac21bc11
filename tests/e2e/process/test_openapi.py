import hashlib
import re
import subprocess

from tests.support.drupal import session_uuid
from tests.support.processes import BIN, COMMAND, Sidecar

CHECKS = (
    "not_a_server_error,status_code_conformance,content_type_conformance,"
    "response_headers_conformance,response_schema_conformance,unsupported_method"
)


def test_the_first_execute_of_each_read_works_in_the_demo(tmp_path, browser_page):
    with Sidecar(tmp_path, (COMMAND, "demo")) as demo:
        browser_page.goto(f"http://127.0.0.1:{demo.port}/docs")
        browser_page.get_by_text("This is the demo").wait_for()
        reads = browser_page.locator(".opblock-get").filter(has_not_text="/stream").all()
        # A real click would wait for the page to be drawn, which takes most of the time.
        for read in reads:
            read.locator(".opblock-summary-control").dispatch_event("click")
            read.locator(".try-out__btn").dispatch_event("click")
            with browser_page.expect_response(re.compile("/api/")) as answered:
                read.locator(".execute").dispatch_event("click")
            assert (answered.value.status, bool(answered.value.json())) == (200, True)
            assert answered.value.url.count("support_bot") <= 1
            read.locator(".opblock-summary-control").dispatch_event("click")
    assert reads


def test_schemathesis_finds_no_departure(site, serve, tmp_path):
    key = "5:" + hashlib.sha256(b"boss").hexdigest() + ":delete"
    sidecar = serve(api_keys=key, write_database_url=site.url)
    site.sql("UPDATE flowdrop_session SET workflow_id = 'other' WHERE id = 1")
    # Real ids, or it would see nothing but 404.
    (tmp_path / "schemathesis.toml").write_text(
        f'[parameters]\n"path.session_id" = "{session_uuid(1)}"\n'
        '"path.message_id" = "f0e8be0a-3169-49ae-9c21-c765baac5ae8"\n'
        '"path.workflow" = "support_bot"\n"query.wait" = 0.01\n'
    )
    command = [BIN / "schemathesis", "run", f"http://127.0.0.1:{sidecar.port}/openapi.json"]
    command += ["--seed=1", "--max-examples=10", f"--checks={CHECKS}", "--generation-database=none"]
    command += ["--exclude-path-regex=/stream$"]  # It would never end.
    command += ["--header", "Authorization: Bearer boss"]
    # With those ids, then with generated ones.
    for folder, phases in ((tmp_path, "coverage,fuzzing"), (tmp_path.parent, "fuzzing")):
        done = subprocess.run(
            [*command, f"--phases={phases}"],
            cwd=folder,
            capture_output=True,
            text=True,
            timeout=600,
        )
        assert done.returncode == 0, done.stdout
    served = {event["route"] for event in sidecar.events if event.get("status") == 200}
    assert {"playground.page", "sessions.message", "sessions.status"} <= served
    assert {"flowise.list_messages", "flowise.delete_messages"} <= served


def test_the_api_page_works_with_nothing_from_another_host(serve, browser_page):
    origin = f"http://127.0.0.1:{serve().port}"
    asked = []
    browser_page.on("request", lambda request: asked.append(request.url))
    browser_page.goto(f"{origin}/docs")
    browser_page.get_by_text("A page of messages").first.click()
    browser_page.get_by_text("Rows above this sequence number").wait_for()
    assert f"{origin}/openapi.json" in asked
    assert all(url.startswith((origin, "data:")) for url in asked)
