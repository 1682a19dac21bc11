"""Living with an installation: changes to the site, the operator's own lines, and a second site."""

import json
import re
import shutil
import socket
from pathlib import Path

import pytest

from app.cli.init import neighbours
from db.connection.url import parse_url
from tests.compat.test_installed import RELEASED
from tests.support.drupal import OAUTH_KEY
from tests.support.installation import contents, described, described_on, run_sql, settings_in

OWN_LINES = """
# The team's own. Don't lose them.
export FLOWDROP_WRITE_DATABASE_URL="mysql://writer:s3cret@db/d11"
FLOWDROP_API_KEYS='2:aaaa,
FLOWDROP_TABLE_PREFIX=inside a value'
FLOWDROP_JWT_KEY=/etc/keys/jwt
FLOWDROP_HISTORY_PAGES=yes
FLOWDROP_HIDDEN_METADATA_KEYS=prompt"""


def append(path, text):
    path.write_text(path.read_text() + text)


def password(out, name="flowdrop-sidecar.env"):
    return next(
        parse_url(v).password for k, v in settings_in(out, name).items() if "database_url" in k
    )


def commands(text):
    return [line.strip() for line in text.splitlines() if re.match(" {5}[^ ]", line)]


def message_fields(description):
    return description["storage"]["flowdrop_session_message"]["fields"]


@pytest.fixture
def with_oauth(tmp_path):
    description = described(oauth_public_key=shutil.copy(OAUTH_KEY, tmp_path))
    description["auth_providers"]["oauth2"] = True
    for route in description["routes"]:
        route["auth"].append("oauth2")
    return description


@pytest.mark.parametrize(
    ("change", "subject", "actions"),
    [
        (
            lambda site: site["routes"][0]["requirements"].update(
                _permission="administer flowdrop"
            ),
            "route /api/flowdrop/playground/sessions/{uuid}/messages differs",
            "",
        ),
        (
            lambda site: site["language_negotiation"]["url"]["prefixes"].update(de="de"),
            "list of languages differs",
            "nginx apachectl (set",
        ),
        (
            lambda site: message_fields(site)["node_id"].update(column="node"),
            "column message.node_id differs",
            "systemctl",
        ),
        (lambda site: message_fields(site).pop("node_id"), "column message.node_id differs", ""),
        (lambda site: Path(site["oauth_public_key"]).write_text("new"), "key file", "systemctl"),
        (
            lambda site: site["routes"][0].update(auth=["cookie"]),
            "FLOWDROP_OAUTH_PUBLIC_KEY differs",
            "cp systemctl systemctl",
        ),
        (lambda site: site.update(super_user=False), "super_user differs", "systemctl"),
        (lambda site: site["database"]["tables"].append("oauth2_token"), "account.sql", "mysql"),
        (lambda site: site["database"].update(port=3307), ":***@127.0.0.1:3307", "systemctl"),
    ],
)
def test_each_change_is_seen_and_applied(init, refresh, out, with_oauth, change, subject, actions):
    init(with_oauth)
    before, secret = contents(out), password(out)
    assert refresh(with_oauth, "--check")[0] == 0
    change(with_oauth)
    status, said = refresh(with_oauth, "--check")
    assert (status, subject in said, secret in said) == (1, True, False), said
    assert contents(out) == before

    status, said = refresh(with_oauth)
    assert (status, [line.split()[0] for line in commands(said)]) == (0, actions.split())
    assert password(out) == secret
    assert refresh(with_oauth, "--check")[0] == 0
    assert not list(out.rglob("*.old"))


def test_options_are_remembered_until_they_are_given_again(init, refresh, out):
    options = ("--sidecar=10.0.0.5:9000", "--balancer=10.1.0.0/16")
    init(described(), *options, "--history-pages", "--columns=message.node_id=none")
    before = contents(out)
    assert refresh(described())[1].endswith("is up to date.\n")
    assert contents(out) == before
    refresh(described(), "--sidecar=10.0.0.6:9000", "--no-history-pages")
    text = (out / "nginx/flowdrop-http.conf").read_text()
    present = [part in text for part in ("10.0.0.5", "10.0.0.6", "10.1.0.0/16", "flowdrop-history")]
    assert present == [False, True, True, False]
    assert settings_in(out)["columns"] == "message.node_id=none"


