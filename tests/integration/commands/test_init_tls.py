"""`init` carries Drupal's TLS options over, and the service can read their files."""

import re
import shutil
import subprocess
from contextlib import closing

import pytest

from db.connection.url import connect_arguments, parse_url
from tests.support.certificates import certificate
from tests.support.drupal import Drupal
from tests.support.installation import described, described_on, run_sql, settings_in
from tests.support.mysqld import find_server, private_server


@pytest.fixture
def keys(tmp_path, program):
    folder = tmp_path / "keys"
    (folder / "trusted").mkdir(parents=True)
    (tmp_path / "web").mkdir()
    for name in ("server", "client", "other"):
        certificate(folder / f"{name}.pem").chmod(0o600)
    shutil.copy(folder / "server.pem", folder / "trusted")
    subprocess.run([program("openssl"), "rehash", folder / "trusted"], check=True)
    # Not named by its hash, so OpenSSL would not trust it.
    shutil.copy(folder / "other.pem", folder / "trusted")
    return folder


def with_tls(description, keys, tls):
    description["docroot"] = str(keys.with_name("web"))
    description["database"] |= {"tls": tls, "host": "localhost"}
    return description


@pytest.mark.parametrize(
    ("tls", "verifies"),
    [
        ({}, None),
        ({"verify_server_cert": True}, None),
        ({"ca": "../keys/server.pem"}, True),
        ({"ca": "../keys/server.pem", "verify_server_cert": False}, False),
        ({"capath": "../keys/trusted"}, True),
        ({"cert": "../keys/client.pem", "key": "../keys/client.pem"}, True),
        ({"cipher": "ECDHE-RSA-AES256-GCM-SHA384"}, True),
    ],
)
def test_it_verifies_where_php_does(init, out, keys, tls, verifies):
    assert init(with_tls(described(), keys, tls))[0] == 0
    context = connect_arguments(parse_url(settings_in(out)["database_url"]))["ssl"]
    assert (context and context.check_hostname) == verifies
    if "cipher" in tls:
        assert [c["name"] for c in context.get_ciphers() if "1.2" in c["protocol"]] == [
            tls["cipher"]
        ]
    if "capath" in tls:
        bundle = (out / "database-ca.pem").read_text()
        assert (bundle.count("BEGIN"), bundle in (keys / "server.pem").read_text()) == (1, True)


def test_a_capath_that_is_not_here_is_refused(init, keys):
    status, said = init(with_tls(described(), keys, {"capath": "/nowhere"}))
    assert (status, "/nowhere, from the database's capath" in said) == (1, True)


def test_the_service_connects_with_systemds_copies(
    own_server, init, out, keys, make_client, monkeypatch, tmp_path
):
    options = [f"--ssl-{name}={keys}/server.pem" for name in ("cert", "key")]
    with (
        private_server(find_server(), *options, f"--ssl-ca={keys}/client.pem") as server,
        closing(Drupal(server.url)) as site,
    ):
        tls = {"capath": "../keys/trusted"} | dict.fromkeys(("cert", "key"), "../keys/client.pem")
        init(with_tls(described_on(site), keys, tls))
        run_sql(site, out / "account.sql")
        url = settings_in(out)["database_url"]
        site.sql(f"ALTER USER {parse_url(url).username} REQUIRE X509")

        (copies := tmp_path / "credentials").mkdir()
        unit = (out / "flowdrop-sidecar.service").read_text()
        for name, path in re.findall(r"^LoadCredential=(.*?):(.*)", unit, re.M):
            assert ".." not in path  # systemd would skip the line.
            shutil.copy(path, copies / name)
        keys.rename(tmp_path / "out of reach")
        (out / "database-ca.pem").unlink()
        monkeypatch.setenv("CREDENTIALS_DIRECTORY", str(copies))
        assert make_client(database_url=url).status(1) == 200
