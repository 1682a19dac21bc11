"""Living with an installation: changes to the site, the operator's own lines, and a second site."""

import json
import re
import shutil
import socket
from pathlib import Path

import pytest

from app.install import neighbours
from app.install.files import locked
from db.connection.url import parse_url
from tests.support.drupal import OAUTH_KEY
from tests.support.installation import (
    append,
    commands,
    contents,
    described,
    described_on,
    password,
    run_sql,
    settings_in,
    variables_in,
)

OWN_LINES = """
# The team's own. Don't lose them.\r
export FLOWDROP_WRITE_DATABASE_URL="mysql://writer:s3cret@db/d11"
FLOWDROP_API_KEYS='2:aaaa,
FLOWDROP_TABLE_PREFIX=inside a value'
FLOWDROP_JWT_KEY=/etc/keys/jwt
FLOWDROP_HISTORY_PAGES=yes
FLOWDROP_HIDDEN_METADATA_KEYS=prompt"""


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
            "+route /api/flowdrop/playground/sessions/{uuid}/messages: _permission: administer",
            "",
        ),
        (
            lambda site: site["language_negotiation"]["url"]["prefixes"].update(de="de"),
            "+languages: de",
            "nginx apachectl doctor",
        ),
        (
            lambda site: message_fields(site)["node_id"].update(column="node"),
            '"message.node_id=node"',
            "systemctl doctor",
        ),
        (lambda site: message_fields(site).pop("node_id"), "-column message.node_id", ""),
        (
            lambda site: site["routes"][0].update(auth=["cookie"]),
            '-    "FLOWDROP_OAUTH_PUBLIC_KEY"',
            "cp systemctl systemctl doctor",
        ),
        (lambda site: site.update(super_user=False), '"super_user": false', "systemctl doctor"),
        (lambda site: site["database"]["tables"].append("oauth2_token"), "+GRANT", "mysql doctor"),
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
    assert contents(out)["flowdrop-sidecar.env"] == before["flowdrop-sidecar.env"]
    assert refresh(with_oauth, "--check")[0] == 0


def test_a_warning_about_the_site_is_printed_once(init, refresh, out):
    assert "which the site lacks" in init(described())[1]
    said = refresh(described(access_hooks=["group"]))[1]
    assert ("which the site lacks" in said, "cannot see: group" in said) == (False, True)
    assert "Warning" not in refresh(described(access_hooks=["group"]))[1]
    assert "which the site lacks" in (out / "README.txt").read_text()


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
    before, changed = environment.read_bytes(), described()
    message_fields(changed)["content"]["column"] = "text"
    status, said = refresh(changed, *options)
    assert (status, "systemctl restart" in said, "line 7: systemd skips" in said) == (0, True, True)
    assert [each for each in ("s3cret", secret, password(out)) if each in said] == []

    assert environment.read_bytes() == before.replace(secret.encode(), password(out).encode())
    assert environment.stat().st_mode & 0o777 == 0o600
    derived = json.loads((out / "site.json").read_text())["settings"]
    assert derived["FLOWDROP_COLUMNS"] == "message.content=text"
    assert "FLOWDROP_OAUTH_PUBLIC_KEY" not in derived
    assert (password(out) == secret) == (not options)
    assert "flowdrop-history" in (out / "nginx/flowdrop-http.conf").read_text()
    unit = (out / "flowdrop-sidecar.service").read_text()
    assert "LoadCredential=FLOWDROP_JWT_KEY:/etc/keys/jwt" in unit

    status, said = refresh(changed, "--no-history-pages")
    assert (status, "outranks this option" in said) == (1, True)


@pytest.mark.parametrize("options", [(), ("--new-password",)])
@pytest.mark.parametrize("prefix", ["export ", "\ufeff"])
@pytest.mark.parametrize("name", ["flowdrop-sidecar.env", "prune.env"])
def test_a_skipped_database_url_is_not_replaced(init, refresh, out, name, prefix, options):
    init(described(), "--deleting")
    path = out / name
    path.write_text(re.sub(r"(?m)^(?=\w+DATABASE_URL)", prefix, path.read_text()))
    before = contents(out)
    status, said = refresh(described(), *options)
    assert (status, ": systemd skips" in said, contents(out)) == (1, True, before)


def test_a_missing_environment_file_is_written_again_only_on_request(init, refresh, out):
    init(described())
    (out / "flowdrop-sidecar.env").unlink()
    before = contents(out)
    status, said = refresh(described())
    assert (status, "add --new-password" in said, contents(out)) == (1, True, before)
    assert refresh(described(), "--new-password")[0] == 0
    assert password(out) in (out / "account.sql").read_text()


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("site.json'", "site.json"),
        ("site.json'", "site.json' FLOWDROP_POOL_SIZE=4"),
        ("/d11'", "/d11' # production"),
        ("FLOWDROP_SITE_FILE='", "FLOWDROP_API_KEYS=\"\nFLOWDROP_SITE_FILE='"),
    ],
)
def test_a_faulty_line_is_never_rewritten(init, refresh, out, old, new):
    init(described())
    path = out / "flowdrop-sidecar.env"
    path.write_text(path.read_text().replace(old, new) + "FLOWDROP_HIDDEN_METADATA_KEYS=prompt\n")
    before = contents(out)
    status, said = refresh(described(), "--new-password")
    assert (status, f"{path}, line " in said, contents(out)) == (1, True, before)