@pytest.mark.parametrize("options", [(), ("--new-password",)])
def test_the_operators_lines_are_theirs(init, refresh, out, with_oauth, options):
    init(with_oauth)
    environment, secret = out / "flowdrop-sidecar.env", password(out)
    append(environment, "FLOWDROP_COLUMNS=message.origin=none" + OWN_LINES)
    changed = described()
    message_fields(changed)["content"]["column"] = "text"
    status, said = refresh(changed, *options)
    assert (status, "systemctl restart" in said, "s3cret" in said) == (0, True, False)

    assert environment.read_text().endswith(OWN_LINES + "\n")
    assert environment.stat().st_mode & 0o777 == 0o600
    settings = settings_in(out)
    assert settings["columns"] == "message.content=text,message.origin=none"
    assert "oauth_public_key" not in settings
    assert (password(out) == secret) == (not options)
    assert "flowdrop-history" in (out / "nginx/flowdrop-http.conf").read_text()
    unit = (out / "flowdrop-sidecar.service").read_text()
    assert "LoadCredential=FLOWDROP_JWT_KEY:/etc/keys/jwt" in unit

    assert refresh(changed, "--check")[0] == 0
    refresh(described())
    assert settings_in(out)["columns"] == "message.origin=none"


def test_an_account_of_the_operators_is_never_altered_or_dropped(init, out):
    out.mkdir()
    (out / "flowdrop-sidecar.env").write_text("FLOWDROP_DATABASE_URL=mysql://drupal:pw@db/d11\n")
    assert "a login of your own" in init(described())[1]
    assert settings_in(out)["database_url"] == "mysql://drupal:pw@db/d11"
    assert "USER" not in (out / "account.sql").read_text() + (out / "uninstall.sql").read_text()


def test_an_edited_file_is_kept_beside_the_new_one(init, refresh, out):
    init(described())
    append(out / "nginx/flowdrop-server.conf", "# Mine\n")
    assert refresh(described(), "--check")[0] == 1
    assert "nginx/flowdrop-server.conf.old" in refresh(described())[1]
    assert (out / "nginx/flowdrop-server.conf.old").read_text().endswith("# Mine\n")


@pytest.mark.parametrize("failure", [OSError(28, "No space left"), KeyboardInterrupt()])
@pytest.mark.parametrize("step", ["write_text", "replace"])
def test_a_failure_midway_leaves_the_old_files(init, refresh, out, monkeypatch, step, failure):
    init(described())
    before, real = contents(out), getattr(Path, step)

    def fail_on_the_proxy_files(path, *arguments):
        if path.name == ".flowdrop-http.conf.new":
            raise failure
        return real(path, *arguments)

    monkeypatch.setattr(Path, step, fail_on_the_proxy_files)
    assert refresh(described("balancer"), "--new-password", "--retention=30")[0] == 1
    assert contents(out) == before


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        ("{", "is damaged"),
        ('{"format": 2}', "later release"),
        ('{"format": 1, "options": {}}', "has no urls"),
        ('{"format": 1, "options": {"sidecars": ["a; b"]}}', "damaged: sidecars: write HOST:PORT"),
    ],
)
def test_a_damaged_record_is_named(init, refresh, out, record, cause):
    assert "not a folder that `init` wrote" in refresh(described())[1]
    init(described())
    (out / "installation.json").write_text(record)
    status, said = refresh(described())
    assert (status, cause in said) == (1, True)


@pytest.mark.server
def test_a_new_password_and_the_uninstall(site, init, refresh, out, make_client):
    def status(url):
        return make_client(database_url=url, oauth_public_key="").status(1)

    init(described_on(site))
    run_sql(site, out / "account.sql")
    old = settings_in(out)["database_url"]
    said = refresh(described_on(site), "--new-password")[1]
    assert [line.split()[0] for line in commands(said)] == ["mysql", "systemctl"]
    run_sql(site, out / "account.sql")
    new = settings_in(out)["database_url"]
    assert (status(old), status(new)) == (503, 200)
    run_sql(site, out / "uninstall.sql")
    assert status(new) == 503


