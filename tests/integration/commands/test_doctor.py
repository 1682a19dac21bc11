import re

import pytest

from tests.support.drupal import BLOCKED, CALLERS
from tests.support.processes import free_port
from tests.support.replay import Replay

COOKIE = CALLERS["alice"]["Cookie"]


def advised(said, verb):
    return [line.replace(":", r"\:") for line in re.findall(rf"^ +({verb} .*);$", said, re.M)]


def test_a_sound_site_passes_with_warnings(run):
    status, said = run(
        "doctor", oauth_public_key="", superuser="0", api_keys=f"{BLOCKED}:{'0' * 64}"
    )
    assert status == 0, said
    for line in (
        r"message\.timestamp +timestamp",
        "unused: name, current_pipeline_id, created, changed",
        "WARN +No index",
        "WARN +Column metadata does not decode in 1 of the newest 137 rows",
        "authenticated: own sessions\n +reviewer: any session",
        "WARN +The simple_oauth module is enabled.*\n +Set FLOWDROP_OAUTH_PUBLIC_KEY",
        "Did you mean FLOWDROP_SUPER_USER",
        f"user {BLOCKED}, who is blocked",
    ):
        assert re.search(line, said), line


def test_tied_and_missing_numbers_are_counted(site, run):
    for number in (5, 5, None):
        site.add_message(2, number)
    assert "2 of the newest 140 rows share a sequence number, and 1 have NULL" in run("doctor")[1]


@pytest.mark.parametrize("column", ["tags", "display"])
def test_a_column_in_another_format_fails(site, run, column):
    site.sql(f"ALTER TABLE flowdrop_session_message ADD {column} TEXT")
    site.add_message(2, 1, **{column: "a:0:{}"})
    status, said = run("doctor")
    assert (status, f"message.{column}=none" in said) == (1, True)
    assert run("doctor", columns=f"message.{column}=none")[0] == 0


def test_php_serialized_metadata_fails(site, run):
    site.sql("UPDATE flowdrop_session_message SET metadata = :stored", stored="a:0:{}")
    status, said = run("doctor")
    assert (status, "PHP-serialized" in said) == (1, True)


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
    site.sql("CREATE TABLE flowdrop_session_message__mood (entity_id INT, mood TEXT)")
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


def test_the_public_url_implies_the_cookie_name(run):
    status, said = run("doctor", "--url", "https://WWW.example.test/")
    assert (status, CALLERS["alice_https"]["Cookie"].split("=")[0] in said) == (0, True)
    status, said = run("doctor", "--url", "www.example.test/drupal")
    assert (status, "Set FLOWDROP_COOKIE_NAME=SSESS" in said) == (1, True)


def test_a_poll_must_be_answered_by_the_sidecar(run, serve):
    status, said = run("doctor", "--url", f"http://127.0.0.1:{serve().port}", check_cookie=COOKIE)
    assert (status, "The sidecar answered a poll" in said) == (0, True)
    with Replay() as drupal:
        status, said = run("doctor", "--url", drupal.url, check_cookie=COOKIE.split("=")[1])
    assert (status, "not served by the sidecar (status 200)" in said) == (1, True)
