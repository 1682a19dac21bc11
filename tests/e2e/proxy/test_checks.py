"""`doctor` and `compare` on a running sidecar and proxy."""

import pytest

from tests.support.drupal import CALLERS
from tests.support.replay import Replay

COOKIE = CALLERS["alice"]["Cookie"]


@pytest.mark.parametrize("kind", ["nginx"])
def test_every_language_must_be_routed(site, run, serve, site_file, start_proxy):
    site.set_languages("de")
    sidecar, keys = serve(), {"urls": ["http://127.0.0.1"]}
    for languages, verdict in (((), "under /de was not served"), (("de",), "Ready to serve")):
        url = f"http://127.0.0.1:{start_proxy(sidecar, languages=languages).port}/de"
        assert verdict in run("doctor", "--url", url, site_file=site_file(**keys))[1]


def test_a_poll_must_be_answered_by_the_sidecar(run, serve):
    status, said = run("doctor", "--url", f"http://127.0.0.1:{serve().port}", check_cookie=COOKIE)
    assert (status, "The sidecar gets the polls" in said, "A sidecar answered" in said) == (
        *(1, True, True),
    )
    with Replay() as drupal:
        status, said = run("doctor", "--url", drupal.url, check_cookie=COOKIE.split("=")[1])
    assert (status, "not served by the sidecar (status 404)" in said) == (1, True)


@pytest.mark.parametrize("kind", ["nginx"])
def test_the_cause_of_a_502_or_503_is_named(site, run, serve, start_proxy):
    def said(proxy):
        status, said = run("doctor", "--url", f"http://127.0.0.1:{proxy.port}", check_cookie=COOKIE)
        assert (status, "balancer" in said) == (1, False), said
        causes = ("PHP is running", "cannot reach the sidecar", "does not route")
        return [cause for cause in causes if cause in said]

    sidecar = serve()
    sound, no_php = start_proxy(sidecar), start_proxy(sidecar)
    no_php.php.kill()
    assert said(no_php) == ["PHP is running"]
    bypassed = start_proxy(sidecar, server={"above": "rewrite ^/api /index.php last;"})
    assert said(bypassed) == ["does not route"]
    sidecar.kill()
    assert said(sound) == ["cannot reach the sidecar"]
    assert said(no_php) == ["PHP is running", "cannot reach the sidecar"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"server": {"above": "set $client $remote_addr;"}}, "above any `if` or `set`"),
        ({"secret": ""}, "lack a secret"),
    ],
)
@pytest.mark.parametrize("kind", ["nginx"])
def test_a_proxy_that_cannot_carry_the_address_gets_no_login(run, start_confirming, options, cause):
    proxy = start_confirming(**options)
    status, said = run("doctor", "--url", f"http://127.0.0.1:{proxy.port}", check_cookie=COOKIE)
    assert (status, cause in said) == (1, True), said
    assert not [path for path in proxy.drupal_requests() if "5e551000" in path]


@pytest.mark.parametrize("kind", ["nginx"])
def test_an_address_that_passes_the_proxy_by_is_a_fault(run, serve, start_proxy):
    with Replay() as drupal:
        proxy = start_proxy(serve(drupal_url=drupal.url))
        status, said = run("doctor", "--url", f"http://127.0.0.1:{proxy.port}")
    assert (status, "does not meet the include line" in said) == (1, True)


def test_an_answer_from_a_sidecar_fails(run, serve):
    status, said = run("compare", f"http://127.0.0.1:{serve().port}/", check_cookie=COOKIE)
    assert (status, "A sidecar answered" in said) == (1, True)
