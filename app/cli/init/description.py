"""Reads a site's description, which is the output of the PHP script that boots Drupal."""

import json
import re
from contextlib import suppress
from typing import Any

import click

Description = dict[str, Any]

MAX_BYTES = 2**22
_MARKER = "flowdrop_sidecar"
# What every release's script has printed. Read any other key with `get`.
_KEYS = (
    *("drupal", "docroot", "database", "cookie", "super_user", "cors", "balancers"),
    *("language_negotiation", "overrides", "external", "access_hooks", "storage", "routes"),
    *("oauth_public_key", "jwt"),
)
_BOOT_ADVICE = (
    "Check that the site is installed, that --url is its public URL, and that PHP's user can read"
    " settings.php and reach the database.\n"
    "PHP on the command line lacks the environment variables of PHP-FPM and the web server, and"
    " may have other extensions. If settings.php reads such variables, export them first."
)


def parse_description(output: bytes) -> Description:
    """Find the description among whatever else the site or drush printed."""
    if len(output) > MAX_BYTES:
        raise click.ClickException("This is not the script's output: it is larger than 4 MiB.")
    text = output.decode(json.detect_encoding(output), errors="replace")
    # With sorted keys, a cut can take the marker.
    if not re.search(f'"({_MARKER}|access_hooks)"', text):
        said = text.strip()[:500] or "(nothing)"
        raise click.ClickException(f"This is not the script's output: {said}")
    description = _find_object(text)
    if description[_MARKER] != 1:
        raise click.ClickException(
            "The script is a later release's. Use this one's --print-script."
        )
    if "error" in description:
        raise click.ClickException(f"Drupal did not boot: {description['error']}\n{_BOOT_ADVICE}")
    if missing := [key for key in _KEYS if key not in description]:
        raise click.ClickException(f"The script's output lacks {', '.join(missing)}.")
    return description


def _find_object(text: str) -> Description:
    for start in re.finditer(r'\{\s*"', text):
        with suppress(ValueError, RecursionError):
            found: Description = json.JSONDecoder().raw_decode(text, start.start())[0]
            if _MARKER in found:
                return found
    raise click.ClickException("The script's output is cut off or damaged. Save it again, whole.")


def database_label(description: Description) -> str:
    """Return the site's database in words that tell it from another site's."""
    database = description["database"]
    server = database.get("socket") or f"{database.get('host')}:{database.get('port') or 3306}"
    prefix = f", with the prefix {database['prefix']}" if database.get("prefix") else ""
    return f"{database.get('name')} at {server}{prefix}"