def test_a_site_file_of_the_operators_is_not_dropped(init, refresh, out):
    init(described())
    append(out / "flowdrop-sidecar.env", f"FLOWDROP_SITE_FILE={out}/mine.json\n")
    shutil.copy(out / "site.json", out / "mine.json")
    before = contents(out)
    status, said = refresh(described())
    assert (status, "Remove that line" in said, contents(out)) == (1, True, before)


@pytest.mark.parametrize("move", [shutil.move, shutil.copytree])
def test_a_moved_folder_is_followed(init, refresh, out, move):
    init(described())
    move(out, moved := out.with_name("moved"))
    refresh(described(), out=moved)
    assert variables_in(moved)["site_file"] == str(moved / "site.json")


def test_one_refresh_runs_at_a_time(init, refresh, out):
    init(described())
    with locked(out):
        status, said = refresh(described(), "--new-password")
    assert (status, "Another `refresh`" in said) == (1, True)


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
    assert "-# Mine" in refresh(described())[1]
    assert (out / "nginx/flowdrop-server.conf.old").read_text().endswith("# Mine\n")


@pytest.mark.parametrize("failure", [OSError(28, "No space left"), KeyboardInterrupt()])
@pytest.mark.parametrize("step", ["write_bytes", "replace"])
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
        ("", "is damaged"),
        ('{"format": 3}', "later release"),
        ('{"format": null}', "installation.json is damaged: format: Field may not be null"),
        ('{"format": 2, "name": "", "unit": "ssh"}', "pattern. unit: String does not match"),
        ('{"format": 2, "options": {}}', "has no urls"),
        ('{"format": 2, "options": {"retention": 0}}', "retention: 0 is not in the range"),
        ('{"format": 2, "options": {"retension": 9}}', "no option retension"),
        ('{"format": 2, "options": {"sidecars": ["a; b"]}}', "damaged: sidecars: write HOST:PORT"),
    ],
)
def test_a_damaged_record_is_named(init, refresh, out, record, cause):
    out.mkdir()
    assert "not a folder that `init` wrote" in refresh(described())[1]
    init(described())
    (out / "installation.json").write_text(record)
    status, said = refresh(described())
    assert (status, cause in said) == (1, True)


@pytest.mark.parametrize("also_lost", [(), ("README.txt", "uninstall.sql", "proxy-secret")])
def test_a_folder_without_its_record_is_left_alone(init, refresh, out, also_lost):
    init(described(), "--retention=90")
    for name in ("installation.json", *also_lost):
        (out / name).unlink()
    before = contents(out)
    for status, said in (refresh(described()), init(described())):
        assert (status, "installation.json is missing" in said) == (1, True)
    assert contents(out) == before


@pytest.mark.server
def test_a_new_password_and_the_uninstall(site, init, refresh, out, make_client):
    def status(url):
        return make_client(database_url=url, oauth_public_key="").status(1)

    init(described_on(site))
    run_sql(site, out / "account.sql")
    old = settings_in(out)["database_url"]
    said = refresh(described_on(site), "--new-password")[1]
    assert [line.split()[0] for line in commands(said)] == ["mysql", "systemctl", "doctor"]
    run_sql(site, out / "account.sql")
    new = settings_in(out)["database_url"]
    assert (status(old), status(new)) == (503, 200)
    run_sql(site, out / "uninstall.sql")
    assert status(new) == 503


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
def test_two_sites_share_no_name(init, refresh, out, tmp_path, systemd, second, place):
    init(described(), "--retention=30")
    other = tmp_path / "second"
    if place != "beside":
        other /= "deeper"
        shutil.copy(out / "flowdrop-sidecar.service", systemd)
    init(described(), "--retention=365", url=second, out=other)
    assert names_in(out) & names_in(other) == set()
    assert refresh(described(), "--check")[0] == refresh(described(), "--check", out=other)[0] == 0
    assert not list(out.glob("*@*"))


def test_a_port_that_is_in_use_is_passed_over():
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"127.0.0.1:{server.getsockname()[1]}"
        assert neighbours.is_in_use(address)
    assert not neighbours.is_in_use(address)


def test_another_site_cannot_inherit_a_folder(init, refresh, out):
    init(described(), "--retention=30")
    before, shop = contents(out), described()
    shop["database"]["name"] = "shop"
    status, said = refresh(shop, "--url=https://shop.example.com")
    assert (status, "a folder of its own" in said, contents(out)) == (1, True, before)


@pytest.mark.parametrize(
    ("options", "change"),
    [((), {"name": "shop"}), ((), {"port": 3307}), (("--retention=30",), {"port": 3307})],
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
    url = parse_url(settings_in(out)["database_url"])
    assert (url.database, url.port) == (moved["database"]["name"], moved["database"]["port"])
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


def test_the_address_of_drupal_follows_the_site_unless_it_is_the_operators(init, refresh, out):
    def address_after_refresh(*urls):
        said = refresh(described(), *(f"--url={url}" for url in urls))[1]
        return settings_in(out)["drupal_url"], "systemctl restart" in said

    init(described(), "--url=https://b.example.com:8443", url="http://a.example.com")
    assert address_after_refresh() == ("https://b.example.com:8443", False)
    assert address_after_refresh("http://a.example.com") == ("http://a.example.com", True)
    for number, own in enumerate(("http://127.0.0.1:8081", "none")):
        append(out / "flowdrop-sidecar.env", f"FLOWDROP_DRUPAL_URL={own}\n")
        assert address_after_refresh(f"https://{number}.example.com")[0] == own
        assert refresh(described(), "--check")[0] == 0
