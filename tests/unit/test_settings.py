import json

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
        ("database_url", f"{URL}?sslfoo=require", "unknown option sslfoo"),
        ("database_url", f"{URL}?ssl-mode=strong", "a known mode for ssl-mode"),
        ("database_url", f"{URL}?ssl-mode=DISABLED&ssl_verify_identity=1", "both on and off"),
        ("database_url", f"{URL}#a-b", "table prefix"),
        ("site_file", "/nowhere", "readable file"),
        ("database_url", f"{URL}?ssl=perhaps", "true or false"),
        ("database_url", f"{URL}?ssl_ca=/nowhere", "no file"),
        ("drupal_url", "www.example.com", "with its scheme"),
        ("drupal_url", "https://admin:hunter2@example.com", "no login"),
        ("drupal_url", "https://example.com/?q=hunter2", "base URL"),
        ("drupal_url", "https://example.com:port", "base URL"),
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


@pytest.mark.parametrize(
    "typed",
    [
        f"{URL}?module=mysql#pre_",
        f"{URL}?serverVersion=8.0.32&charset=utf8mb4#pre_",
        *(
            f"{URL.replace('mysql', scheme)}#pre_"
            for scheme in ("mysql2", "pdo-mysql", "mysql+mysqldb")
        ),
        "jdbc:mysql://db/drupal?user=reader&password=hunter2&useUnicode=true#pre_",
    ],
)
def test_a_url_as_other_programs_print_it(typed):
    settings = load(database_url=typed)
    assert connect_arguments(settings.database_url) == connect_arguments(parse_url(URL))
    assert settings.table_prefix == "pre_"
    assert load(database_url=typed, table_prefix="own_").table_prefix == "own_"


def test_a_hash_in_a_password_is_no_prefix():
    settings = load(database_url=URL.replace("hunter2", "a#b"))
    assert (settings.database_url.password, settings.table_prefix) == ("a#b", "")


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        *((q, None) for q in ("charset=latin1", "ssl-mode=DISABLED", "ssl_verify_identity=false")),
        *((q, (False, False)) for q in ("ssl=true", "ssl-mode=REQUIRED", "tls=skip-verify")),
        *((q, (True, False)) for q in ("sslMode=VERIFY_CA", "ssl_verify_cert=1")),
        *(
            (q, (True, True))
            for q in (
                "ssl_verify_identity=true",
                "sslmode=verify-full",
                "sslaccept=strict",
                "tls=true",
                'ssl={"rejectUnauthorized":true}',
            )
        ),
    ],
)
def test_what_each_tls_option_verifies(query, expected):
    context = connect_arguments(parse_url(f"{URL}?{query}"))["ssl"]
    assert (context and (bool(context.verify_mode), context.check_hostname)) == expected


@pytest.mark.parametrize(
    ("content", "hint"),
    [
        ("{}", "format: Missing"),
        ('{"format": 2}', "reads format 1, not 2"),
        ('{"format": true}', "format: Not a valid integer"),
        ("[]", "The top level"),
        ('{"format": 1,}', "line 1 column 14"),
        ('{"format": 1, "urls": [], "urls": ["http://a"]}', "the key urls twice"),
        ('{"format": 1, "url": []}', "url: Unknown field"),
        ('{"format": 1, "urls": "https://a"}', "urls: Not a valid list"),
        ('{"format": 1, "urls": ["a.example"]}', "urls.0: Write a base URL"),
        ('{"format": 1, "super_user": "false"}', "super_user: Must be true or false"),
        ('{"format": 1, "cookie": {"domian": ""}}', "cookie.domian: Unknown field"),
        ('{"format": 1, "cors": {"origin_patterns": ["^a$"]}}', "with delimiters"),
        ('{"format": 1, "cors": {"origins": ["a\\nb"]}}', "cors.origins.0"),
        ('{"format": 1, "external": ["cache"]}', "external.0: Must be one of"),
        ('{"format": 1, "overrides": {"user.roles.a": {}}}', "user.roles.a: Unknown config"),
        ('{"format": 1, "overrides": {"user.role.a": {"is_admin": "no"}}}', "a.is_admin: Must be"),
        ('{"format": 1, "overrides": {"user.role.a": {"permission": []}}}', "permission: Unknown"),
        ('{"format": NaN}', "format: Not a valid integer"),
        (
            '{"format": 1, "overrides": {"user.role.a": {"permissions": ["a\\u00a0b"]}}}',
            "invisible",
        ),
        pytest.param("[" * 100_000, "is not JSON", id="nested"),
    ],
)
def test_a_bad_site_file_is_explained(tmp_path, content, hint):
    (tmp_path / "site.json").write_text(content)
    with pytest.raises(SettingsError, match="FLOWDROP_SITE_FILE") as raised:
        load(site_file=tmp_path / "site.json")
    assert hint in str(raised.value)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_site_file_as_windows_saves_it(tmp_path, encoding):
    text = '{"format": 1,\r\n"urls": [" HTTPS://Köln.example/a/ "]}\r\n'
    (tmp_path / "site.json").write_text(text, encoding)
    urls = load(site_file=tmp_path / "site.json").site_file.urls
    assert list(map(str, urls)) == ["https://xn--kln-sna.example/a"]


