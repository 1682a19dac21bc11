"""Folders that releases 0.2 and 0.3 wrote, for a site with a table prefix, OAuth and a balancer.

Each is the output of its release's `init`, with `--sidecar 127.0.0.1:8007 --balancer 10.1.0.0/16
--history-pages --columns message.node_id=none`, and for 0.3 `--retention 90`.
"""

import json
import re
import shutil
from pathlib import Path

import pytest

from app.install.files import JOURNAL
from tests.support.installation import (
    append,
    commands,
    contents,
    described,
    password,
    settings_in,
    variables_in,
)

OWN_LINES = """# The team's own.
FLOWDROP_POOL_SIZE=4
FLOWDROP_WRITE_DATABASE_URL="mysql://writer:s3cret@db/d11"
"""
UNITS = {"0.2": "flowdrop-sidecar-8007", "0.3": "flowdrop-sidecar-80fc0f"}
each_release = pytest.mark.parametrize("release", UNITS)


@pytest.fixture
def description():
    description = described("runs", oauth_public_key="/var/www/drupal/keys/public.key")
    database = description["database"] = described()["database"] | {
        "prefix": "pre_",
        "tables": [f"pre_{table}" for table in description["database"]["tables"]],
    }
    assert "pre_flowdrop_job" in database["tables"]
    description["auth_providers"]["oauth2"] = True
    for route in description["routes"]:
        route["auth"].append("oauth2")
    description["storage"]["flowdrop_session_message"]["fields"]["content"]["column"] = "text"
    return description


@pytest.fixture
def released(out):
    def released(release):
        shutil.copytree(Path(__file__).with_name(release), out)
        for path in filter(Path.is_file, out.rglob("*")):
            path.write_text(path.read_text().replace("/etc/flowdrop-sidecar", str(out)))
        return out / "flowdrop-sidecar.env"

    return released


@each_release
def test_a_folder_opens_whole(released, refresh, out, description, release):
    append(environment := released(release), OWN_LINES)
    before, variables = contents(out), variables_in(out)
    assert (refresh(description, "--check")[0], contents(out)) == (1, before)

    status, said = refresh(description)
    assert (status, password(out) in said, "s3cret" in said) == (0, False, False)
    assert environment.read_text().endswith(OWN_LINES)
    assert settings_in(out).items() >= variables.items()
    after = contents(out)
    logins = re.compile(rb"CREATE USER.*")
    assert logins.findall(after["account.sql"]) == logins.findall(before["account.sql"])
    name = re.search(rb"upstream \w+", before["nginx/flowdrop-http.conf"])[0]
    for kept in (name, b"server 127.0.0.1:8007", b"10.1.0.0/16 1;", b"flowdrop-history"):
        assert kept in after["nginx/flowdrop-http.conf"]
    assert b"--bind 127.0.0.1:8007" in after["flowdrop-sidecar.service"]
    assert after["nginx/flowdrop-server.conf.old"] == before["nginx/flowdrop-server.conf"]
    assert "flowdrop-sidecar-prune@.service" not in after

    assert "+GRANT SELECT ON `d11`.`pre_flowdrop_pipeline__job_id`" in said
    steps = [f"mysql < {out}/account.sql", f"systemctl restart {UNITS[release]}"]
    steps += ["nginx -t && systemctl reload nginx"]
    assert [line for line in commands(said) if line in steps] == steps
    assert refresh(description, "--check")[0] == 0
    assert (commands(refresh(description)[1]), contents(out)) == ([], after)


@each_release
def test_what_the_release_had_found_follows_the_site(released, refresh, out, description, release):
    released(release)
    refresh(description | {"oauth_public_key": None}, "--no-history-pages")
    assert settings_in(out).keys().isdisjoint({"oauth_public_key", "history_pages"})
    assert variables_in(out).keys() <= {"database_url", "site_file", "columns"}


@each_release
def test_a_key_that_the_operator_changed_stays(released, refresh, out, description, release):
    environment = released(release)
    environment.write_text(environment.read_text().replace("keys/public.key", "mine.key"))
    assert "Your FLOWDROP_OAUTH_PUBLIC_KEY" in refresh(description)[1]
    assert ":/var/www/drupal/mine.key" in (out / "flowdrop-sidecar.service").read_text()


@each_release
def test_a_moved_database_must_be_confirmed(released, init, refresh, out, description, release):
    released(release)
    description["database"]["name"] = "renamed"
    assert f"refresh {out}`" in init(description)[1]
    assert "--database-moved" in refresh(description)[1]
    assert refresh(description, "--database-moved")[0] == 0
    assert variables_in(out)["database_url"].endswith("/renamed")
    assert "DROP USER" in (out / "account.sql").read_text()


