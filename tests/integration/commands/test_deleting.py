"""The deleting account, which only commands get, and the nightly unit."""

import re
import shlex
import shutil
import time

import pytest
from click.testing import CliRunner

from app.cli import main
from db.connection.url import parse_url
from tests.compat.test_installed import RELEASED
from tests.support.drupal import BOB
from tests.support.installation import (
    as_systemd_runs,
    commands,
    described,
    described_on,
    password,
    run_sql,
    variables_in,
)
from tests.support.removal import Chats, add_run_tables, empty


@pytest.fixture
def nightly(tmp_path):
    def nightly(unit):
        arguments, environment = as_systemd_runs(unit, tmp_path / "credentials")
        return CliRunner().invoke(main, arguments, env=environment, catch_exceptions=False)

    return nightly


def make_idle(site, days):
    then = int(time.time()) - days * 86400
    site.sql(f"UPDATE flowdrop_session_message SET timestamp = {then}")
    site.sql(f"UPDATE flowdrop_session SET changed = {then}")


def sessions(site):
    return site.value("SELECT COUNT(*) FROM flowdrop_session")


@pytest.mark.server
def test_erasing_by_email_address_as_the_readme_says(site, init, refresh, run, out):
    add_run_tables(site)
    description = described_on(site, "runs")
    init(description)
    run_sql(site, out / "account.sql")
    section = (out / "README.txt").read_text().partition("\nERASE\n")[2]
    turn_on, _, count, erase = commands(section.replace("USER", "bob@example.invalid"))[:4]
    for command in (count, erase):
        status, said = run(*shlex.split(command))
        assert (status > 0, "--deleting" in said) == (True, True)

    assert turn_on.endswith("--deleting")
    assert commands(refresh(description, "--deleting")[1])[0] == f"mysql < {out}/account.sql"
    run_sql(site, out / "account.sql")
    assert "The writing account has the grants" in run("doctor", "--config", out)[1]
    status, said = run("export", "--config", out, "--user=bob@example.invalid")
    assert (status, '"name":"bob"' in said) == (0, True)
    assert "Would remove 1 session " in run(*shlex.split(count))[1]
    assert (run(*shlex.split(erase))[0], sessions(site)) == (0, 5)

    assert "write_database_url" not in variables_in(out)
    assert "prune.env" not in (out / "flowdrop-sidecar.service").read_text()
    assert (out / "prune.env").stat().st_mode & 0o777 == 0o600
    reader = parse_url(variables_in(out)["database_url"]).username
    assert "mail" not in str(site.sql(f"SHOW GRANTS FOR {reader}"))


@pytest.mark.server
@pytest.mark.parametrize("has_cache", [True, False])
def test_retention_from_start_to_end(site, init, refresh, nightly, out, has_cache):
    site.add_field_table("flowdrop_session_message", "flowdrop_session_message__mood")
    if not has_cache:
        site.sql("DROP TABLE cache_entity")
    description = described_on(site)
    fields = description["storage"]["flowdrop_session_message"]["fields"]
    fields["mood"] = {"table": "flowdrop_session_message__mood"}
    said = init(description, "--retention=30d")[1]
    run_sql(site, out / "account.sql")
    (unit,) = out.glob("*-prune.service")
    assert f"systemctl enable --now {unit.stem}.timer" in said
    make_idle(site, 31)
    assert (nightly(unit).exit_code, sessions(site)) == (0, 0)
    pruner = parse_url(variables_in(out, "prune.env")["write_database_url"]).username
    assert "CREATE" not in str(site.sql(f"SHOW GRANTS FOR {pruner}"))

    secret = password(out, "prune.env")
    assert f"cp {unit}" in refresh(description, "--retention=90")[1]
    assert password(out, "prune.env") == secret
    assert f"disable --now {unit.stem}.timer" in refresh(description, "--retention=off")[1]
    assert (unit.exists(), (out / "prune.env").exists()) == (False, False)
    run_sql(site, out / "account.sql")
    assert not site.sql("SELECT 1 FROM mysql.user WHERE user = :name", name=pruner)
    assert refresh(description, "--check")[0] == 0


@pytest.mark.server
@pytest.mark.parametrize("release", ["this", "0.3"])
@pytest.mark.parametrize(
    ("retention", "idle", "left"),
    [("730", 100, 6), ("730", 731, 0), ("off", 731, 6), ("30", 60, 6), ("30", 91, 0)],
)
def test_an_outdated_unit_removes_no_more_than_either_period(
    site, init, refresh, nightly, out, systemd, release, retention, idle, left
):
    init(described_on(site), "--retention=90", "--deleting")
    run_sql(site, out / "account.sql")
    (source,) = (out if release == "this" else RELEASED / release).glob("*-prune.service")
    unit = systemd / source.name
    unit.write_text(source.read_text().replace("/etc/flowdrop-sidecar", str(out)))
    refresh(described_on(site), f"--retention={retention}")
    make_idle(site, idle)
    assert (nightly(unit).exit_code, sessions(site)) == (retention == "off", left)


@pytest.mark.server
def test_a_typed_prune_means_what_it_says(site, init, run, out):
    init(described_on(site), "--retention=730")
    run_sql(site, out / "account.sql")
    make_idle(site, 100)
    assert (run("prune", "--config", out, "--older-than=90", "--yes")[0], sessions(site)) == (0, 0)


@pytest.mark.server
def test_keeping_the_runs_counts_at_once(site, init, refresh, nightly, out, systemd):
    empty(site)
    site.sql("DELETE FROM cache_entity")
    add_run_tables(site)
    chats = Chats(site)
    chats.conversation("bob", BOB)
    chats.save()
    init(described_on(site, "runs"), "--retention=30")
    run_sql(site, out / "account.sql")
    (unit,) = out.glob("*-prune.service")
    shutil.copy(unit, systemd)
    refresh(described_on(site, "runs"), "--keep-runs")
    assert "--yes --keep-runs" in unit.read_text()
    jobs = site.value("SELECT COUNT(*) FROM flowdrop_job")
    assert (nightly(systemd / unit.name).exit_code, sessions(site)) == (0, 0)
    assert site.value("SELECT COUNT(*) FROM flowdrop_job") == jobs > 0


@pytest.mark.parametrize(
    ("typed", "days"),
    [("90", 90), ("90d", 90), ("12w", 84), (" 12 Weeks", 84), ("1 day", 1)]
    + [(typed, None) for typed in ("0", "-1", "1y", "3m", "1.5", "", "²", "36501")],
)
def test_a_period_is_written_as_for_prune(init, out, typed, days):
    status = init(described(), f"--retention={typed}")[0]
    units = "".join(path.read_text() for path in out.glob("*-prune.service"))
    periods = list(map(int, re.findall(r"--older-than (\d+)", units)))
    assert (status, periods) == ((0, [days]) if days else (2, []))


def test_a_new_password_reaches_every_url_with_that_account(init, refresh, out):
    init(described(), "--deleting")
    environment = out / "flowdrop-sidecar.env"
    environment.write_text(environment.read_text() + (out / "prune.env").read_text())
    old = password(out, "prune.env")
    refresh(described(), "--new-password")
    assert password(out, "prune.env") != old
    assert variables_in(out).items() > variables_in(out, "prune.env").items()
    refresh(described(), "--no-deleting")
    assert "DROP USER" not in (out / "account.sql").read_text()
