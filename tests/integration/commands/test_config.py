"""`--config`."""

import os

import pytest

from tests.support.installation import append


@pytest.fixture
def environment(site, out):
    out.mkdir()
    path = out / "flowdrop-sidecar.env"
    path.write_text(f"FLOWDROP_DATABASE_URL='{site.reader_url}'\nFLOWDROP_DRUPAL_URL=none\n")
    return path


def test_the_shells_settings_do_not_count(run, environment, out):
    another_site = {"database_url": "mysql://u:p@127.0.0.1:9/other", "table_prefix": "other_"}
    for config in (out, environment):
        status, said = run("export", "--user=bob", "--config", config, **another_site)
        assert (status, said.count('"name":"bob"')) == (0, 4)
    assert "FLOWDROP_DRUPAL_URL" not in os.environ


def test_a_skipped_line_is_named_and_fails_doctor(run, environment, out):
    assert run("doctor", "--config", out)[0] == 0
    append(environment, "export FLOWDROP_TABLE_PREFIX=other_\n")
    for command, expected in (("doctor", 1), ("export", 0)):
        status, said = run(command, "--config", out)
        assert (status, f"{environment}, line 3: systemd skips" in said) == (expected, True)


def test_the_service_never_gets_the_deleting_account(run, environment, out, site, monkeypatch):
    seen = {}
    monkeypatch.setattr(os, "execv", lambda *_: seen.update(os.environ))
    (out / "prune.env").write_text(f"FLOWDROP_WRITE_DATABASE_URL='{site.url}'\n")
    assert run("serve", "--config", out)[0] == 0
    assert ("FLOWDROP_DATABASE_URL" in seen, "FLOWDROP_WRITE_DATABASE_URL" in seen) == (True, False)


@pytest.mark.server
def test_doctor_checks_both_deleting_accounts(run, environment, out, site):
    (out / "prune.env").write_text(f"FLOWDROP_WRITE_DATABASE_URL='{site.url}'\n")
    append(environment, f"FLOWDROP_WRITE_DATABASE_URL='{site.account('SELECT ON *')}'\n")
    said = run("doctor", "--config", out)[1]
    assert ("writing account has" in said, "writing account lacks" in said) == (True, True)


def test_a_folder_without_settings_is_refused(run, tmp_path):
    for config in (tmp_path, tmp_path / "nowhere"):
        status, said = run("erase", "--user=bob", "--config", config)
        assert (status, str(config) in said) == (2, True)
