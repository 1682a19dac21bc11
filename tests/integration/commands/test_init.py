"""`init` on what its PHP script printed on real Drupal sites."""

import json
import shlex
import subprocess

import pytest

from app.cli.init.units import render_units
from db.connection.url import parse_url
from tests.support.drupal import OAUTH_KEY, SITE, alice_under, messages_path
from tests.support.processes import ROOT

URL = "https://www.example.com"


def described(name="plain"):
    return json.loads((SITE / "described" / f"{name}.json").read_text())


def settings_in(out):
    lines = shlex.split((out / "flowdrop-sidecar.env").read_text())
    return dict(line.removeprefix("FLOWDROP_").split("=", 1) for line in lines)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def init(run, out):
    def init(description, *more, url=URL):
        typed = "A notice from the site\n" + json.dumps(description)
        return run("init", "--from=-", f"--url={url}", f"--out={out}", *more, typed=typed)

    return init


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
def test_the_files_serve_the_site(site, init, out, make_client, name, base, path, seed, rita):
    description, url = described(name), parse_url(site.url)
    database = description["database"]
    database |= {"host": url.host, "port": url.port, "name": site.name, "client_host": "%"}
    database["tables"] = [row[0] for row in site.sql("SHOW TABLES")]
    description["oauth_public_key"] = str(OAUTH_KEY)
    assert init(description, url=URL + base)[0] == 0

    settings = settings_in(out)
    site.drop_later(parse_url(settings["DATABASE_URL"]).username)
    for statement in (out / "account.sql").read_text().splitlines():
        site.sql(statement)
    client = make_client(**{key.lower(): value for key, value in settings.items()})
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
    for secret in ("flowdrop-sidecar.env", "account.sql"):
        assert (out / secret).stat().st_mode & 0o777 == 0o600
    assert parse_url(settings_in(out)["DATABASE_URL"]).password not in said


def test_balancers_come_from_drupal_unless_it_trusts_whoever_connects(init, out):
    assert "--balancer" not in init(described("balancer"))[1]
    assert "127.0.0.2/32 1;" in (out / "nginx/flowdrop-http.conf").read_text()
    assert "--balancer" in init(described() | {"balancers": ["192.0.2.255"]}, "--force")[1]


def test_nothing_is_replaced_unless_asked(init, out):
    init(described())
    (out / "account.sql").unlink()
    before = settings_in(out)
    status, said = init(described())
    assert (status, "--force" in said, (out / "account.sql").exists()) == (1, True, False)
    assert settings_in(out) == before


def test_real_columns_become_the_setting(init, out):
    description = described()
    fields = description["storage"]["flowdrop_session_message"]["fields"]
    fields["content"]["column"] = "content__value"
    fields["created"] = fields.pop("timestamp") | {"column": "created"}
    assert init(description)[0] == 0
    assert settings_in(out)["COLUMNS"] == "message.content=content__value,message.timestamp=created"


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


def test_a_route_with_another_rule_is_warned_of(init):
    description = described()
    assert "not the sidecar's rule" not in init(description)[1]
    description["routes"][0]["requirements"]["_permission"] = "administer flowdrop"
    assert "not the sidecar's rule" in init(description, "--force")[1]


def test_check_reports_what_changed(init, run, out):
    init(described())

    def check(name):
        return run(
            "init", "--from=-", "--check", out / "site.json", typed=json.dumps(described(name))
        )

    assert check("plain") == (0, "The site file is up to date.\n")
    status, said = check("balancer")
    assert (status, "cookie differs" in said, "cors differs" in said) == (1, True, True)


def test_the_report_holds_only_storage_and_routes(run):
    said = run("init", "--from=-", "--report", typed=json.dumps(described()))[1]
    assert list(json.loads(said)) == ["drupal", "storage", "routes"]


def test_each_failure_names_its_cause_and_writes_nothing(run, init, out, tmp_path, program):
    php = program("php")
    root = tmp_path / "project"

    def fails(*more):
        status, said = run("init", root, "--url", URL, "--out", out, *more)
        assert status == 1
        return said

    assert "is not a Drupal root" in fails()
    (root / "web/core/lib").mkdir(parents=True)
    (root / "web/core/lib/Drupal.php").touch()
    (root / "web/autoload.php").write_text("<?php throw new Exception('no vendor folder');")
    assert "Cannot find PHP" in fails("--php-binary=no-such-php")
    assert "did not boot: Exception: no vendor folder" in fails(f"--php-binary={php}")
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
def test_deploy_holds_the_output_for_a_plain_site(run, out, proxy):
    assert run("proxy-config", proxy, "--out", out)[0] == 0
    shipped = {path.name: path.read_text() for path in (ROOT / "deploy" / proxy).iterdir()}
    assert {path.name: path.read_text() for path in out.iterdir()} == shipped


def test_deploy_holds_the_units_for_a_plain_site():
    units = render_units(
        "/opt/flowdrop-sidecar/bin/flowdrop-sidecar", "/etc/flowdrop-sidecar.env", {}
    )
    assert units == {path.name: path.read_text() for path in (ROOT / "deploy").glob("flowdrop-*")}


@pytest.mark.parametrize(
    "option", ["--balancer=any", "--php=a; b", "--log-dir=/a b", "--sidecar=a"]
)
def test_an_option_that_would_break_the_files_is_refused(run, out, option):
    assert (run("proxy-config", "nginx", "--out", out, option)[0], out.exists()) == (2, False)