@pytest.mark.parametrize(
    "typed",
    [
        " https://example.com:8443/intranet/\r",
        "'HTTPS://Example.COM:8443/intranet/index.php'",
        "https://example.com:8443/intranet/api/flowdrop/",
    ],
)
def test_the_address_of_drupal_as_people_type_it(typed):
    assert load(drupal_url=typed).drupal_url == "https://example.com:8443/intranet"


@pytest.mark.parametrize(
    "typed",
    [
        "cost,téléphone",
        "cost,téléphone # legal",
        "cost,téléphone# legal, note",
        '"cost,téléphone" # legal',
        "Cost TÉLÉPHONE",
        "cost; téléphone;",
        "cost\ttéléphone\r\n",
        "cost|téléphone",
        "cost\uff0ctéléphone",
        "\u201ccost\u201d, \u201ctéléphone\u201d",
        "['cost', 'téléphone']",
        '["cost", "t\\u00e9l\\u00e9phone"] # legal',
        '["cost"], téléphone',
        '["cost"]\n["téléphone"]',
        "# money\ncost\n# privacy\ntéléphone",
    ],
)
def test_every_hidden_key_counts_however_the_list_is_written(typed):
    assert load(hidden_metadata_keys=typed).hidden_metadata_keys >= {"cost", "téléphone"}


def test_a_hidden_key_may_hold_a_space_or_a_bracket_and_a_comment_names_none():
    hidden = load(hidden_metadata_keys="credit card, tel[0] # legal").hidden_metadata_keys
    assert (hidden >= {"credit card", "tel[0]"}, "legal" in hidden) == (True, False)


def test_drupals_address_is_the_sites_url_or_must_be_given(tmp_path):
    urls = ["http://a.example", "https://b.example:8443/intranet/"]
    (tmp_path / "site.json").write_text(json.dumps({"format": 1, "urls": urls}))
    site = {"site_file": tmp_path / "site.json"}
    assert load(drupal_url="", **site).drupal_url == "https://b.example:8443/intranet"
    assert load(drupal_url="None", **site).drupal_url is None
    with pytest.raises(SettingsError, match=r"FLOWDROP_DRUPAL_URL is not set.*https://.* none"):
        load(drupal_url="")


def test_the_environment_outranks_the_site_files_settings(site_file):
    derived = {
        "FLOWDROP_TABLE_PREFIX": "pre_",
        "FLOWDROP_HISTORY_PAGES": "true",
        "FLOWDROP_COLUMNS": "message.content=text,message.tags=labels",
    }
    path = site_file(settings=derived)
    settings = load(site_file=path, history_pages="no", columns="message.tags=none")
    assert (settings.table_prefix, settings.history_pages) == ("pre_", False)
    assert settings.columns == {"message.content": "text", "message.tags": "none"}


@pytest.mark.parametrize(
    ("derived", "hint"),
    [
        ({"FLOWDROP_WRITE_DATABASE_URL": URL}, "Must be one of"),
        ({"FLOWDROP_TABLE_PREFIX": "a`b"}, "The site file's FLOWDROP_TABLE_PREFIX must be letters"),
    ],
)
def test_a_site_files_settings_are_checked(site_file, derived, hint):
    with pytest.raises(SettingsError, match=hint):
        load(site_file=site_file(settings=derived))
