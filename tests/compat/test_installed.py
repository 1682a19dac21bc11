"""What operators installed with the last release keeps working: its grants and units."""

import re
import shlex
from pathlib import Path

import pytest

from tests.support.drupal import headers, messages_path
from tests.support.processes import COMMAND

RELEASED = Path(__file__).with_name("released")
PATH = messages_path(1)


@pytest.mark.server
def test_the_last_releases_grants(site, make_client, run):
    site.ban("203.0.113.9")
    text = (RELEASED / "0.3/account.sql").read_text().replace("`d11`.", "")
    urls = {
        setting: site.account(*re.findall(rf"^GRANT (.*) TO 'sidecar_\w{{8}}{suffix}'", text, re.M))
        for setting, suffix in (("database_url", ""), ("write_database_url", "_prune"))
    } | {"oauth_public_key": ""}
    assert make_client(**urls).page(1) == make_client().page(1)
    for command in ("doctor", "export --user=bob"):
        status, said = run(*command.split(), **urls)
        assert status == 0, said
    status, said = run("erase", "--user=bob", "--yes", **urls)
    assert (status, "Removed 1 session " in said) == (3, True)  # Its runs name no session.
    assert run("prune", "--older-than=1", "--yes", **urls)[0] == 0
    assert site.value("SELECT COUNT(*) FROM flowdrop_session") == 0


def test_the_commands_in_the_last_releases_units(site, serve, run):
    def arguments(unit):
        line = re.search(r"^ExecStart=.*/flowdrop-sidecar (.*)", unit.read_text(), re.M)[1]
        return shlex.split(line.replace("%i", "1"))

    folder = RELEASED / "0.3"
    command = [COMMAND, *arguments(folder / "flowdrop-sidecar.service")]
    sidecar = serve(command=command, site_file=folder / "site.json")
    assert sidecar.fetch(PATH, headers("alice")).status == 200
    prune = arguments(folder / "flowdrop-sidecar-prune@.service")
    assert run(*prune, write_database_url=site.url)[0] == 0
    assert site.value("SELECT COUNT(*) FROM flowdrop_session") == 0