def test_the_retention_of_0_3_stays(released, refresh, out, description):
    released("0.3")
    before = contents(out)
    said = refresh(description)[1]
    assert contents(out)["prune.env"] == before["prune.env"]
    assert "--older-than 90 " in (out / f"{UNITS['0.3']}-prune.service").read_text()
    assert "+GRANT SELECT, DELETE ON `d11`.`pre_flowdrop_job`" in said
    assert "To keep those, run `refresh` with --keep-runs" in said


@pytest.mark.parametrize("is_installed", [True, False])
@pytest.mark.parametrize(("edited", "days"), [("365", 365), ("365d", 365), ("30", 90)])
def test_a_period_that_was_lengthened_in_the_unit_stays(
    released, refresh, out, systemd, description, is_installed, edited, days
):
    released("0.3")
    unit = out / f"{UNITS['0.3']}-prune.service"
    text = unit.read_text().replace("--older-than 90", f"--older-than {edited}")
    (systemd / unit.name if is_installed else unit).write_text(text)
    assert f"retention: {days}\n" in refresh(description)[1]
    assert f"--older-than {days} " in unit.read_text()


def test_only_the_operators_columns_stay_in_their_file(released, refresh, out, description):
    environment = released("0.3")
    environment.write_text(environment.read_text().replace("=text,", "=text,message.tags=none,"))
    refresh(description)
    assert variables_in(out)["columns"] == "message.tags=none"
    derived = json.loads((out / "site.json").read_text())["settings"]
    assert derived["FLOWDROP_COLUMNS"] == "message.content=text,message.node_id=none"


@pytest.mark.parametrize(
    ("address", "migrated"),
    [
        ("http://127.0.0.1:8081", "https://www.example.com"),
        ("", "https://www.example.com"),
        ("http://web.internal", "http://web.internal"),
    ],
)
def test_the_address_of_drupal(released, refresh, out, description, address, migrated):
    append(released("0.3"), f"FLOWDROP_DRUPAL_URL={address}\n")
    refresh(description)
    assert settings_in(out)["drupal_url"] == migrated


def test_an_old_password_that_0_3_left_behind_is_removed(released, refresh, out, description):
    shutil.copy(released("0.3"), out / ".flowdrop-sidecar.env.previous")
    old = password(out).encode()
    refresh(description, "--new-password")
    assert [name for name, text in contents(out).items() if old in text] == []


def test_a_folder_of_0_3_without_its_record_is_not_taken_for_0_2(
    released, refresh, out, description
):
    released("0.3")
    (out / "installation.json").unlink()
    before = contents(out)
    status, said = refresh(description)
    assert (status, "is missing" in said, contents(out)) == (1, True, before)


def test_the_shared_prune_unit_stays_until_retention_replaces_it(
    released, refresh, out, systemd, description
):
    released("0.2")
    shutil.copy(out / "flowdrop-sidecar-prune@.service", systemd)
    said = refresh(description)[1]
    assert ("a name that every site shares" in said, "systemctl stop" in said) == (True, False)
    assert (out / "flowdrop-sidecar-prune@.service").exists()
    said = refresh(description, "--retention=365")[1]
    assert "systemctl stop 'flowdrop-sidecar-prune@*'" in commands(said)


@each_release
def test_the_service_keeps_the_name_under_which_it_is_installed(
    released, refresh, out, systemd, description, release
):
    released(release)
    shutil.copy(out / "flowdrop-sidecar.service", systemd / "flowdrop-sidecar-www.service")
    shutil.copy(out / "flowdrop-sidecar-prune@.service", systemd / "flowdrop-sidecar-old.service")
    assert "systemctl restart flowdrop-sidecar-www" in commands(refresh(description)[1])
    assert "systemctl disable --now flowdrop-sidecar-www\n" in (out / "README.txt").read_text()


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("nginx/flowdrop-http.conf", " max_fails=3 fail_timeout=5s", ""),
        ("nginx/flowdrop-http.conf", "    server 127", "\tserver  127"),
        ("site.json", '{\n  "format"', '\ufeff{\n  "format"'),
        ("flowdrop-sidecar.service", "\n", "\r\n"),
    ],
)
def test_an_edited_folder_of_0_2_opens(released, refresh, out, description, name, old, new):
    released("0.2")
    text = (out / name).read_text()
    assert old in text
    (out / name).write_text(text.replace(old, new))
    assert 'sidecars: ["127.0.0.1:8007"]' in refresh(description)[1]
    assert "oauth_public_key" not in variables_in(out)


def test_an_interrupted_upgrade_still_says_that_retention_takes_runs(
    released, refresh, out, description
):
    released("0.3")
    refresh(description)
    (out / JOURNAL).touch()
    assert "To keep those, run `refresh` with --keep-runs" in refresh(description)[1]
