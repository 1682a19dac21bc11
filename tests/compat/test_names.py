"""Released names. Changing or removing an entry needs an upgrade step in the changelog."""

import json
import pkgutil
import re
from pathlib import Path

import pytest
from click.testing import CliRunner

from app.cli import main
from app.settings import load_settings
from app.settings.site_file import SiteFile
from tests.support.processes import ROOT, environment

SETTINGS = {
    "DATABASE_URL": None,
    "TABLE_PREFIX": None,
    "COLUMNS": None,
    "COOKIE_NAME": None,
    "SUPER_USER": "true",
    "PROXY_HOPS": "1",
    "HIDDEN_METADATA_KEYS": None,
    "OAUTH_PUBLIC_KEY": None,
    "JWT_KEY": None,
    "JWT_ALGORITHM": "HS256",
    "API_KEYS": None,
    "WRITE_DATABASE_URL": None,
    "POOL_SIZE": "8",
    "MAX_LISTENERS": "5000",
    "MAX_USER_LISTENERS": "100",
    "MAX_PAGE_MB": "16",
    "SITE_FILE": None,
    "HISTORY_PAGES": "false",
}
PROXY_OPTIONS = {"--sidecar", "--balancer"}
COMMANDS = {
    "serve": {"--bind", "--workers"},
    "demo": {"--bind"},
    "doctor": {"--url"},
    "compare": {"drupal_url", "--host", "--sessions"},
    "key": {"uid", "--delete"},
    "init": {"drupal_root", "--url", "--out", "--columns", "--php-binary"}
    | {"--print-script", "--from", "--report", "--history-pages", *PROXY_OPTIONS},
    "proxy-config": {"proxy", "--out", *PROXY_OPTIONS},
    "export": {"--workflow", "--user", "--from", "--to", "--search"}
    | {"--format", "--output", "--json"},
    "prune": {"--older-than", "--workflow", "--yes", "--json"},
    "erase": {"--user", "--yes", "--json"},
}
FIELDS = {
    "session": "id uuid status uid workflow_id metadata name changed",
    "message": "id uuid session_id role content sequence_number status timestamp metadata node_id"
    " execution_id parent_message_id hierarchy tags display tool_artifacts origin",
    "pipeline": "id parent_pipeline_id root_pipeline_id uuid status changed",
}
DEPLOY_FILES = (
    "Dockerfile compose.yaml flowdrop-sidecar.service nginx/flowdrop-http.conf"
    " nginx/flowdrop-server.conf apache/flowdrop-global.conf apache/flowdrop-vhost.conf"
    " flowdrop-sidecar-prune@.service flowdrop-sidecar-prune@.timer requirements.txt"
)


def test_settings_and_their_defaults():
    text = CliRunner().invoke(main, ["--help"]).output
    listed = dict(re.findall(r"^ +FLOWDROP_(\w+) .*?(?:\[(\w+)\])?$", text, re.M))
    assert {name: listed[name] or None for name in SETTINGS} == SETTINGS


def test_column_names_and_key_entries():
    columns = ",".join(f"{t}.{name}=c" for t, names in FIELDS.items() for name in names.split())
    keys = f"2:{'a' * 64},3:{'b' * 64}:delete"
    settings = load_settings(
        environment(database_url="mysql://u@h/d", columns=columns, api_keys=keys)
    )
    assert len(settings.columns) == 31
    assert dict(settings.api_keys) == {"a" * 64: (2, False), "b" * 64: (3, True)}


@pytest.mark.parametrize("command", COMMANDS)
def test_commands_and_their_options(command):
    options = {name for parameter in main.commands[command].params for name in parameter.opts}
    assert COMMANDS[command] <= options


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        *(("key 2", 0), ("key 0", 2), ("serve --bind x", 2), ("serve", 1), ("doctor", 1)),
        *(("init", 2), ("init --print-script", 0), ("init nowhere --report", 1), ("export", 1)),
        *(("prune", 2), ("prune --older-than 0", 2), ("erase", 2), ("proxy-config iis", 2)),
    ],
)
def test_exit_codes(arguments, status):
    result = CliRunner().invoke(main, arguments, env={"FLOWDROP_DATABASE_URL": None})
    assert result.exit_code == status


@pytest.mark.parametrize(
    "name", ["app.cli:main", "app.factory:create_app", "app.settings:load_settings"]
)
def test_python_entry_points(name):
    assert callable(pkgutil.resolve_name(name))


def test_make_targets_and_deploy_files():
    targets = set(re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.M))
    assert {"run", "test", "test-container", "bench", "lint", "clean", "pins"} <= targets
    assert [name for name in DEPLOY_FILES.split() if not (ROOT / "deploy" / name).exists()] == []


def test_a_site_file_of_format_1_opens_whole():
    path = Path(__file__).with_name("site-file-1.json")
    site = load_settings(environment(database_url="mysql://u@h/d", site_file=path)).site_file
    plain = vars(SiteFile())
    assert [key for key in json.loads(path.read_text()) if getattr(site, key) == plain[key]] == []
