"""Reads a site's description, which is the output of the PHP script that boots Drupal."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import click

from db.connection.url import read_login

Description = dict[str, Any]

MAX_BYTES = 2**22
_MARKER = "flowdrop_sidecar"
# The required keys. Release 0.3's script prints no `message_hooks`, `paths` or `cache_modules`.
_TYPES: dict[str, Any] = {
    **dict.fromkeys(("drupal", "docroot", "site_path", "host"), str),
    **dict.fromkeys(("database", "cookie", "language_negotiation", "overrides", "storage"), dict),
    **dict.fromkeys(("balancers", "external", "access_hooks", "routes"), list),
    **dict.fromkeys(("cors", "jwt"), dict | None),
    "auth_providers": dict,
    "super_user": bool,
    "oauth_public_key": str | None,
}
_DATABASE_TYPES: dict[str, Any] = {
    **dict.fromkeys(("type", "prefix", "host", "name", "client_host"), str),
    "port": int | None,
    "socket": str | None,
    "tls": dict,
    "tables": list,
}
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
    # Also look for `access_hooks`: output with sorted keys may be cut off before the marker.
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
    _check_types(description, _TYPES)
    if description["database"].get("type") in ("mysql", None):
        _check_types(description["database"], _DATABASE_TYPES)
    return description


def _check_types(values: Mapping[str, Any], types: Mapping[str, Any]) -> None:
    if wrong := [key for key in types if not isinstance(values.get(key, ...), types[key])]:
        raise click.ClickException(
            f"The script's output lacks a valid {', '.join(wrong)}. It may be an older release's."
            " Save it again, with the script from `flowdrop-sidecar init --print-script`."
        )


def _find_object(text: str) -> Description:
    for start in re.finditer(r'\{\s*"', text):
        with suppress(ValueError, RecursionError):
            candidate: Description = json.JSONDecoder().raw_decode(text, start.start())[0]
            if _MARKER in candidate:
                return candidate
    raise click.ClickException("The script's output is cut off or damaged. Save it again, whole.")


def database_name(database: Mapping[str, Any]) -> str:
    prefix = f" (prefix {database['prefix']})" if database.get("prefix") else ""
    return f"{database.get('name')}{prefix}"


def database_in(variables: Mapping[str, str]) -> str:
    """As `database_name`, for the database in these settings. Empty if they name none."""
    name = read_login(variables.get("FLOWDROP_DATABASE_URL", "")).database
    return name and database_name({"name": name, "prefix": variables.get("FLOWDROP_TABLE_PREFIX")})


def database_server(database: Mapping[str, Any]) -> str:
    return database.get("socket") or f"{database.get('host')}:{database.get('port') or 3306}"


def database_label(description: Description) -> str:
    """Return the site's database in words that tell it from another site's."""
    return f"{database_name(description['database'])} at {database_server(description['database'])}"
