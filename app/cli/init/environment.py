"""Reads and updates an environment file, and leaves the operator's own lines as they are."""

import re
from collections.abc import Mapping

import click

from app.settings.environment import unquoted

DRUPAL_URL = "FLOWDROP_DRUPAL_URL"

# A quoted value may span lines.
_ASSIGNMENT = re.compile(
    r"""^[ \t]*(?:export[ \t]+)?(\w+)[ \t]*=[ \t]*('[^']*'|"(?:\\.|[^"\\])*"|.*).*\n?""",
    re.MULTILINE,
)


def read_variables(text: str) -> dict[str, str]:
    return {name: unquoted(value) for name, value in _ASSIGNMENT.findall(text)}


def update_variables(text: str, values: Mapping[str, str]) -> str:
    """Return the file with these variables set. An empty value removes its variable."""
    current = read_variables(text)
    changed = {name: value for name, value in values.items() if value != current.get(name, "")}
    lines = {name: _line(name, value) for name, value in changed.items()}

    def replace(assignment: re.Match[str]) -> str:
        return lines.pop(assignment[1], "") if assignment[1] in changed else assignment[0]

    text = _ASSIGNMENT.sub(replace, text)
    if text and not text.endswith("\n"):
        text += "\n"
    return text + "".join(lines.values())


def _line(name: str, value: str) -> str:
    """Return a line that a shell, systemd and Docker all read alike."""
    if "'" in value or not value.isprintable():
        raise click.ClickException(f"{name} would hold a quote or a control character.")
    return f"{name}='{value}'\n" if value else ""
