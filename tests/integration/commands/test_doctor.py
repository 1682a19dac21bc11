import re

import pytest

from app.cli.common import connected_site
from app.cli.doctor.login import check_login
from app.cli.site_client import Login, SiteClient
from app.settings.environment import load_settings
from tests.support.drupal import BLOCKED, CALLERS, alice_under
from tests.support.processes import environment, free_port
from tests.support.removal import add_run_tables
from tests.support.replay import Replay

COOKIE = CALLERS["alice"]["Cookie"]


def advised(said, verb):
    return [line.replace(":", r"\:") for line in re.findall(rf"^ +({verb} .*);$", said, re.M)]


@pytest.mark.sql
def test_a_sound_site_passes_with_warnings(run):
    status, said = run(
        "doctor", oauth_public_key="", superuser="0", api_keys=f"{BLOCKED}:{'0' * 64}"
    )
    assert status == 0, said
    for line in (
        "no column: hierarchy, tags, ",
        "unused: current_pipeline_id, created",
        "WARN +No index",
        "WARN +Column metadata does not decode in 1 of the newest 137 rows",
        "authenticated: own sessions\n +reviewer: any session",
        "WARN +The simple_oauth module is enabled.*\n +Set FLOWDROP_OAUTH_PUBLIC_KEY",
        "Did you mean FLOWDROP_SUPER_USER",
        f"user {BLOCKED}, who is blocked",
    ):
        assert re.search(line, said), line


@pytest.mark.sql
def test_only_columns_of_another_name_are_listed(site, run):
    site.sql("ALTER TABLE flowdrop_session_message RENAME COLUMN content TO content__value")
    said = run("doctor")[1]
    assert ("reads: content in content__value\n" in said, "role in" in said) == (True, False)


def test_a_read_only_server_is_noticed(own_site, run):
    url = own_site.url
    assert "read-only" not in run("doctor", database_url=url, write_database_url=url)[1]
    own_site.sql("SET GLOBAL read_only = 1")
    try:
        status, said = run("doctor", database_url=url)
        assert (status, "may be a replica" in said) == (0, True)
        status, said = run("doctor", database_url=url, write_database_url=url)
        assert (status, "its database is read-only" in said) == (1, True)
    finally:
        own_site.sql("SET GLOBAL read_only = 0")


@pytest.mark.sql
def test_tied_and_missing_numbers_are_counted(site, run):
    for number in (5, 5, None):
        site.add_message(2, number)
    assert "2 of the newest 140 rows share a sequence number, and 1 have NULL" in run("doctor")[1]


@pytest.mark.parametrize("column", ["tags", "display"])
@pytest.mark.sql
def test_a_column_in_another_format_fails(site, run, column):
    site.sql(f"ALTER TABLE flowdrop_session_message ADD {column} TEXT")
    site.add_message(2, 1, **{column: "a:0:{}"})
    status, said = run("doctor")
    assert (status, f"message.{column}=none" in said) == (1, True)
    assert run("doctor", columns=f"message.{column}=none")[0] == 0


@pytest.mark.sql
def test_php_serialized_metadata_fails(site, run):
    site.sql("UPDATE flowdrop_session_message SET metadata = :stored", stored="a:0:{}")
    status, said = run("doctor")
    assert (status, "PHP-serialized" in said) == (1, True)


@pytest.mark.sql
def test_an_unreachable_server_fails_without_the_password(run):
    status, said = run("doctor", database_url=f"mysql://u:hunter2@127.0.0.1:{free_port()}/d")
    assert (status, "does not answer" in said, "hunter2" in said) == (1, True, False)


@pytest.mark.server
def test_the_advised_index_is_accepted(site, run):
    site.sql(*advised(run("doctor")[1], "ALTER"))
    assert "No index" not in run("doctor")[1]


@pytest.mark.server
def test_the_advised_grants_are_enough_and_hide_passwords(site, run, make_client):
    url = site.account("SELECT ON config")
    status, said = run("doctor", database_url=url)
    assert status == 1
    for grant in advised(said, "GRANT"):
        site.sql(grant)
    assert "SELECT (uid, name, status, timezone, default_langcode) ON" in said
    status, said = run("doctor", database_url=url)
    assert status == 0, said
    client = make_client(database_url=url)
    assert client.page(1) == client.page(1, caller="token alice chat:own") == make_client().page(1)


