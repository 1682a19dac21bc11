import pytest

from tests.support.drupal import CALLERS, session_uuid
from tests.support.processes import free_port
from tests.support.replay import Replay

COOKIE = CALLERS["alice"]["Cookie"]


@pytest.fixture
def compare(run):
    def compare(alter=lambda *_: None):
        with Replay(alter) as drupal:
            status, said = run("compare", drupal.url, check_cookie=COOKIE)
        for private in ("order 4711", "Line 1", "ALTERED", COOKIE[-20:]):
            assert private not in said
        return status, said

    return compare


def each_row(change):
    def alter(path, status, body):
        for row in body["data"] if isinstance(body.get("data"), list) else ():
            change(row)

    return alter


@pytest.mark.sql
def test_the_recorded_answers_match(compare):
    status, said = compare()
    assert (status, "ifferences" in said) == (0, False)
    assert "on 6 sessions" in said


@pytest.mark.parametrize(
    ("alter", "report"),
    [
        (each_row(lambda row: row.update(content="ALTERED")), "data.content: another value"),
        (
            each_row(lambda row: row["metadata"].update({"ALTERED words": 1})),
            "data.metadata.(other key): only from Drupal",
        ),
        (lambda _, status, __: 200 if status == 403 else None, "Drupal 200, sidecar 403"),
    ],
)
def test_a_difference_is_reported_by_key(compare, alter, report):
    status, said = compare(alter)
    assert status == 1
    assert report in said.split("Differences:")[1].split("Harmless")[0]


@pytest.mark.parametrize("refusal", [403, 404])
def test_serving_what_drupal_refuses_comes_first(compare, refusal):
    def alter(path, status, body):
        body["sessionStatus"] = "other"
        return refusal if session_uuid(6) in path else None

    status, said = compare(alter)
    assert status == 1
    assert said.index("refused by Drupal") < said.index(f"Drupal {refusal}, sidecar 200")
    assert said.index(f"Drupal {refusal}, sidecar 200") < said.index("Differences:")


def test_harmless_differences_are_listed_apart(compare):
    def change(row):
        row.pop("origin", None)
        row["metadata"] = row["metadata"] or []
        row["tags"] = [*row.get("tags", []), {"label": "no id"}]
        row["id"] = row.pop("id")

    def alter(path, status, body):
        each_row(change)(path, status, body)
        if body.get("data") == []:
            body["hasOlder"] = not body["hasOlder"]
        return 404 if status == 403 or "/playground" not in path else None

    status, said = compare(alter)
    assert status == 0, said
    notes = ("origin", "PHP's []", "sanitized", "key order", "Drupal 404, sidecar 403")
    for note in (*notes, "empty page", "lacks this route"):
        assert note in said.split("Harmless differences:")[1]


def test_a_row_that_changed_between_the_reads_is_retried(site, compare):
    site.sql("UPDATE flowdrop_session_message SET status = 'pending' WHERE session_id = 6")

    def finish(*_):
        site.sql("UPDATE flowdrop_session_message SET status = 'completed' WHERE session_id = 6")

    assert compare(finish)[0] == 0


def test_comparing_nothing_fails(run):
    with Replay(lambda *_: 403) as drupal:
        status, said = run("compare", drupal.url, check_cookie="expired")
    assert (status, "Nothing was compared" in said) == (1, True)


def test_a_prompted_cookie_and_a_host_override_reach_the_origin(run):
    cookie = CALLERS["alice_https"]["Cookie"]
    with Replay() as drupal:
        typed = f"Cookie: {cookie} \n"
        status, said = run("compare", drupal.url, "--host", "www.example.test", typed=typed)
    assert status == 0, said
    sent = {(r["Host"], r["X-Forwarded-Proto"], r["Cookie"]) for r in drupal.requests}
    assert sent == {("www.example.test", "https", cookie)}


def test_a_token(run):
    with Replay() as drupal:
        token = CALLERS["token alice chat:own"]["Authorization"]
        assert run("compare", drupal.url, check_token=token)[0] == 0
    assert drupal.requests[0]["Authorization"] == token


def test_a_wrong_url_is_explained(run):
    assert "Cannot reach" in run("compare", f"127.0.0.1:{free_port()}", check_cookie=COOKIE)[1]
    assert "https://www.example.com" in run("compare", "ftp://", check_cookie=COOKIE)[1]


def test_cors_headers_are_compared(run, site_file):
    with Replay(headers={"Access-Control-Allow-Origin": "https://app.example"}) as drupal:
        status, said = run("compare", drupal.url, check_cookie=COOKIE)
        assert (status, "CORS header Access-Control-Allow-Origin" in said) == (1, True)
        path = site_file(cors={"origins": ["https://app.example"]})
        assert run("compare", drupal.url, check_cookie=COOKIE, site_file=path)[0] == 0


def test_a_wrong_cookie_name_is_named_as_the_cause(run):
    with Replay() as drupal:
        status, said = run("compare", drupal.url, check_cookie=COOKIE.replace("SESS", "SESS0"))
    assert (status, "The cookie's name is the cause" in said) == (1, True)


def test_a_session_of_each_workflow_is_tried(site, run, make_client):
    for number in range(100, 110):
        site.add_session(number, workflow_id="newer")
        site.add_message(number, 1)
    with Replay(
        lambda path, *_: 403 if session_uuid(6) in path else None, client=make_client()
    ) as drupal:
        status, said = run("compare", drupal.url, "--sessions=1", check_cookie=COOKIE)
    assert (status, "refused by Drupal" in said, session_uuid(6) in said) == (1, True, True)


@pytest.mark.parametrize("gateway", ["/oauth2/start", "https://sso.example.test/login"])
def test_a_login_gateway_is_not_taken_for_drupal(run, gateway):
    with Replay(lambda *_: 302, {"Location": gateway, "Content-Type": "text/html"}) as proxy:
        status, said = run("compare", proxy.url, check_cookie=COOKIE)
    assert (status, "login gateway" in said, len(proxy.paths)) == (1, True, 1)


def test_a_redirect_to_a_language_is_followed(site, run, client):
    site.set_languages("en")

    def redirect(path, *_):
        drupal.headers["Location"] = f"/en{path}"
        return None if path.startswith("/en/") else 302

    with Replay(redirect, client=client) as drupal:
        assert run("compare", drupal.url, check_cookie=COOKIE)[0] == 0


def test_a_login_from_another_address_is_sent_only_on_request(site, run):
    site.sql("UPDATE sessions SET hostname = '203.0.113.9'")
    with Replay() as drupal:
        status, said = run("compare", drupal.url, check_cookie=COOKIE)
        assert (status, "came from 203.0.113.9" in said, drupal.paths) == (1, True, [])
        assert run("compare", drupal.url, "--any-address", check_cookie=COOKIE)[0] == 0
