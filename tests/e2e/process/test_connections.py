"""The ways to reach a server, and a limit of the server's own."""

from contextlib import closing

import pytest

from db.connection.url import parse_url
from tests.support.certificates import certificate
from tests.support.drupal import Drupal, messages_path
from tests.support.mysqld import find_server, private_server
from tests.support.processes import free_port

pytestmark = pytest.mark.sql


def test_a_socket(own_server, own_site, make_client):
    url = f"mysql://root@localhost/{own_site.name}?unix_socket={own_server.socket}"
    assert make_client(database_url=url).status(1) == 200


def test_localhost_falls_back_to_the_socket(own_server, own_site, make_client, run, monkeypatch):
    url = f"mysql://root@localhost:{free_port()}/{own_site.name}"
    assert "unix_socket=PATH" in run("doctor", database_url=url)[1]
    monkeypatch.setenv("MYSQL_UNIX_PORT", str(own_server.socket))
    assert make_client(database_url=url).status(1) == 200


def test_the_servers_other_authentication_plugin(own_server, own_site, make_client):
    url = own_site.account("SELECT ON *", password="pw")
    plugin = "WITH sha256_password BY 'pw'"
    if "MariaDB" in own_server.version:
        own_site.sql("INSTALL SONAME 'auth_ed25519'")
        plugin = "VIA ed25519 USING PASSWORD('pw')"
    own_site.sql(f"ALTER USER {parse_url(url).username} IDENTIFIED {plugin}")
    assert make_client(database_url=url).status(1) == 200


def test_tls(own_server, make_client, tmp_path):
    ours, other = certificate(tmp_path / "ours.pem"), certificate(tmp_path / "other.pem")
    with (
        private_server(find_server(), f"--ssl-cert={ours}", f"--ssl-key={ours}") as server,
        closing(Drupal(server.url)) as site,
    ):
        url = site.account("SELECT ON *")
        site.sql(f"ALTER USER {url.split('//')[1].split(':')[0]} REQUIRE SSL")
        named = url.replace("127.0.0.1", "localhost")
        expected = {
            url: 503,
            f"{url}?ssl=true": 200,
            f"{url}?ssl-mode=REQUIRED": 200,
            f"{url}?ssl-mode=PREFERRED": 200,
            f"{named}?ssl_verify_identity=true": 503,
            f"{named}?ssl_ca={ours}": 200,
            f"{named}?ssl_ca={other}": 503,
            f"{named}?ssl_ca={__file__}": 503,
            f"{url}?ssl_ca={ours}": 503,
            f"{url}?ssl_ca={ours}&ssl_verify_identity=false": 200,
        }
        assert {each: make_client(database_url=each).status(1) for each in expected} == expected


def test_a_row_past_the_servers_packet_limit_is_served(own_site, make_client):
    site = own_site
    uuid = site.add_message(2, 1, content="x" * 1_500_000, metadata={"a": "x" * 700_000})
    before = site.value("SELECT @@max_allowed_packet")
    site.sql("SET GLOBAL max_allowed_packet = 1048576")
    try:
        client = make_client(database_url=site.url)
        row = client.request(f"{messages_path(2)}/{uuid}").json["data"]
        assert (len(row["content"]), len(row["metadata"]["a"])) == (1_500_000, 700_000)
        assert client.page(2)["data"] == [row]
        listed = client.request("/api/v1/chatmessage/support_bot", "token alice chat:own").json
        assert row["content"] in [each["content"] for each in listed]
    finally:
        site.sql(f"SET GLOBAL max_allowed_packet = {before}")
