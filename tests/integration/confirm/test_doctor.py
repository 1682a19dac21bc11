"""`doctor` names the reason why Drupal could not confirm."""

import pytest

from tests.support.drupal import CALLERS
from tests.support.processes import free_port

COOKIE = CALLERS["alice"]["Cookie"]
FROM_DRUPAL = {"X-Generator": "Drupal 11"}


@pytest.fixture
def doctor(run, drupal):
    """Returns the exit status and the lines of one level."""
    drupal.headers = FROM_DRUPAL

    def doctor(level, **settings):
        status, said = run("doctor", **{"drupal_url": drupal.url} | settings)
        assert COOKIE[-20:] not in said
        return status, " ".join(line for line in said.splitlines() if line.startswith(level))

    return doctor


def test_the_setting_is_advised(doctor):
    status, said = doctor("WARN", drupal_url="none")
    assert (status, "not asked to confirm" in said) == (0, True)


def test_it_asks_under_the_sites_public_name(doctor, drupal, site_file):
    path = site_file(urls=["http://other.test", "https://www.example.test"])
    assert "Drupal answers at" in doctor("OK", site_file=path, check_cookie=COOKIE)[1]
    assert {request["Cookie"] for request in drupal.requests} == {None}
    asked = [(r["Host"], r["X-Forwarded-Proto"]) for r in drupal.requests]
    assert (asked[0], len(set(asked))) == (("www.example.test", "https"), 2)


def test_each_of_the_sites_urls_is_tried(doctor, drupal, site_file):
    drupal.alter = lambda *_: 400 if drupal.requests[-1]["Host"] == "b.test" else None
    status, said = doctor("WARN", site_file=site_file(urls=["http://a.test", "http://b.test"]))
    assert (status, "Callers of http://b.test cannot be confirmed" in said) == (0, True)


@pytest.mark.parametrize(
    ("status", "headers", "cause"),
    [
        (409, {"X-FlowDrop-Sidecar": "0.3.0"}, "A sidecar answers"),
        (301, {"Location": "https://www.example.test/user"}, "not Drupal's answer"),
        (302, {"Location": "https://www.example.test/oauth2/start?rd=/user"}, "login gateway"),
        (302, {"Location": "https://sso.example.test/login"}, "login gateway"),
        (200, {"Content-Type": "text/html"}, "not as a working Drupal does"),
        (400, {}, "refuses the host www.example.test"),
        (404, {}, "answers 404"),
        (500, FROM_DRUPAL, "answers 500"),
    ],
)
def test_a_fault_of_the_address(doctor, drupal, site_file, status, headers, cause):
    drupal.alter, drupal.headers = lambda *_: status, headers
    exit_status, said = doctor("FAIL", site_file=site_file(urls=["https://www.example.test"]))
    assert (exit_status, cause in said) == (1, True), said


def test_a_fault_of_the_url(site, doctor, drupal, site_file):
    site.set_languages("de")
    assert "Cannot reach" in doctor("FAIL", drupal_url=f"http://127.0.0.1:{free_port()}")[1]
    assert "language prefix" in doctor("FAIL", drupal_url=f"{drupal.url}/de")[1]
    subdirectory = site_file(urls=["http://127.0.0.1/intranet"])
    assert "but the site's is /intranet" in doctor("FAIL", site_file=subdirectory)[1]


def test_plain_http_over_the_network_is_warned_of(doctor, site_file):
    # The wrong base path ends the check before any request.
    path = site_file(urls=["https://www.example.test/intranet"])
    assert "unencrypted" in doctor("WARN", drupal_url="http://web.test", site_file=path)[1]
    assert "unencrypted" not in doctor("WARN", site_file=path)[1]


def test_a_reviewers_key_is_warned_of(doctor):
    assert "The API key of user 6 gets 403" in doctor("WARN")[1]
