import re

import click
import pytest

from app.api.flowdrop.views import ROUTE_GROUPS
from app.cli import main
from app.errors import ApiError
from app.history.filters import FILTERS
from app.settings.environment import describe_settings
from db.layout.fields import FIELDS
from tests.support.client import Client
from tests.support.processes import ROOT

MANUAL = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
OTHER_PAGES = [ROOT / "CHANGELOG.md", ROOT / "bench/README.md", ROOT / "examples/README.md"]


def page(name):
    return (ROOT / "docs" / f"{name}.md").read_text()


def test_the_settings_and_their_defaults_are_as_documented():
    documented = re.findall(r"^\| `(FLOWDROP_\w+)` \| ?`?(\w*)`? \|", page("settings"), re.M)
    assert documented == [(name, default) for name, default, _ in describe_settings()]


def test_every_command_and_field_is_documented():
    names = [f"`{command} " for command in main.commands]
    for fields in FIELDS.values():
        names += (f"`{n}`" for name, field in fields.items() for n in (name, *field.aliases))
    assert [name for name in names if name not in page("settings")] == []


def test_the_manual_and_the_commands_have_the_same_options():
    options = {
        name
        for command in main.commands.values()
        for option in command.params
        if isinstance(option, click.Option)
        for name in (*option.opts, *option.secondary_opts)
    }
    prose = re.sub(r"```.*?```", "", "".join(path.read_text() for path in MANUAL), flags=re.S)
    options_of_other_programs = {"--worker-class", "--preload", "--cov", "--now"}
    assert set(re.findall(r"--[a-z][a-z-]*", prose)) - options_of_other_programs == options


def test_every_filter_is_documented():
    assert [each.name for each in FILTERS if f"`--{each.name}`" not in page("history")] == []


def test_every_route_is_documented():
    client = Client(database_url="mysql://unused@127.0.0.1/unused", history_pages=True)
    manual = "".join(path.read_text() for path in MANUAL)
    for rule in client.app.url_map.iter_rules():
        path = re.sub(r"<(\w+)>", r"{\1}", rule.rule)
        for group in ROUTE_GROUPS:
            path = path.replace(group.prefix, "/sessions")
        assert path.startswith("/docs/") or f"{path}`" in manual or f"{path}?" in manual


def test_every_error_code_is_documented():
    documented = set(re.findall(r"^\| (\d+) \| `(\w+)`", page("api"), re.M))
    # Only Flowise's routes answer 400, and their errors carry no code.
    errors = [error for error in ApiError.__subclasses__() if error.status != 400]
    assert documented == {(str(error.status), error.code) for error in errors}


def test_the_code_map_names_every_package_and_only_real_paths():
    named = set(re.findall(r"`((?:app|db|schemas)/[\w/.]*)`", page("contributing")))
    assert [path for path in named if not (ROOT / path).exists()] == []
    for top in ("app", "db", "schemas"):
        for package in (ROOT / top).glob("*/__init__.py"):
            assert f"{top}/{package.parent.name}/" in named


@pytest.mark.parametrize("path", MANUAL + OTHER_PAGES, ids=lambda path: str(path.relative_to(ROOT)))
def test_links_lead_somewhere(path):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", path.read_text()):
        text = (path.parent / (target or path.name)).read_text(errors="replace")
        headings = re.findall(r"^#+ (.*)", text.lower(), re.M)
        assert not anchor or anchor in [
            re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings
        ]