@pytest.mark.server
def test_the_advised_write_grants_are_enough(site, run, make_client):
    add_run_tables(site)
    site.add_field_table("flowdrop_session_message", "flowdrop_session_message__mood")
    site.add_field_table("flowdrop_session", "flowdrop_session__topic")
    url = site.account("SELECT ON flowdrop_session")
    status, said = run("doctor", write_database_url=url)
    assert status == 1
    for grant in advised(said, "GRANT"):
        site.sql(grant)
    assert run("doctor", write_database_url=url)[0] == 0
    assert site.value("SELECT COUNT(*) FROM cachetags") == 3
    client = make_client(write_database_url=url)
    path = "/api/v1/chatmessage/support_bot"
    assert client.request(path, "token alice chat:own chat:erase", "DELETE").json["affected"] == 83
    assert run("erase", "--user=bob", "--yes", write_database_url=url)[0] == 0


def test_the_public_url_implies_the_cookie_name(site, run, site_file):
    site.set_languages("de")
    url = f"https://127.0.0.1:{free_port()}"
    name = alice_under("127.0.0.1", "https")["Cookie"].split("=")[0]
    for suffix in ("/", "/de", "/index.php/de/"):
        status, said = run("doctor", "--url", url + suffix)
        assert (status, name in said, "Cannot reach" in said) == (1, True, True)
    status, said = run("doctor", "--url", f"{url.removeprefix('https://')}/drupal")
    assert (status, "Set FLOWDROP_COOKIE_NAME=SSESS" in said) == (1, True)
    status, said = run("doctor", "--url", url, site_file=site_file(urls=["https://other.test"]))
    assert (status, "not among the site file's `urls`" in said) == (1, True)


@pytest.mark.parametrize(
    "headers",
    [{"Access-Control-Allow-Origin": "*"}, {"Vary": "Origin, Access-Control-Request-Method"}],
)
def test_cors_that_the_site_file_lacks_is_a_fault(run, headers):
    with Replay(headers=headers) as drupal:
        status, said = run("doctor", "--url", drupal.url)
    assert (status, "CORS headers differ" in said) == (1, True)


def test_a_busy_sidecar_is_not_taken_for_a_misplaced_include_line(run):
    report = {"scheme": "http", "proxy": "nginx flowdrop", "confirmation": "busy: try again"}
    with Replay(
        lambda _, __, body: body.update(report) or 200, {"X-FlowDrop-Sidecar": "1"}
    ) as site:
        status, said = run("doctor", "--url", site.url, check_cookie=COOKIE)
    assert (status, "Run doctor again" in said, "include line" in said) == (1, True, False)
    assert {request["Cookie"] for request in site.requests} == {None}


def test_modules_that_the_site_file_would_have_to_name(site, run, site_file, tmp_path):
    site.enable_modules("redis", "group", "jwt")
    (tmp_path / "key").write_text("s" * 32)
    status, said = run("doctor", jwt_key=tmp_path / "key")
    assert (status, "Ready" in said) == (0, False)
    for part in ("in redis", "unseen by SQL: group", "jwt_auth_consumer is off", "No site file"):
        assert part in said
    said = run("doctor", site_file=site_file(external=["entity_cache"], access_hooks=["own"]))[1]
    assert ("in redis" in said, "cache:rebuild" in said, "group, own" in said) == (
        False,
        True,
        True,
    )


@pytest.mark.sql
def test_a_visible_table_prefix_is_suggested(site, run):
    site.add_prefix("pre_")
    assert "FLOWDROP_TABLE_PREFIX=pre_" in run("doctor")[1]


def test_a_language_with_a_host_of_its_own_must_be_listed(site, run, site_file):
    url = {"source": "domain", "domains": {"en": "example.com", "de": "example.de"}}
    site.set_config("language.negotiation", {"url": url})
    status, said = run("doctor", site_file=site_file(urls=["https://example.com"]))
    assert (status, "`urls`: example.de." in said) == (1, True)
    both = site_file(urls=["https://example.com", "https://example.de"])
    assert run("doctor", site_file=both)[0] == 0


@pytest.mark.parametrize(
    ("alter", "confirms", "line"),
    [
        (lambda *_: None, False, "OK +Drupal agrees"),
        (lambda path, *_: 403 if "0003/" in path else None, True, "WARN +Drupal refuses.*0003"),
        (lambda path, *_: 403 if "0003/" in path else None, False, "FAIL +Drupal refuses.*0003"),
        (lambda *_: 403, True, r"FAIL .*none of its sessions \(status 403"),
        (lambda _, __, body: body.update(hasMore=7), True, "WARN .*differ.* in: hasMore"),
    ],
)
def test_what_drupal_says_of_a_login(site_settings, alter, confirms, line):
    with Replay(alter) as drupal:
        url = {"drupal_url": drupal.url} if confirms else {}
        settings = load_settings(environment(**site_settings | url))
        with connected_site(settings) as site:
            client = SiteClient(settings, drupal.url, None, Login(COOKIE))
            finding = next(check_login(settings, site, client, any_address=False))
    assert re.match(line, f"{finding.level.name} {finding.text}")