@pytest.mark.server
@pytest.mark.parametrize("has_cache", [True, False])
def test_retention_has_an_account_that_the_service_lacks(site, init, refresh, run, out, has_cache):
    site.add_field_table("flowdrop_session_message", "flowdrop_session_message__mood")
    if not has_cache:
        site.sql("DROP TABLE cache_entity")
    description = described_on(site)
    message_fields(description)["mood"] = {"table": "flowdrop_session_message__mood"}
    said = init(description, "--retention=30d")[1]
    run_sql(site, out / "account.sql")
    assert "write_database_url" not in settings_in(out)
    assert "prune.env" not in (out / "flowdrop-sidecar.service").read_text()
    assert (out / "prune.env").stat().st_mode & 0o777 == 0o600

    (unit,) = out.glob("*-prune.service")
    assert f"systemctl enable --now {unit.stem}.timer" in said
    settings = {"oauth_public_key": ""}
    for path in re.findall(r"^EnvironmentFile=(.*)", unit.read_text(), re.M):
        settings |= settings_in(out, path)
    arguments = re.search(r"^ExecStart=.* (prune .*)", unit.read_text(), re.M)[1]
    assert arguments == "prune --older-than 30 --yes"
    site.sql("UPDATE flowdrop_session_message SET timestamp = 1")
    site.sql("UPDATE flowdrop_session SET changed = 1")
    assert run(*arguments.split(), **settings)[0] == 0
    assert site.value("SELECT COUNT(*) FROM flowdrop_session") == 0
    pruner = parse_url(settings["write_database_url"]).username
    assert "CREATE" not in str(site.sql(f"SHOW GRANTS FOR {pruner}"))

    secret = password(out, "prune.env")
    assert f"cp {unit}" in refresh(description, "--retention=90")[1]
    assert ("--older-than 90 " in unit.read_text(), password(out, "prune.env")) == (True, secret)
    assert f"disable --now {unit.stem}.timer" in refresh(description, "--retention=off")[1]
    assert (unit.exists(), (out / "prune.env").exists()) == (False, False)
    run_sql(site, out / "account.sql")
    assert not site.sql("SELECT 1 FROM mysql.user WHERE user = :name", name=pruner)
    assert refresh(description, "--check")[0] == 0


def names_in(folder):
    text = b"".join(contents(folder).values()).decode()
    patterns = (
        r"/etc/(?:systemd/system|nginx/conf.d|apache2/conf-enabled)/[\w@.-]+",
        r"[\w-]+-prune\.timer",
        r"USER IF NOT EXISTS '\w+'",
        r"\$flowdrop\w+|(?:upstream |zone=|balancer://|log_format )flowdrop\w+",
        r"127.0.0.1:8\d+",
    )
    names = [set(re.findall(pattern, text)) for pattern in patterns]
    assert all(names)
    return set().union(*names)


@pytest.mark.parametrize("second", ["https://shop.example.com", "https://www.example.com:8443"])
@pytest.mark.parametrize("place", ["beside", "installed elsewhere"])
def test_two_sites_share_no_name(init, refresh, out, tmp_path, second, place):
    init(described(), "--retention=30")
    other = tmp_path / "second"
    if place != "beside":
        other /= "deeper"
        shutil.copy(out / "flowdrop-sidecar.service", neighbours.UNIT_FOLDER)
    init(described(), "--retention=365", url=second, out=other)
    assert names_in(out) & names_in(other) == set()
    assert refresh(described(), "--check")[0] == refresh(described(), "--check", out=other)[0] == 0

    guard = "ExecStartPre=/usr/bin/test %p != flowdrop-sidecar-prune\n"
    units = (folder / "flowdrop-sidecar-prune@.service" for folder in (out, other))
    assert [guard in unit.read_text() for unit in units] == [False, True]


def test_a_port_that_is_in_use_is_passed_over():
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"127.0.0.1:{server.getsockname()[1]}"
        assert neighbours.free_address(address, ()) != address
    assert neighbours.free_address(address, ()) == address


def test_another_site_cannot_inherit_a_folder(init, refresh, out):
    init(described(), "--retention=30")
    before, shop = contents(out), described()
    shop["database"]["name"] = "shop"
    status, said = refresh(shop, "--url=https://shop.example.com")
    assert (status, "a folder of its own" in said, contents(out)) == (1, True, before)


