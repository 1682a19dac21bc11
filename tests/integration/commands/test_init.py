"""`init` on what its PHP script printed on real Drupal sites."""

import json
import re
import subprocess

import pytest

from app.install import web_server
from app.install.proxy import ProxyOptions, render_proxy_files
from app.install.units import SHARED_PRUNE, Unit
from app.install.web_server import ask_site
from app.settings.site_file import SiteFile
from db.connection.url import parse_url
from tests.support.drupal import OAUTH_KEY, alice_under, messages_path
from tests.support.installation import (
    URL,
    contents,
    described,
    described_on,
    run_sql,
    settings_in,
    variables_in,
)
from tests.support.processes import ROOT
from tests.support.replay import Replay

JWT = {
    "algorithm": "HS512",
    "file": "../jwt.key",
    "base64_encoded": False,
    "strip_line_breaks": True,
}


def with_tokens(auth, **changes):
    providers = dict.fromkeys(("cookie", "oauth2", "jwt_auth"), True)
    description = described(oauth_public_key=str(OAUTH_KEY), jwt=JWT, auth_providers=providers)
    description |= changes
    for route in description["routes"]:
        route["auth"] = auth
    return description


@pytest.mark.server
@pytest.mark.parametrize(
    ("name", "base", "path", "seed", "rita"),
    [
        ("plain", "", "", "www.example.com", 200),
        ("subdirectory", "/intranet", "/intranet/index.php", "www.example.com/intranet", 200),
        ("balancer", "", "", ".example.com", 200),
        ("role-override", "", "", "www.example.com", 403),
    ],
)
def test_the_files_serve_the_site(
    site, init, out, make_client, cleanup, name, base, path, seed, rita
):
    description = described_on(site, name) | {"oauth_public_key": str(OAUTH_KEY)}
    description["auth_providers"]["oauth2"] = True
    for route in description["routes"]:
        route["auth"].append("oauth2")
    assert init(description, url=URL + base)[0] == 0
    run_sql(site, out / "account.sql")
    settings = {"oauth_public_key": ""} | variables_in(out)
    assert settings_in(out)["drupal_url"] == URL + base
    drupal = cleanup.enter_context(Replay(client=make_client(**settings)))
    client = make_client(**settings, drupal_url=drupal.url + base)
    sent = {"Host": "www.example.com", "X-Forwarded-Proto": "https"}
    path += messages_path(1)
    assert client.request(path, sent | alice_under(seed, "https")).status_code == 200
    assert client.request(path, "token alice chat:own", extra=sent).status_code == 200
    site.give_role(2, "reviewer")
    others = path.replace("0001/", "0004/")
    assert client.request(others, sent | alice_under(seed, "https")).status_code == rita


def test_what_reaches_the_proxy_files_and_the_unit(init, out):
    status, said = init(described("subdirectory"), url=f"{URL}/intranet/")
    assert (status, f"include {out}/nginx/flowdrop-server.conf;" in said) == (0, True)
    routes = (out / "nginx/flowdrop-http.conf").read_text()
    assert r"/intranet(?:/index\.php)?(?:/de)?/api/flowdrop/sessions/" in routes
    assert "/status" not in routes
    assert "messages/ID/status" in said
    unit = (out / "flowdrop-sidecar.service").read_text()
    assert f"LoadCredential=FLOWDROP_SITE_FILE:{out}/site.json" in unit
    for secret in (
        "flowdrop-sidecar.env",
        "account.sql",
        "proxy-secret",
        "nginx/flowdrop-http.conf",
        "apache/flowdrop-global.conf",
    ):
        assert (out / secret).stat().st_mode & 0o777 == 0o600
    assert parse_url(settings_in(out)["database_url"]).password not in said


def test_balancers_come_from_drupal_unless_it_trusts_whoever_connects(init, refresh, out):
    assert "--balancer" not in init(described("balancer"))[1]
    assert "127.0.0.2/32 1;" in (out / "nginx/flowdrop-http.conf").read_text()
    assert "--balancer" in refresh(described(balancers=["192.0.2.255"]))[1]


def test_an_installation_is_left_to_refresh(init, out):
    init(described())
    (out / "account.sql").unlink()
    before = contents(out)
    status, said = init(described())
    assert (status, f"refresh {out}`" in said, contents(out)) == (1, True, before)


