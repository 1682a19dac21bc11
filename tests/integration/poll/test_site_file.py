"""What the site file, and Drupal's languages and bans, change."""

import pytest

from tests.support.drupal import ALICE, CALLERS, alice_under, messages_path

PATH = messages_path(1)
OWN, ANY = "view own flowdrop_session", "view any flowdrop_session"
CAN_FALL_BACK = {"X-FlowDrop-Can-Fall-Back": "1"}


@pytest.fixture
def client_with(make_client, site_file):
    return lambda **keys: make_client(site_file=site_file(**keys))


@pytest.mark.parametrize(
    ("keys", "seed"),
    [
        ({"urls": ["https://Example.test:8443/a/b/"]}, "example.test/a/b"),
        (
            {"urls": ["http://example.test/a/b"], "cookie": {"name_suffix": "-x"}},
            "example.test/a/b-x",
        ),
        (
            {"urls": ["http://example.test/a/b"], "cookie": {"domain": ".Ex", "name_suffix": "x"}},
            ".Ex",
        ),
    ],
)
def test_the_cookies_name_and_the_paths(site, client_with, keys, seed):
    site.set_languages("de", "日本")
    client = client_with(**keys)
    sent = {"Host": "example.test:81", "X-Forwarded-Proto": "https, http"}

    def status(prefix, seed=seed):
        return client.request(prefix + PATH, sent | alice_under(seed, "https")).status_code

    assert {status(prefix) for prefix in ("", "/a/b", "/a/b/de", "/a/b/index.php/日本")} == {200}
    assert {status(prefix) for prefix in ("/a", "/a/b/fr", "/de/a/b", "/a/b/de/index.php")} == {404}
    assert status("/a/b", "example.test") == 403
    assert client.request("/a/b/metrics", sent).status_code == 404


def test_another_host_is_misdirected(client_with):
    client = client_with(urls=["https://example.test/a"])
    assert client.request(PATH).json["code"] == "MISDIRECTED_REQUEST"
    assert client.request("/a/api/v1/chatmessage/x").json["statusCode"] == 421
    assert {client.request(p).status_code for p in ("/healthz", "/readyz", "/metrics")} == {200}


def test_languages_by_domain_have_no_prefix(site, client):
    site.set_config("language.negotiation", {"url": {"source": "domain", "prefixes": {"de": "de"}}})
    assert client.request(f"/de{PATH}").status_code == 404


def test_the_environment_outranks_the_file(make_client, site_file):
    path = site_file(super_user=False, cookie={"domain": "other"})
    name = CALLERS["admin"]["Cookie"].split("=")[0]
    assert make_client(site_file=path, cookie_name=name).status(1, "admin") == 403
    assert make_client(site_file=path, cookie_name=name, super_user="1").status(1, "admin") == 200


def test_an_override_narrows_a_role_and_never_widens_it(client_with):
    overrides = {
        "user.role.reviewer": {"permissions": [OWN], "is_admin": True},
        "user.role.administrator": {"is_admin": False},
        "user.role.authenticated": {"permissions": [OWN, ANY]},
    }
    client = client_with(overrides=overrides)
    statuses = [client.status(1, caller) for caller in ("alice", "bob", "rita", "boss")]
    assert statuses == [200, 403, 403, 403]


def test_overridden_zones_and_languages(client_with):
    url = {"source": "path_prefix", "prefixes": {"fr": "fr"}}
    zone = {"timezone": {"default": "Asia/Tokyo"}}
    client = client_with(overrides={"system.date": zone, "language.negotiation": {"url": url}})
    assert client.request(f"/fr{PATH}").json["data"][0]["timestamp"].endswith("+09:00")


def test_no_cookie_counts_where_sessions_are_kept_elsewhere(client_with):
    client = client_with(external=["sessions"])
    assert (client.status(1), client.status(1, "token alice chat:own")) == (403, 200)


@pytest.mark.parametrize(
    ("cors", "origin", "allowed", "varies"),
    [
        ({"origins": ["*"]}, "https://a", "*", False),
        ({"origins": ["*"], "credentials": True}, "https://a", "https://a", True),
        ({"origins": ["*"], "credentials": True}, None, None, True),
        ({"origins": ["*"], "origin_patterns": ["*"]}, "https://a", "*", False),
        ({"origins": ["https://a.test", "https://b"]}, "https://a.test.example", None, True),
        ({"origins": ["https://a.test", "https://b"]}, "https://a.te", None, True),
        ({"origins": ["https://a"], "credentials": True}, "https://b", "https://a", False),
        ({"origins": ["https://a", "https://b"]}, "https://b", "https://b", True),
        ({"origins": ["https://a", "https://b"], "credentials": True}, "https://c", None, True),
        (
            {"origin_patterns": [r"{^https://(?<n>[[:alpha:]]+)\z}i"]},
            "HTTPS://b",
            "HTTPS://b",
            True,
        ),
        ({"origins": ["https://a"], "origin_patterns": [r"/\.b$/"]}, "https://x.b.c", None, True),
    ],
)
def test_cors_headers_on_every_kind_of_response(client_with, cors, origin, allowed, varies):
    client = client_with(cors=cors | {"exposed_headers": ["ETag", "X-Request-ID"]})
    expected = {"Vary": "Origin"} if varies else {}
    if allowed:
        expected["Access-Control-Allow-Origin"] = allowed
        expected["Access-Control-Expose-Headers"] = "ETag, X-Request-ID"
        if cors.get("credentials"):
            expected["Access-Control-Allow-Credentials"] = "true"
    for path, extra in (
        (PATH, {}),
        (PATH, {"If-None-Match": "*"}),
        (messages_path(4), {}),
        ("/x", {}),
    ):
        sent = client.request(path, extra=extra | ({"Origin": origin} if origin else {})).headers
        assert {k: v for k, v in sent if k.startswith(("Access-", "Vary"))} == expected


def test_a_ban_counts_within_five_seconds(site, client, clock):
    def status(address, path=PATH):
        return client.request(
            path, "token alice chat:own", extra={"X-Forwarded-For": address}
        ).status_code

    assert status("203.0.113.9") == 200
    site.ban("203.0.113.9", "2001:DB8::1", "203.0.113.10")
    clock(5)
    assert [status(each) for each in ("203.0.113.9", "2001:db8::1", "203.0.113.1")] == [
        403,
        403,
        200,
    ]
    assert status("203.0.113.9", "/api/v1/chatmessage/support_bot") == 403
    site.set_config("core.extension", {"module": {}})
    clock(5)
    assert status("203.0.113.9") == 200


def test_one_poll_in_three_minutes_goes_to_drupal_while_a_login_is_old(site, make_client, clock):
    client = make_client()

    def polls():
        return [client.request(PATH, extra=CAN_FALL_BACK).status_code for _ in range(2)]

    clock(170)
    assert polls() == [200, 200]
    clock(15)
    assert client.status(1) == 200
    assert polls() == [424, 200]
    clock(170)
    assert polls() == [200, 200]
    clock(15)
    assert polls() == [424, 200]
    site.sql(f"UPDATE sessions SET timestamp = timestamp + 500 WHERE uid = {ALICE}")
    clock(185)
    assert polls() == [200, 200]


@pytest.mark.parametrize(
    ("since", "status"),
    [("2026-01-19T09:03:32+00:00", 424), ("2026-01-19T09%3A03%3A32.000Z", 424), ("-1", 200)],
)
def test_an_old_editors_poll_goes_to_drupal(client, since, status):
    assert client.request(f"{PATH}?since={since}", extra=CAN_FALL_BACK).status_code == status
    assert client.request(f"{PATH}?since={since}").status_code == 200
