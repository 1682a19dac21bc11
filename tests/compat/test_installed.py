"""What operators installed with a release keeps working: its grants and its proxy files."""

import re
from pathlib import Path

import pytest

from tests.support.drupal import headers, messages_path
from tests.support.events import Stream

RELEASED = Path(__file__).with_name("released")
PATH = messages_path(1)


@pytest.mark.server
def test_the_released_grants(site, make_client, run):
    def account(name):
        text = (RELEASED / "grants.sql").read_text()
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


def test_the_released_proxy_files(site, serve, start_proxy):
    site.sql("UPDATE sessions SET timestamp = 1")
    sidecar = serve()
    proxy = start_proxy(sidecar, files=RELEASED)
    sent = headers("alice") | {"Accept-Encoding": "gzip"}
    served = proxy.fetch(PATH, sent)
    assert (served.status, "X-FlowDrop-Sidecar" in served.headers) == (200, True)
    assert proxy.fetch(PATH, sent | {"If-None-Match": served.headers["ETag"]}).status == 304
    assert len(proxy.fetch(f"{PATH}?since=2026-01-19", headers("alice")).json["data"]) == 8
    listed = proxy.fetch("/api/v1/chatmessage/summariser", headers("token alice chat:own"))
    assert len(listed.json) == 4
    with Stream(proxy.port, 2) as stream:
        assert stream.event()[1]["sessionStatus"] == "idle"
    for caller in ("bob", "token revoked"):
        assert "drupal" in proxy.fetch(PATH, headers(caller)).json
    sidecar.kill()
    assert "drupal" in proxy.fetch(PATH, headers("alice")).json
