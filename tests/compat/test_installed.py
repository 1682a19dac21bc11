"""What operators installed with a release keeps working: its grants, proxy files and units."""

import re
import shlex
from pathlib import Path

import pytest

from tests.support.drupal import headers, messages_path
from tests.support.events import Stream
from tests.support.processes import COMMAND

RELEASED = Path(__file__).with_name("released")
PATH = messages_path(1)


@pytest.mark.server
def test_the_released_grants(site, make_client, run):
    def account(name):
        text = (RELEASED / "0.1/grants.sql").read_text()
        return site.account(*re.findall(rf"^GRANT (.*) TO {name};", text, re.M))

    site.ban("203.0.113.9")
    site.sql("UPDATE sessions SET timestamp = 1")
    urls = {"database_url": account("reader"), "write_database_url": account("writer")}
    client = make_client(**urls)
    assert client.page(1) == client.page(1, caller="token alice chat:own") == make_client().page(1)
    assert client.page(1, "since=9")["data"] == []
    path, token = "/api/v1/chatmessage/support_bot", "token alice chat:own chat:erase"
    assert len(client.request(path, token).json) == 83
    assert client.request(path, token, "DELETE").json["affected"] == 83
    status, said = run("doctor", **urls)
    assert status == 0, said
    assert client.request(PATH, extra={"X-FlowDrop-Can-Fall-Back": "1"}).status_code == 200
    assert re.search(
        r"GRANT SELECT \(sid, uid, timestamp\) ON (.*\n)+.*GRANT SELECT ON .*ban_ip", said
    )


@pytest.mark.server
def test_the_grants_of_0_2(site, run):
    read = re.findall(r"^GRANT (.*) TO ", (RELEASED / "0.2/account.sql").read_text(), re.M)
    write = re.findall(r"^GRANT (.*) TO ", (RELEASED / "0.2-writer.sql").read_text(), re.M)
    site.ban("203.0.113.9")
    urls = {
        "database_url": site.account(*(grant.replace("`d11`.", "") for grant in read)),
        "write_database_url": site.account(*write),
        "oauth_public_key": "",
    }
    for command in ("doctor", "export --user=bob", "erase --user=bob --yes"):
        status, said = run(*command.split(), **urls)
        assert (status, "GRANT" in said) == (0, False), said
    assert run("prune", "--older-than=1", "--yes", **urls)[0] == 0
    assert site.value("SELECT COUNT(*) FROM flowdrop_session") == 1


def test_the_commands_in_the_units_of_0_2(site, serve, run):
    def arguments(unit):
        line = re.search(r"^ExecStart=.*/flowdrop-sidecar (.*)", unit.read_text(), re.M)[1]
        return shlex.split(line.replace("%i", "1"))

    folder = RELEASED / "0.2"
    command = [COMMAND, *arguments(folder / "flowdrop-sidecar.service")]
    sidecar = serve(command=command, site_file=folder / "site.json")
    assert sidecar.fetch(PATH, headers("alice")).status == 200
    prune = arguments(folder / "flowdrop-sidecar-prune@.service")
    assert run(*prune, write_database_url=site.url)[0] == 0
    assert site.value("SELECT COUNT(*) FROM flowdrop_session") == 1


@pytest.mark.parametrize("release", ["0.1", "0.2"])
def test_the_released_proxy_files(site, serve, start_proxy, release):
    if release == "0.1":
        site.sql("UPDATE sessions SET timestamp = 1")
    sidecar = serve()
    proxy = start_proxy(sidecar, files=RELEASED / release)
    sent = headers("alice") | {"Accept-Encoding": "gzip"}
    served = proxy.fetch(PATH, sent)
    assert (served.status, "X-FlowDrop-Sidecar" in served.headers) == (200, True)
    assert proxy.fetch(PATH, sent | {"If-None-Match": served.headers["ETag"]}).status == 304
    by_date = proxy.fetch(f"{PATH}?since=2026-01-19", headers("alice")).json
    assert len(by_date["data"]) == 8 if release == "0.1" else "drupal" in by_date
    listed = proxy.fetch("/api/v1/chatmessage/summariser", headers("token alice chat:own"))
    assert len(listed.json) == 4
    with Stream(proxy.port, 2) as stream:
        assert stream.event()[1]["sessionStatus"] == "idle"
    for caller in ("bob", "token revoked"):
        assert "drupal" in proxy.fetch(PATH, headers(caller)).json
    sidecar.kill()
    assert "drupal" in proxy.fetch(PATH, headers("alice")).json
