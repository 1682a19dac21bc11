from app.cli.doctor import public_url
from app.cli.site_client import Login, SiteClient
from app.settings.environment import load_settings
from tests.support.processes import environment
from tests.support.replay import Replay


def test_the_scheme_that_drupal_sees():
    settings = load_settings(environment(database_url="mysql://u@h/d"))
    with Replay(headers={"Location": "http://example.test/user/login"}) as drupal:
        client = SiteClient(settings, drupal.url, "https://example.test", Login())
        (finding,) = public_url._check_scheme(client)
    assert (finding.level.name, "HTTPS for HTTP" in finding.text) == ("FAIL", True)