@pytest.mark.parametrize(
    ("options", "change"), [((), {"name": "shop"}), (("--retention=30",), {"port": 3307})]
)
def test_another_database_must_be_confirmed(init, refresh, out, options, change):
    init(described(), *options)
    before, moved = contents(out), described()
    moved["database"] |= change
    for more in ((), ("--check",)):
        status, said = refresh(moved, *more)
        assert (status, "--database-moved" in said, contents(out)) == (1, True, before)
    assert refresh(moved, "--retention=30")[0] == 1

    user = parse_url(settings_in(out)["database_url"]).username
    assert refresh(moved, "--database-moved")[0] == refresh(moved, "--check")[0] == 0
    is_dropped = f"DROP USER IF EXISTS '{user}'" in (out / "account.sql").read_text()
    assert is_dropped == ("name" in change) == (user not in settings_in(out)["database_url"])


def test_a_url_that_another_site_once_had_gives_another_name(init, refresh, out, tmp_path):
    init(described(), "--retention=30")
    refresh(described(), "--url=https://archive.example.com")
    init(described(), "--retention=365", out=tmp_path / "relaunch")
    assert names_in(out) & names_in(tmp_path / "relaunch") == set()


def test_a_removed_option_is_found_again(init, refresh, out):
    init(described(), "--sidecar=10.0.0.5:9000")
    record = json.loads((out / "installation.json").read_text())
    del record["options"]["sidecars"]
    (out / "installation.json").write_text(json.dumps(record))
    assert refresh(described())[0] == 0
    assert "server 127.0.0.1:8" in (out / "nginx/flowdrop-http.conf").read_text()


def test_an_old_period_in_systemd_is_reported_until_it_is_replaced(init, refresh, out):
    init(described(), "--retention=30")
    (unit,) = out.glob("*-prune.service")
    shutil.copy(unit, neighbours.UNIT_FOLDER)
    for _ in range(2):
        assert f"cp {unit}" in refresh(described(), "--retention=365")[1]
    assert refresh(described(), "--check")[0] == 1
    shutil.copy(unit, neighbours.UNIT_FOLDER)
    assert refresh(described(), "--check")[0] == 0
    stop = f"disable --now {unit.stem}.timer"
    assert stop in refresh(described(), "--retention=off")[1]
    assert stop in refresh(described())[1]
    assert stop in (out / "README.txt").read_text().partition("UNINSTALL")[2]


def test_an_edited_address_outlasts_a_new_password(init, refresh, out, tmp_path):
    init(described())
    link, url = out / "flowdrop-sidecar.env", settings_in(out)["database_url"]
    edited = url.replace("127.0.0.1:33400/d11", "db.internal:6033/d11?ssl_mode=VERIFY_IDENTITY")
    link.write_text(link.read_text().replace(url, edited) + f"FLOWDROP_WRITE_DATABASE_URL={url}\n")
    link.symlink_to(link.rename(tmp_path / "store"))
    assert refresh(described(), "--check")[0] == 0
    assert "keeps your address" in refresh(described(), "--new-password")[1]
    old, new = parse_url(url).password, password(out)
    assert (link.is_symlink(), old == new) == (True, False)
    assert settings_in(out)["database_url"] == edited.replace(old, new)
    assert settings_in(out)["write_database_url"] == url.replace(old, new)


@pytest.mark.parametrize("raw", ["Xy@7-long-secret", "${PW}"])
def test_a_password_that_cannot_be_read_is_left_alone(init, refresh, out, raw):
    init(described())
    path = out / "flowdrop-sidecar.env"
    path.write_text(edited := path.read_text().replace(password(out), raw))
    said = refresh(described())[1]
    assert (path.read_text(), "left as it is" in said, "long-secret" in said) == (
        edited,
        True,
        False,
    )
    assert "USER" not in (out / "account.sql").read_text()


@pytest.fixture
def released(out):
    shutil.copytree(RELEASED / "0.2", out)
    for path in out.glob("flowdrop-*"):
        path.write_text(path.read_text().replace("/etc/flowdrop-sidecar", str(out)))
    return out