def test_other_files_in_the_way_are_named_and_kept(init, out):
    out.mkdir()
    (out / "account.sql").write_text("-- Mine")
    status, said = init(described())
    assert (status, "already has account.sql. Move" in said) == (1, True)
    assert contents(out) == {"account.sql": b"-- Mine"}


def test_the_operators_environment_file_is_completed(init, out):
    out.mkdir()
    (out / "flowdrop-sidecar.env").write_text("FLOWDROP_POOL_SIZE=4\n")
    assert init(described())[0] == 0
    assert {"pool_size", "database_url"} <= settings_in(out).keys()
    assert (out / "flowdrop-sidecar.env").stat().st_mode & 0o777 == 0o600


def test_an_environment_file_for_another_database_must_be_confirmed(init, out):
    out.mkdir()
    (out / "flowdrop-sidecar.env").write_text("FLOWDROP_DATABASE_URL=mysql://me:pw@db/shop\n")
    status, said = init(described())
    assert (status, "The database differs" in said) == (1, True)
    assert init(described(), "--database-moved")[0] == 0


def test_real_columns_become_the_setting(init, out):
    description = described()
    fields = description["storage"]["flowdrop_session_message"]["fields"]
    fields["content"]["column"] = "content__value"
    fields["created"] = fields.pop("timestamp") | {"column": "created"}
    assert init(description)[0] == 0
    assert settings_in(out)["columns"] == "message.content=content__value,message.timestamp=created"


@pytest.mark.parametrize(
    ("field", "change", "cause"),
    [
        ("metadata", {"serialized": True}, "metadata is PHP-serialized"),
        ("node_id", {"table": "flowdrop_session_message__node_id"}, "message.node_id=none"),
        ("timestamp", {"column_type": "varchar"}, "not as an integer"),
    ],
)
def test_storage_that_cannot_be_read_is_named(init, out, field, change, cause):
    description = described()
    description["storage"]["flowdrop_session_message"]["fields"][field] |= change
    status, said = init(description)
    assert (status, cause in said, out.exists()) == (1, True, False)


@pytest.mark.parametrize(
    ("requirements", "warns"),
    [
        ({}, False),
        ({"_custom_access": "\\Drupal\\flowdrop_session\\Access::view", "_format": "json"}, False),
        ({"_custom_access": "flowdrop_playground.access:check", "_permission": None}, False),
        ({"_custom_access": "\\Drupal\\group\\Access::view"}, True),
        ({"_permission": "administer flowdrop"}, True),
        ({"_role": "reviewer"}, True),
    ],
)
def test_only_a_route_with_another_rule_is_warned_of(init, requirements, warns):
    description = described()
    route = description["routes"][0]
    route["requirements"] = {k: v for k, v in (route["requirements"] | requirements).items() if v}
    assert ("not the sidecar's rule" in init(description)[1]) == warns


@pytest.mark.server
def test_a_site_with_consumers_but_no_simple_oauth(site, init, out, run):
    site.sql("DROP TABLE oauth2_token, oauth2_token__scopes")
    site.sql("ALTER TABLE consumer_field_data DROP COLUMN user_id")
    assert re.search("Missing tables.*consumer_field_data(?s:.*)run `refresh`", run("doctor")[1])
    assert init(described_on(site))[0] == 0
    run_sql(site, out / "account.sql")
    assert "consumer" not in (out / "account.sql").read_text()


def test_the_cache_modules_that_were_checked_are_recorded(init, out):
    assert "A cache module is on" in init(described(cache_modules=["redis"]))[1]
    site_file = json.loads((out / "site.json").read_text())
    assert (site_file["external"], site_file["cache_modules"]) == ([], ["redis"])


def test_simple_oauths_own_policy_is_no_access_hook(init, out):
    said = init(described(access_hooks=["group", "simple_oauth"]))[1]
    assert "cannot see: group." in said
    assert json.loads((out / "site.json").read_text())["access_hooks"] == ["group"]


