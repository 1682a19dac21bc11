import pytest

from tests.support import contract
from tests.support.drupal import messages_path
from tests.support.processes import free_port

PATH = messages_path(1)


def test_an_unchanged_answer_is_not_sent_again(client):
    first = client.request(PATH, extra={"Content-Type": "application/json"})
    tag = first.headers["ETag"]
    for known in (tag, f"W/{tag}", f'"other", {tag}'):
        again = client.request(PATH, extra={"If-None-Match": known})
        assert (again.status_code, again.data, again.headers["ETag"]) == (304, b"", tag)
        assert again.headers["Cache-Control"] == first.headers["Cache-Control"]
    assert first.headers["Cache-Control"] == "private, no-cache"


@pytest.mark.parametrize(
    "change",
    [
        "UPDATE flowdrop_session_message SET content = 'Where is order 4712?' WHERE id = 1",
        "UPDATE flowdrop_session_message SET status = 'completed' WHERE id = 8",
        "UPDATE flowdrop_session_message SET metadata = '{\"a\": 1}' WHERE id = 3",
        "DELETE FROM flowdrop_session_message WHERE id = 5",
        "UPDATE flowdrop_pipeline SET root_pipeline_id = '12' WHERE id = 3",
        "UPDATE flowdrop_session SET status = 'running'",
        "UPDATE users_field_data SET timezone = 'UTC'",
    ],
)
def test_any_edit_shows_on_the_next_request(site, client, make_client, change):
    before = client.request(PATH)
    site.sql(change)
    after = client.request(PATH, extra={"If-None-Match": before.headers["ETag"]})
    assert after.status_code == 200
    assert before.json != after.json == make_client().request(PATH).json


def test_no_answer_is_shared_between_callers(client):
    for _ in range(2):
        pages = [client.page(1, caller=caller) for caller in ("alice", "boss", "rita")]
        offsets = [page["data"][0]["timestamp"][-6:] for page in pages]
        assert offsets == ["+01:00", "+05:30", "+00:00"]
        assert client.status(1, "bob") == 403


def test_head_has_the_headers_of_get(client):
    get, head = client.request(PATH), client.request(PATH, method="HEAD")
    assert (head.status_code, head.data) == (200, b"")
    assert (head.headers["ETag"], head.content_length) == (get.headers["ETag"], len(get.data))


@pytest.mark.parametrize(
    ("method", "path", "status", "code"),
    [
        ("GET", "/api/flowdrop/sessions", 404, "NOT_FOUND"),
        ("GET", PATH.replace("/sessions", "//sessions"), 404, "NOT_FOUND"),
        ("GET", "/api/v1/other", 404, "NOT_FOUND"),
        ("POST", PATH, 405, "METHOD_NOT_ALLOWED"),
        ("OPTIONS", PATH, 405, "METHOD_NOT_ALLOWED"),
        ("GET", messages_path(4), 403, "ACCESS_DENIED"),
    ],
)
def test_errors_share_one_envelope(client, method, path, status, code):
    response = client.request(path, method=method)
    contract.check(response.json, "error")
    assert response.status_code == status
    assert response.json["code"] == response.json["error_code"] == code
    assert "X-FlowDrop-Sidecar" in response.headers
    assert response.headers.get("Allow") == ("GET, HEAD" if status == 405 else None)


def test_a_large_body_is_refused(client):
    assert client.request(PATH, data=b"x" * 20_000).json["code"] == "REQUEST_TOO_LARGE"


def test_the_unforeseen_reveals_nothing_to_the_caller_or_the_log(client, monkeypatch, capsys):
    def fail(*_):
        raise ValueError("private " + "words")

    monkeypatch.setattr("app.messages.reader.read_page", fail)
    response = client.request(PATH)
    log = capsys.readouterr().err
    assert (response.status_code, response.json["code"]) == (500, "INTERNAL_ERROR")
    assert "private words" not in log + response.text
    assert "ValueError" in log
    assert response.headers["X-Request-ID"] in log


@pytest.mark.parametrize("query", ["", "since=9", "latest=1&limit=2"])
@pytest.mark.parametrize(
    "extra",
    [
        {},
        {"Upgrade": "websocket", "Connection": "Upgrade"},
        {"Host": "a..b"},
        {"X-Forwarded-Host": "a b"},
        {"Authorization": "Bearer junk"},
        {"If-None-Match": "*"},
    ],
    ids=str,
)
def test_the_fast_path_and_flask_answer_alike(client, make_client, monkeypatch, query, extra):
    def answer(client):
        response = client.request(f"{PATH}?{query}", extra=extra | {"X-Request-ID": "the-same"})
        return response.status_code, response.data, dict(response.headers)

    monkeypatch.setattr("app.factory.fast_path", lambda app: app.wsgi_app)
    assert answer(client) == answer(make_client())


def test_a_poll_does_not_pass_through_flask(client, monkeypatch):
    monkeypatch.delattr("flask.Flask.full_dispatch_request")
    assert client.status(1) == 200


@pytest.mark.parametrize("hook", ["before_request", "after_request", "teardown_request"])
def test_a_flask_hook_is_refused(make_client, hook):
    with pytest.raises(RuntimeError, match="WSGI middleware"):
        getattr(make_client().app, hook)(print)


def test_the_root_leads_to_the_docs(client):
    assert client.request("/").headers["Location"] == "docs/"


@pytest.mark.server
def test_a_lasting_database_error_does_not_ask_for_patience(site, make_client):
    ungranted = site.account("SELECT ON flowdrop_session", "SELECT ON flowdrop_session_message")
    down = f"mysql://u@127.0.0.1:{free_port()}/d"
    for url, hint in ((ungranted, "doctor"), (down, "Try again shortly")):
        response = make_client(database_url=url).request(PATH)
        assert (response.status_code, response.json["code"]) == (503, "UNAVAILABLE")
        assert hint in response.json["error"]
        assert ("shortly" in response.text) == (url == down)
