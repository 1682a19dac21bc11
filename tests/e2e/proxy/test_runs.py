"""An idle tab in Test mode, which follows each poll with a request for its run."""

import re

from tests.support.drupal import CALLERS, headers, messages_path
from tests.support.proxies import who

RUN = "/api/flowdrop/pipeline/1"
# As the editor does, without its pauses. The browser's own cache does the revalidating.
TAB = """async ([poll, run, turns]) => {
  const seen = [];
  for (let turn = 0; turn < turns; turn++) {
    await fetch(poll, {headers: {'Content-Type': 'application/json'}});
    const response = await fetch(run, {headers: {'Content-Type': 'application/json'}});
    seen.push(`${response.status} ${(await response.json()).drupal}`);
  }
  return [...new Set(seen)];
}"""


def test_an_idle_tab_seldom_reaches_drupal(site, start_confirming, browser_page):
    proxy = start_confirming()
    origin = f"http://127.0.0.1:{proxy.port}"
    name, value = CALLERS["alice"]["Cookie"].split("=")
    browser_page.context.add_cookies([{"name": name, "value": value, "url": origin}])
    browser_page.goto(origin)

    def runs_asked_of_drupal(turns):
        before = proxy.drupal_requests().count(RUN)
        seen = browser_page.evaluate(TAB, [f"{messages_path(1)}?since=9", RUN, turns])
        assert seen == [f"200 GET {RUN}"]
        return proxy.drupal_requests().count(RUN) - before

    def run_checks():
        return proxy.sidecar.log.count("pipeline.revalidate")

    site.sql("UPDATE flowdrop_pipeline SET status = 'running'")
    assert runs_asked_of_drupal(3) == 3
    site.sql("UPDATE flowdrop_pipeline SET status = 'failed'")
    assert runs_asked_of_drupal(5) in (1, 2)  # The validator may expire meanwhile.
    site.set_role("authenticated", "view own flowdrop_session")
    assert runs_asked_of_drupal(1) == 1
    assert run_checks() == 9
    site.sql("UPDATE flowdrop_pipeline SET status = 'completed'")
    assert runs_asked_of_drupal(40) in (1, 2)
    assert run_checks() < 9 + 10
    browser_page.context.clear_cookies()  # As at a logout.
    assert runs_asked_of_drupal(2) == 2


def test_only_drupals_200_gets_the_validator(start_confirming):
    proxy = start_confirming()
    tag = proxy.fetch(f"{RUN}/status", headers("alice")).headers["ETag"]
    assert re.fullmatch(r'"[0-9a-f]{32}"', tag)
    for status in ("403", "302", "201"):
        refused = proxy.fetch(RUN, headers("alice") | {"X-Stand-In-Status": status})
        assert refused.status == int(status)
        assert "ETag" not in refused.headers
    assert len(proxy.drupal_requests()) == 4
    proxy.sidecar.kill()
    assert who(proxy.fetch(RUN, headers("alice") | {"If-None-Match": str(tag)})) == (200, "drupal")