@pytest.mark.parametrize(
    ("auth", "changes", "turned_on"),
    [
        (["cookie", "oauth2", "jwt_auth"], {}, {"oauth_public_key", "jwt_key"}),
        (["cookie", "oauth2"], {}, {"oauth_public_key"}),
        (["cookie", "jwt_auth"], {}, {"jwt_key"}),
        (None, {}, {"oauth_public_key", "jwt_key"}),
        (None, {"auth_providers": {"oauth2": True, "jwt_auth": False}}, {"oauth_public_key"}),
        (["oauth2", "jwt_auth"], {"auth_providers": {"jwt_auth": False}}, {"jwt_key"}),
        (None, {"overrides": {"simple_oauth.oauth2_scope.a": {"umbrella": True}}}, {"jwt_key"}),
    ],
)
def test_only_tokens_that_drupal_takes_are_turned_on(init, out, auth, changes, turned_on):
    said = init(with_tokens(auth, **changes))[1]
    settings = settings_in(out)
    assert settings.keys() & {"oauth_public_key", "jwt_key"} == turned_on
    assert said.count("must stay unset") == 2 - len(turned_on)
    if "jwt_key" in turned_on:
        assert settings["jwt_key"] == "/var/www/drupal/jwt.key"


def test_cors_for_every_origin_needs_no_valid_pattern(init, refresh):
    cors = {"origins": ["*"], "origin_patterns": ["*"], "credentials": True, "exposed_headers": []}
    assert init(described(cors=cors))[0] == 0
    status, said = refresh(described(cors=cors | {"origins": ["https://a"]}))
    assert (status, "a pattern with delimiters" in said) == (1, True)


def test_languages_by_domain_add_their_hosts(init, out):
    domains = {"en": "www.example.com", "de": "DE.example.com", "fr": "https://example.fr:8443"}
    negotiation = {"url": {"source": "domain", "domains": domains | {"it": ""}}}
    init(described(language_negotiation=negotiation), url=f"{URL}/intranet")
    hosts = ("www.example.com", "de.example.com", "example.fr")
    assert json.loads((out / "site.json").read_text())["urls"] == [
        f"https://{host}/intranet" for host in hosts
    ]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("form", [{"sort_keys": True}, {"sort_keys": True, "indent": 2}])
def test_saved_output_is_read_however_it_was_saved(init, run, out, tmp_path, encoding, form):
    init(described("balancer"))
    text = 'A notice: {"a": 1}\n' + json.dumps(described("balancer"), **form) + "\nDone."
    (tmp_path / "saved").write_text(text, encoding, newline="\r\n")
    assert run("refresh", out, "--check", "--from", tmp_path / "saved")[0] == 0


@pytest.mark.parametrize(
    ("raw", "cause"),
    [
        ("", "not the script's output: (nothing)"),
        ("ssh: no route to host", "not the script's output: ssh: no route"),
        (json.dumps(described())[:900], "cut off"),
        (json.dumps(described(), sort_keys=True)[:3000], "cut off"),
        ('{"flowdrop_sidecar": 1, "drupal": "11"}', "lacks a valid docroot, site_path"),
        (json.dumps(described(routes=None, overrides=[])), "lacks a valid overrides, routes"),
        (json.dumps(described(database={})), "lacks a valid type, prefix"),
        ('{"flowdrop_sidecar": 2}', "later release"),
        ("x" * 5_000_000, "larger than 4 MiB"),
    ],
    ids=lambda value: value[:20],
)
def test_other_input_gets_its_true_cause(run, raw, cause):
    status, said = run("init", "--from=-", "--report", typed=raw)
    assert (status, cause in said, "did not boot" in said) == (1, True, False)


@pytest.mark.parametrize(
    ("folder", "lines"),
    [
        ("/run/mysqld", set()),
        ("/tmp", {"BindReadOnlyPaths=/tmp"}),
        ("/home/db/run", {"BindReadOnlyPaths=/home/db/run", "ProtectHome=tmpfs"}),
    ],
)
def test_the_unit_shows_what_its_sandbox_would_hide(folder, lines):
    url = f"mysql://u:p@localhost/d?unix_socket={folder}/mysql.sock"
    for unit in (
        Unit("/opt/x", ["/etc/x.env"], {"FLOWDROP_DATABASE_URL": url}),
        Unit("/opt/x", ["/etc/x.env"], code_folders=["/usr", folder]),
    ):
        for text in (unit.serve(), unit.prune("nightly", "30")["nightly.service"]):
            assert set(re.findall(r"^(?:Bind.*|ProtectHome=tmpfs)", text, re.M)) == lines


def test_output_from_before_0_3_must_be_saved_again(init, out):
    description = described()
    for key in ("site_path", "host", "auth_providers"):
        del description[key]
    status, said = init(description)
    assert (status, "Save it again" in said, out.exists()) == (1, True, False)


