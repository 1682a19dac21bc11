"""History requests whose client or database goes away, under real gunicorn."""

import csv
import io
import json
import socket
from contextlib import ExitStack, closing

import pytest

from tests.support.client import bearer
from tests.support.drupal import message, session_uuid
from tests.support.flowise import PATH, stored
from tests.support.processes import eventually


def send(port, path, method="GET", key="boss"):
    """Sends an HTTP/1.0 request, and returns its socket without reading."""
    connection = socket.socket()
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    connection.settimeout(60)
    connection.connect(("127.0.0.1", port))
    head = f"{method} {path} HTTP/1.0\r\nHost: 127.0.0.1\r\nAuthorization: Bearer {key}\r\n\r\n"
    connection.sendall(head.encode())
    return closing(connection)


def statuses(sidecar, method):
    return sorted(
        event["status"]
        for event in sidecar.events
        if event.get("method") == method and event["route"].startswith(("flowise", "history"))
    )


@pytest.mark.server
@pytest.mark.parametrize("kind", ["nginx"])
@pytest.mark.parametrize("behind_proxy", [False, True])
def test_a_delete_whose_client_gave_up_removes_nothing(site, serve, start_proxy, behind_proxy):
    sidecar = serve()
    port = start_proxy(sidecar).port if behind_proxy else sidecar.port
    first, bobs = (f"{PATH}?sessionId={session_uuid(number)}" for number in (1, 4))
    with site.engine.connect() as drupal:
        drupal.exec_driver_sql("LOCK TABLES cachetags WRITE")
        with send(port, first, "DELETE") as stays:
            eventually(site.waits_for_a_table)
            # The first waits in its user's queue, and the second for the one writing connection.
            with send(port, bobs, "DELETE"), send(port, bobs, "DELETE", "bob"):
                assert sidecar.fetch(PATH, bearer("rita")).status == 200
            eventually(lambda: statuses(sidecar, "DELETE") == [499])
            site.add_message(4, 5)
            before = stored(site)
            drupal.exec_driver_sql("UNLOCK TABLES")
            assert stays.recv(12).endswith(b"200")
    eventually(lambda: len(statuses(sidecar, "DELETE")) == 3)
    assert (statuses(sidecar, "DELETE"), len(before - stored(site))) == ([200, 499, 499], 3)


def test_an_export_whose_client_gave_up_never_starts(site, serve):
    site.add_messages([message(2, number, content="x" * 200_000) for number in range(20)])
    sidecar = serve()
    with send(sidecar.port, PATH), send(sidecar.port, PATH):
        eventually(lambda: statuses(sidecar, "GET") == [200, 200])
        with send(sidecar.port, PATH), send(sidecar.port, "/flowdrop-history/download"):
            pass
        eventually(lambda: statuses(sidecar, "GET") == [200, 200, 499, 499])
    assert sidecar.fetch(PATH, bearer("boss")).status == 200
    eventually(lambda: sidecar.log.count('"exported"') == 3)


@pytest.mark.server
def test_exports_that_are_opened_and_closed_leave_room_at_once(site, serve):
    sidecar = serve()
    with site.engine.connect() as drupal:
        drupal.exec_driver_sql("LOCK TABLES flowdrop_session_message WRITE")
        with ExitStack() as opened:
            for _ in range(70):
                opened.enter_context(send(sidecar.port, PATH))
            eventually(lambda: statuses(sidecar, "GET") == [503] * 4)
        with send(sidecar.port, PATH) as further:
            eventually(lambda: statuses(sidecar, "GET").count(499) == 64)
            drupal.exec_driver_sql("UNLOCK TABLES")
            assert further.recv(12).endswith(b"200")
    eventually(lambda: statuses(sidecar, "GET") == [200, *[499] * 66, *[503] * 4])


@pytest.mark.server
def test_one_user_never_holds_all_connections_for_history(site, serve):
    sidecar = serve()
    with site.engine.connect() as drupal, ExitStack() as opened:
        drupal.exec_driver_sql("LOCK TABLES flowdrop_session_message WRITE")
        for path in (PATH, PATH, "/flowdrop-history/?q=a", "/flowdrop-history/?q=b"):
            opened.enter_context(send(sidecar.port, path))
        eventually(site.waits_for_a_table)
        # This needs one of those connections, but not the locked table.
        assert sidecar.fetch(f"{PATH}_unknown", bearer("rita")).status == 404
        assert site.waits_for_a_table() == 1
        drupal.exec_driver_sql("UNLOCK TABLES")


@pytest.mark.parametrize(
    ("path", "parse"),
    [
        ("/flowdrop-history/download", lambda text: list(map(json.loads, text.splitlines()))),
        (
            "/flowdrop-history/download?format=csv",
            lambda text: list(csv.reader(io.StringIO(text), strict=True)),
        ),
        (PATH, json.loads),
    ],
    ids=["jsonl", "csv", "flowise"],
)
def test_a_download_whose_database_dies_ends_in_an_error(own_server, own_site, serve, path, parse):
    own_site.add_messages([message(2, number, content="x" * 5000) for number in range(1000)])
    sidecar = serve(database_url=own_site.url)
    with send(sidecar.port, path) as connection, connection.makefile("rb") as response:
        assert response.readline().split()[1] == b"200"
        own_server.kill()
        body = response.read().decode().partition("\r\n\r\n")[2]
    assert "broke off here, and is incomplete" in body.splitlines()[-1]
    with pytest.raises((ValueError, csv.Error)):
        parse(body)
    assert '"complete":false' in sidecar.log
