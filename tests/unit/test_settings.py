import pytest

from app.settings import SettingsError, load_settings
from db.connection.url import connect_arguments, parse_url
from tests.support.drupal import OAUTH_KEY
from tests.support.processes import environment

URL = "mysql://reader:hunter2@db/drupal"


def load(**settings):
    return load_settings(environment(**{"database_url": URL} | settings))


@pytest.mark.parametrize(
    ("name", "value", "hint"),
    [
        ("database_url", " ", "is not set"),
        ("database_url", "reader:hunter2@db", "mysql://user:password@host/name"),
        ("database_url", "postgres://reader:hunter2@db/drupal", "must start with"),
        ("database_url", "mysql://reader:hunter2@db", "database name"),
        ("database_url", "mysql://reader:a@hunter2@db/drupal", "percent-encode"),
        ("database_url", "mysql://reader:hunter2/drupal", "is not a database URL"),
        ("database_url", f"{URL}?sslmode=require", "ssl_ca"),
        ("database_url", f"{URL}?ssl=perhaps", "true or false"),
        ("database_url", f"{URL}?ssl_ca=/nowhere", "no file"),
        ("table_prefix", "a`b", "letters"),
        ("columns", "timestamp=sent_at", "message.timestamp=sent_at"),
        ("columns", "messages.id=x", "session, message, pipeline"),
        ("columns", "session.owner=x", "uid"),
        ("columns", "session.uid=a,session.uid=b", "two columns"),
        ("cookie_name", "SESSabc=hunter2", "name alone"),
        ("super_user", "maybe", "true or false"),
        ("proxy_hops", "-1", "0 to 10"),
        ("api_keys", "2:hunter2", "entry 1"),
        ("oauth_public_key", "hunter2", "readable file"),
        ("oauth_public_key", __file__, "RSA public key"),
        ("jwt_key", OAUTH_KEY, "FLOWDROP_JWT_ALGORITHM is HS256"),
        ("jwt_key", "/dev/null", "shorter"),
        ("jwt_algorithm", "none", "HS256"),
    ],
)
def test_a_bad_setting_is_named_without_its_secret(name, value, hint):
    with pytest.raises(SettingsError) as raised:
        load(**{name: value})
    assert f"FLOWDROP_{name.upper()}" in str(raised.value)
    assert hint in str(raised.value)
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    "typed", [f" {URL}\r", f'"{URL}"', f"'{URL}'", URL.replace("mysql", "mariadb")]
)
def test_a_url_as_people_type_it(typed):
    assert load(database_url=typed).database_url == load().database_url


def test_tls_is_verified_when_a_ca_is_given():
    def tls(query):
        return connect_arguments(parse_url(f"{URL}?{query}"))["ssl"]

    assert tls("charset=latin1") is None
    assert tls(f"ssl_ca={OAUTH_KEY}") == {"ca": str(OAUTH_KEY), "check_hostname": True}
    assert not tls(f"ssl_ca={OAUTH_KEY}&ssl_verify_identity=False")["check_hostname"]