def test_the_address_of_drupal_follows_the_site_unless_it_is_the_operators(init, refresh, out):
    def address_after_refresh(*urls):
        said = refresh(described(), *(f"--url={url}" for url in urls))[1]
        return settings_in(out)["drupal_url"], " doctor " in said

    init(described(), "--url=https://b.example.com:8443", url="http://a.example.com")
    assert address_after_refresh() == ("https://b.example.com:8443", False)
    assert address_after_refresh("http://a.example.com") == ("http://a.example.com", True)
    path = out / "flowdrop-sidecar.env"
    for own in ("http://127.0.0.1:8081", "none"):
        path.write_text(re.sub("(?<=FLOWDROP_DRUPAL_URL=).*", own, path.read_text()))
        assert address_after_refresh(f"https://{len(own)}.example.com")[0] == own
        assert refresh(described(), "--check")[0] == 0


def test_a_folder_of_0_2_is_taken_over(refresh, released):
    append(released / "flowdrop-sidecar.env", "FLOWDROP_COLUMNS=message.node_id=gone" + OWN_LINES)
    shutil.copy(released / "flowdrop-sidecar-prune@.service", neighbours.UNIT_FOLDER)
    before, settings = contents(released), settings_in(released)
    assert (refresh(described(), "--check")[0], contents(released)) == (1, before)

    status, said = refresh(described())
    assert (status, "a name that every site shares" in said) == (0, True)
    assert f"cp {released}/flowdrop-sidecar.service /etc/systemd/system/flowdrop-sidecar." in said
    assert settings.pop("columns")
    assert settings_in(released) == settings | {"drupal_url": "http://127.0.0.1"}
    steps = ("systemctl restart", "reload apache2", " doctor ")
    assert sorted(steps, key=said.index) == list(steps)
    after = contents(released)
    granted = after["account.sql"].replace(b", hostname", b"")
    assert set(granted.splitlines()) == set(before["account.sql"].splitlines())
    assert after["nginx/flowdrop-server.conf.old"] == before["nginx/flowdrop-server.conf"]
    name = re.search(rb"upstream \w+", before["nginx/flowdrop-http.conf"])[0]
    for kept in (name, b"127.0.0.1:8000"):
        assert any(kept in text for path, text in after.items() if path.endswith(".conf"))
    assert b"rm -f /etc/systemd/system/flowdrop-sidecar-prune@*" in after["README.txt"]
    assert refresh(described(), "--check")[0] == 0


def test_a_folder_of_0_2_follows_a_moved_database(init, refresh, released):
    moved = described(docroot="/srv/releases/2/web")
    moved["database"]["name"] = "renamed"
    assert f"refresh {released}`" in init(moved)[1]
    assert refresh(moved, "--database-moved")[0] == 0
    assert settings_in(released)["database_url"].endswith("/renamed")
    assert (released / "flowdrop-sidecar.env.old").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("address", "migrated"),
    [
        ("http://127.0.0.1", "http://127.0.0.1"),
        ("http://127.0.0.1:8081", "http://127.0.0.1"),
        ("", "http://127.0.0.1"),
        ("http://web.internal", "http://web.internal"),
    ],
)
def test_a_folder_of_0_3_opens_whole(refresh, out, address, migrated):
    shutil.copytree(RELEASED / "0.3", out)
    for path in (out / "flowdrop-sidecar.env", out / "installation.json"):
        path.write_text(path.read_text().replace("/etc/flowdrop-sidecar", str(out)))
    append(out / "flowdrop-sidecar.env", f"FLOWDROP_DRUPAL_URL={address}\nFLOWDROP_POOL_SIZE=4\n")
    settings, pruner = settings_in(out), settings_in(out, "prune.env")
    status, said = refresh(described())
    assert (status, "systemctl restart flowdrop-sidecar-12ca17" in said) == (0, True)
    assert settings_in(out) == settings | {"drupal_url": migrated}
    assert settings_in(out, "prune.env") == pruner
    after = b"".join(contents(out).values())
    for kept in (b"--older-than 90", b"flowdrop_12ca17_sidecars", b"127.0.0.1:8000"):
        assert kept in after
    assert (b"fastcgi" in after, b"Listen" in after, list(out.rglob("*.old"))) == (False, False, [])
    assert refresh(described(), "--check")[0] == 0
