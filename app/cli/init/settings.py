"""Decides which variables of the environment file to set, and which are the operator's."""

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple, TypeVar

import click

from app.cli.init import site
from app.cli.init.accounts import DatabaseAccount
from app.cli.init.description import Description
from app.cli.init.drupal_url import find_drupal_url
from app.cli.init.environment import DRUPAL_URL
from app.cli.init.installation import ENVIRONMENT, SITE_FILE, Installation
from app.cli.init.options import format_columns
from app.cli.init.storage import column_exists, find_columns
from app.settings.environment import parse_boolean
from db.connection.url import read_login, with_password, without_password
from db.layout.resolve import parse_overrides

T = TypeVar("T")

READ_URL, WRITE_URL = "FLOWDROP_DATABASE_URL", "FLOWDROP_WRITE_DATABASE_URL"
PAGES = "FLOWDROP_HISTORY_PAGES"
_COLUMNS = "FLOWDROP_COLUMNS"


class SiteVariables(NamedTuple):
    # What follows from the site, for the installation to remember.
    derived: dict[str, str]
    # The variables to set. An empty value removes one.
    changes: dict[str, str]


def site_variables(
    folder: Path, before: Installation, description: Description, current: Mapping[str, str]
) -> SiteVariables:
    chosen = dict(_own_columns(before, description, current))
    chosen |= parse_overrides(before.options.columns)
    columns = find_columns(description, chosen)
    derived = {
        "FLOWDROP_TABLE_PREFIX": description["database"]["prefix"],
        _COLUMNS: format_columns({f: c for f, c in columns.items() if f not in chosen}),
        "FLOWDROP_SITE_FILE": str(folder / SITE_FILE),
        **site.key_settings(description),
    }
    # Derive Drupal's address unless the operator has set their own, or `none`.
    if current.get(DRUPAL_URL, "") in ("", earlier := before.derived.get(DRUPAL_URL)):
        has_balancer = bool(before.options.balancers or description["balancers"])
        derived[DRUPAL_URL] = find_drupal_url(before.options.urls, has_balancer, earlier)
    # Remove the variables that are no longer derived, unless the operator has changed their values.
    removed = {name: "" for name, old in before.derived.items() if current.get(name) == old}
    all_columns = {_COLUMNS: format_columns(dict(sorted(columns.items())))}
    return SiteVariables(derived, removed | derived | all_columns)


def url_variables(
    reader: DatabaseAccount | None, current: Mapping[str, str], warnings: list[str]
) -> dict[str, str]:
    if reader is None:
        warnings.append(f"{READ_URL} has a login of your own, so it is left as it is.")
        return {}
    if without_password(reader.url) != reader.derived_url:
        warnings.append(
            f"{READ_URL} keeps your address and options. Drupal's are {reader.derived_url}."
        )
    urls, login = {READ_URL: reader.url}, read_login(reader.url)
    if read_login(current.get(WRITE_URL, "")).user == login.user:
        urls[WRITE_URL] = with_password(current[WRITE_URL], login.password)
    return urls


def has_history_pages(variables: Mapping[str, str]) -> bool:
    return _parsed(variables, PAGES, parse_boolean, "false")


def _own_columns(
    before: Installation, description: Description, current: Mapping[str, str]
) -> Iterator[tuple[str, str]]:
    """Yield the entries of FLOWDROP_COLUMNS that the operator wrote."""
    recorded = before.derived.get(_COLUMNS)
    for field, column in _parsed(current, _COLUMNS, parse_overrides, "").items():
        if recorded is not None:
            if f"{field}={column}" not in recorded.split(","):
                yield field, column
        elif column == "none" or column_exists(description, field, column):
            yield field, column


def _parsed(variables: Mapping[str, str], name: str, parse: Callable[[str], T], default: str) -> T:
    try:
        return parse(variables.get(name) or default)
    except ValueError as error:
        problem = f"{name} in {ENVIRONMENT} {error}."
        if "#" in variables[name]:
            problem += " To systemd, a comment after a value is part of it."
        raise click.ClickException(problem) from None
