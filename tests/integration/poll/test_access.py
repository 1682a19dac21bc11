import pytest

from tests.support.drupal import ALICE, BOB, CALLERS, RITA, messages_path, session_uuid

OWN, ANY = "view own flowdrop_session", "view any flowdrop_session"


@pytest.mark.parametrize(
    "change",
    [
        f"DELETE FROM sessions WHERE uid = {RITA}",
        f"UPDATE users_field_data SET status = 0 WHERE uid = {RITA}",
        f"UPDATE users_field_data SET default_langcode = 0 WHERE uid = {RITA}",
        f"DELETE FROM users_field_data WHERE uid = {RITA}",
        f"DELETE FROM user__roles WHERE entity_id = {RITA}",
        f"UPDATE user__roles SET deleted = 1 WHERE entity_id = {RITA}",
    ],
)
@pytest.mark.parametrize("query", ["since=999", "latest=true"])
def test_a_lost_right_counts_on_the_next_request(site, client, change, query):
    path = f"{messages_path(1)}?{query}"
    tag = client.request(path, "rita").headers["ETag"]
    site.sql(change)
    assert client.request(path, "rita", extra={"If-None-Match": tag}).status_code == 403


def test_a_new_owner_counts_on_the_next_request(site, client):
    assert (client.status(1, "alice"), client.status(1, "bob")) == (200, 403)
    site.sql(f"UPDATE flowdrop_session SET uid = {BOB}")
    assert (client.status(1, "alice"), client.status(1, "bob")) == (403, 200)


def test_config_and_state_count_within_five_seconds(site, client, clock):
    assert (client.status(1, "rita"), client.status(1, "alice")) == (200, 200)
    site.set_role("reviewer", "access site in maintenance mode")
    site.set_maintenance()
    clock(5)
    assert (client.status(1, "rita"), client.status(1, "alice")) == (403, 503)


@pytest.mark.parametrize(
    ("stored", "status"),
    [
        *((on, 503) for on in (b"b:1;", b"i:1;", b's:3:"0.0";', b"a:1:{i:0;i:0;}", b"damaged")),
        *((off, 200) for off in (b"i:0;", b"N;", b's:1:"0";', b's:0:"";', b"d:0;", b"a:0:{}")),
    ],
)
@pytest.mark.sql
def test_maintenance_mode(site, client, stored, status):
    site.set_maintenance(stored)
    assert client.status(1, "alice") == status
    assert client.status(1, "nobody") == (503 if status == 503 else 403)
    assert [client.status(1, caller) for caller in ("rita", "boss", "admin")] == [200] * 3
    assert client.status(1, "token revoked") == 401


@pytest.mark.parametrize("permission", ["administer flowdrop", "administer flowdrop_session", ANY])
def test_permissions_that_open_every_session(site, client, permission):
    site.set_role("staff", permission)
    site.give_role(BOB, "staff")
    assert client.status(1, "bob") == 200


def test_a_role_without_sound_config_grants_nothing(site, client):
    site.sql("DELETE FROM config WHERE name = 'user.role.reviewer'")
    site.sql("UPDATE config SET data = :junk WHERE name = 'user.role.administrator'", junk=b"a:9:{")
    site.set_role("odd", is_admin="0")
    site.give_role(BOB, "odd")
    assert [client.status(1, caller) for caller in ("rita", "boss", "bob")] == [403] * 3


@pytest.mark.sql
def test_the_last_of_many_long_roles_counts(site, client):
    for number in range(30):
        site.give_role(BOB, f"{'a' * 60}{number}")
    site.give_role(BOB, "reviewer")
    assert client.status(1, "bob") == 200


def test_user_one_can_be_made_ordinary(make_client):
    assert make_client(super_user="false").status(1, "admin") == 403


def test_anonymous_owns_nothing_but_may_be_shown_everything(site, make_client):
    site.set_role("anonymous", OWN)
    assert make_client().status(5, "nobody") == 403
    site.set_role("anonymous", ANY)
    client = make_client()
    assert [client.status(n, "nobody") for n in (1, 5, 99)] == [200, 200, 404]
    assert client.page(1, "since=9", "blocked")["hasOlder"]
    assert client.status(1, "bob") == 403


@pytest.mark.parametrize(
    ("granted", "statuses"),
    [([], [403, 403]), ([f"{OWN}_message"], [200, 403]), ([f"{ANY}_message"], [200, 200])],
)
def test_message_permissions_count_once_any_role_lists_one(site, client, granted, statuses):
    site.set_role("unused", f"{OWN}_message")
    site.set_role("authenticated", ANY, *granted)
    site.set_role("staff", "administer flowdrop_session")
    site.give_role(BOB, "staff")
    assert [client.status(1), client.status(4)] == statuses
    assert client.status(1, "bob") == 200


@pytest.mark.parametrize(
    ("zones", "own", "offset"),
    [
        ({"default": "Asia/Tokyo", "user": {"configurable": False}}, "Europe/Berlin", "+09:00"),
        ({"default": "Asia/Tokyo", "user": {"configurable": True}}, "../Nowhere", "+09:00"),
        ({"default": "", "user": {"configurable": True}}, "", "+00:00"),
    ],
)
def test_time_zones(site, client, zones, own, offset):
    site.set_config("system.date", {"timezone": zones})
    site.sql(f"UPDATE users_field_data SET timezone = :zone WHERE uid = {ALICE}", zone=own)
    assert client.page(1)["data"][0]["timestamp"].endswith(offset)


def test_a_session_without_a_workflow_is_a_conflict_for_its_owner_only(site, client):
    site.add_session(7, workflow_id=None)
    assert client.request(messages_path(7)).json["code"] == "CONFLICT"
    assert (client.status(7), client.status(7, "bob")) == (409, 403)


@pytest.mark.parametrize("malformed", ["1", "köln", f"{session_uuid(1)}%20", "' OR ''='"])
def test_a_malformed_id_is_not_found_but_only_after_the_permission(client, malformed):
    path = f"/api/flowdrop/sessions/{malformed}/messages"
    assert (client.request(path).status_code, client.request(path, "nobody").status_code) == (
        404,
        403,
    )


@pytest.mark.sql
def test_ids_match_in_either_case(client):
    page = client.request(f"/api/flowdrop/sessions/{session_uuid(1).upper()}/messages").json
    assert page["data"][0]["sessionId"] == session_uuid(1)


def test_only_the_configured_cookie_name_counts(make_client):
    client = make_client(cookie_name="SESS")
    assert (client.status(1, "alice_wrong_cookie_name"), client.status(1)) == (200, 403)


def test_the_cookie_is_decoded_once_and_not_unquoted(client):
    cookie = CALLERS["alice"]["Cookie"]
    name, value = cookie.split("=")
    assert client.status(1, {"Cookie": cookie.replace("%2C", ",")}) == 200
    assert client.status(1, {"Cookie": cookie, "Host": "127.0.0.1:8080"}) == 200
    for wrong in (cookie.replace("%2C", "%252C"), f'{name}="{value}"', f"{name}=\xff\xfe"):
        assert client.status(1, {"Cookie": wrong}) == 403


def test_forwarded_headers_count_only_from_trusted_hops(make_client):
    assert make_client(proxy_hops=0).status(1, "alice_https") == 403
    forwarded = {"Host": "sidecar", "X-Forwarded-Host": "WWW.example.test:443"}
    assert make_client().status(1, CALLERS["alice_https"] | forwarded) == 200


@pytest.mark.sql
def test_a_site_that_nobody_has_logged_in_to(site, client):
    site.sql("DROP TABLE sessions")
    assert client.status(1) == 403
