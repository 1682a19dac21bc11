"""Released routes, with their statuses, keys, headers and metric labels."""

import json

import pytest

from tests.support.drupal import messages_path, session_uuid

MESSAGE = "db8b594e-3613-4a7a-bb1d-fccbec20c840"
TOKEN = "token alice chat:own"
FLOWISE = "/api/v1/chatmessage"
PAGE = ["success", "data", "hasMore", "hasOlder", "sessionStatus"]
STATS = ["totalMessages", "totalSessions", "totalFeedback", "positiveFeedback"]
TRANSCRIPT = f"/flowdrop-history/sessions/{session_uuid(1)}"
FILTERS = "workflow=support_bot&user=alice&from=2026-01-01&to=2026-01-31"
ERROR = ["success", "error", "code", "error_code"]

# Method, path, status, `route` label, and the keys of the body.
ROUTES = [
    *(
        route
        for name, path in (("playground", messages_path(1)), ("sessions", messages_path(1, "")))
        for route in (
            ("GET", path, 200, f"{name}.page", PAGE),
            ("HEAD", path, 200, f"{name}.page", None),
            ("GET", f"{path}/{MESSAGE}", 200, f"{name}.message", ["success", "data"]),
            ("GET", f"{path}/{MESSAGE}/status", 200, f"{name}.status", ["success", "data"]),
            ("GET", f"{path}/stream", 501, f"{name}.stream", ERROR),
        )
    ),
    ("GET", f"{FLOWISE}/support_bot", 200, "flowise.list_messages", None),
    ("GET", f"{FLOWISE}?chatflowid=support_bot", 200, "flowise.list_messages", None),
    (
        "DELETE",
        f"{FLOWISE}/support_bot",
        405,
        "flowise.delete_messages",
        ["statusCode", "success", "message"],
    ),
    ("GET", "/api/v1/stats/support_bot?userId=2", 200, "flowise.stats", STATS),
    (
        "GET",
        "/api/v1/internal-chatmessage/support_bot",
        200,
        "flowise.list_internal_messages",
        None,
    ),
    ("GET", f"/flowdrop-history/?{FILTERS}&q=order", 200, "history.conversations", None),
    ("GET", f"/flowdrop-history/usage?{FILTERS}", 200, "history.usage", None),
    ("GET", f"/flowdrop-history/download?{FILTERS}&q=a&format=csv", 200, "history.download", None),
    ("GET", f"/flowdrop-history/download?session={session_uuid(1)}", 200, "history.download", None),
    ("GET", f"{TRANSCRIPT}?page=1&q=order", 200, "history.transcript", None),
    ("GET", f"{TRANSCRIPT}?message={MESSAGE}", 200, "history.transcript", None),
    ("GET", f"{TRANSCRIPT}/messages/{MESSAGE}", 200, "history.whole_message", None),
    ("GET", "/flowdrop-history/style.css", 200, "history.stylesheet", None),
    ("GET", "/healthz", 200, "operations.alive", ["status"]),
    ("GET", "/readyz", 200, "operations.ready", ["status"]),
    ("GET", "/metrics", 200, "operations.metrics", None),
    ("GET", "/openapi.json", 200, "openapi.specification", None),
    ("GET", "/docs/", 200, "openapi.swagger_ui.show", None),
    ("GET", "/api/flowdrop/pipeline/1", 404, "unknown", ERROR),
    ("POST", messages_path(1), 405, "unknown", ERROR),
]


def test_routes(make_client, capsys, subtests):
    client = make_client(history_pages=True)
    for method, path, status, label, keys in ROUTES:
        with subtests.test(method=method, path=path):
            response = client.request(path, TOKEN, method)
            assert response.status_code == status
            assert keys is None or list(response.json) == keys
            assert {"X-Request-ID", "X-FlowDrop-Sidecar"} <= set(response.headers.keys())
            lines = capsys.readouterr().err.splitlines()
            event = json.loads([line for line in lines if '"event":"request"' in line][-1])
            assert (event["event"], event["route"], event["status"]) == ("request", label, status)
            assert {"time", "level", "request_id", "client", "method", "ms"} <= set(event)
            series = f'flowdrop_request_seconds_count{{route="{label}",status="{status}"}}'
            assert series in client.request("/metrics").text


def test_what_the_proxy_files_rely_on(make_client, site_file):
    client = make_client(site_file=site_file(urls=["http://127.0.0.1"]))
    assert client.request(messages_path(1), extra={"Host": "other.test"}).status_code == 421
    proxied, run = {"X-FlowDrop-Can-Fall-Back": "1"}, "/api/flowdrop/pipeline/1"
    assert client.request(f"{messages_path(1)}?since=2026-01-19", extra=proxied).status_code == 424
    assert client.request(run, extra=proxied).status_code == 424
    metrics = client.request("/metrics").text
    assert 'flowdrop_request_seconds_count{route="pipeline.revalidate",status="424"}' in metrics
    assert 'flowdrop_hand_overs_total{reason="run"}' in metrics
    assert "\nflowdrop_sequence_index " in metrics


def test_live_labels(site, serve):
    site.set_maintenance()
    sidecar = serve()
    for path in (messages_path(1), messages_path(1, "")):
        sidecar.fetch(f"{path}?since=9&wait=1")
    sidecar.fetch(f"{messages_path(1)}/stream")
    metrics = sidecar.fetch("/metrics").body.decode()
    for label in ("playground.wait", "sessions.wait", "stream_retry"):
        assert f'route="{label}"' in metrics
    assert "flowdrop_listeners 0.0" in metrics


@pytest.mark.parametrize(
    ("caller", "session", "status", "code", "header"),
    [
        ("token revoked", 1, 401, "UNAUTHORIZED", ("WWW-Authenticate", "Bearer")),
        ("bob", 1, 403, "ACCESS_DENIED", ("Cache-Control", "no-store")),
        ("bob", 99, 404, "NOT_FOUND", ("X-Content-Type-Options", "nosniff")),
        ("alice", 7, 409, "CONFLICT", ("Content-Type", "application/json")),
    ],
)
def test_errors(site, client, caller, session, status, code, header):
    site.add_session(7, workflow_id=None)
    response = client.request(messages_path(session), caller)
    assert (response.status_code, response.json["code"]) == (status, code)
    assert response.headers[header[0]] == header[1]