def test_the_report_holds_only_storage_and_routes(run):
    said = run("init", "--from=-", "--report", typed=json.dumps(described()))[1]
    assert list(json.loads(said)) == ["drupal", "storage", "routes"]


def test_each_failure_names_its_cause_and_writes_nothing(init, out):
    assert "no FlowDrop sessions" in init(described() | {"storage": {}})[1]
    assert "uses pgsql" in init(described() | {"database": {"type": "pgsql"}})[1]
    assert "language prefix" in init(described("subdirectory"), url=f"{URL}/de")[1]
    assert not out.exists()


def test_the_script_can_be_run_elsewhere(run, program, tmp_path):
    script = run("init", "--print-script")[1]
    done = subprocess.run(
        [program("php"), "--", tmp_path], input=script, capture_output=True, text=True
    )
    assert "autoload.php" in run("init", "--from=-", "--report", typed=done.stdout)[1]


@pytest.mark.parametrize("proxy", ["nginx", "apache"])
def test_deploy_holds_the_files_for_a_plain_site_without_a_secret(proxy):
    shipped = {path.name: path.read_text() for path in (ROOT / "deploy" / proxy).iterdir()}
    assert render_proxy_files(proxy, SiteFile(), (), ProxyOptions()) == shipped


@pytest.mark.parametrize("proxy", ["nginx", "apache"])
def test_proxy_config_makes_a_secret_and_spares_drupals_routes(site, run, out, proxy):
    def secrets():
        assert run("proxy-config", proxy, "--out", out)[0] == 0
        by_path = {
            path: set(re.findall("[0-9a-f]{32}", path.read_text())) for path in out.iterdir()
        }
        assert {path.stat().st_mode & 0o777 for path in by_path if by_path[path]} == {0o600}
        return set().union(*by_path.values())

    site.sql("CREATE TABLE router (path VARCHAR(255))")
    site.insert("router", {"path": "/api/v1/stats/visits"}, {"path": "/node/{node}"})
    assert len(secrets() | secrets()) == 2
    text = "".join(path.read_text() for path in out.iterdir())
    assert ("stats/visits" in text, "/node" in text) == (True, False)


def test_message_hooks_and_clashing_routes_reach_the_site_file(init, out):
    clashing = [
        *("/api/flowdrop/sessions/{id}/messages/stream", "/api/v1/Stats/visits/{period}"),
        *("/api/v1/chatmessage", "/api/{version}/stats/{name}", "/flowdrop-history/old"),
    ]
    harmless = ["/api/v1/stats", "/api/v1/stats/a/b", "/api/v2/stats/a", "/{a}/{b}/{c}", "/{a}/x"]
    said = init(described(message_hooks=["redact"], paths=clashing + harmless))[1]
    site_file = json.loads((out / "site.json").read_text())
    assert (site_file["message_hooks"], site_file["other_routes"]) == (["redact"], clashing)
    assert ("can hide single messages: redact" in said, clashing[1] in said) == (True, True)


def test_an_address_on_loopback_is_preferred_where_drupal_answers(init, refresh, out, monkeypatch):
    monkeypatch.setattr(web_server, "ask_site", ask_site)
    with Replay(lambda *_: 302) as proxy:
        init(described(), url=f"http://www.example.com:{proxy.server_port}")
    assert proxy.requests[0]["Host"] == "www.example.com"
    assert (settings_in(out)["drupal_url"], refresh(described(), "--check")[0]) == (proxy.url, 0)
    with Replay(lambda *_: 302, {"Content-Type": "text/html"}) as balancer:
        refresh(described(), f"--url=http://www.example.com:{balancer.server_port}")
    assert settings_in(out)["drupal_url"] == f"http://www.example.com:{balancer.server_port}"


def test_deploy_holds_the_units_for_a_plain_site():
    unit = Unit("/opt/flowdrop-sidecar/bin/flowdrop-sidecar", ["/etc/flowdrop-sidecar.env"])
    assert {"flowdrop-sidecar.service": unit.serve(), **unit.prune(SHARED_PRUNE, "%i")} == {
        path.name: path.read_text() for path in (ROOT / "deploy").glob("flowdrop-*")
    }


@pytest.mark.parametrize("option", ["--balancer=any", "--sidecar=a"])
def test_an_option_that_would_break_the_files_is_refused(run, out, option):
    assert (run("proxy-config", "nginx", "--out", out, option)[0], out.exists()) == (2, False)
