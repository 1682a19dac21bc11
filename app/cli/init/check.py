"""`init --check`: reports how the site differs from a site file, and from its installation."""

import os
from pathlib import Path

import click

from app.cli.init import site
from app.cli.init.changes import Changes, site_file_differences
from app.cli.init.installation import RECORD, SITE_FILE
from app.cli.init.options import Options, Request
from app.cli.init.update import prepare, read_installation
from app.settings.site_file import read_site_json


def check(path: Path, request: Request) -> list[str]:
    """Return the lines that say what differs."""
    folder = path.parent
    # Only root can read the record.
    has_record = path.name == SITE_FILE and os.access(folder / RECORD, os.R_OK)
    if has_record and (before := read_installation(folder)):
        return Changes(prepare(folder, before, request), before).in_site()
    try:
        recorded = read_site_json(str(path))
    except ValueError as error:
        raise click.ClickException(f"{path} {error}.") from None
    site.parse(recorded, str(path))
    options = Options(urls=tuple(recorded.get("urls", ())))._replace(**request.given)
    current = site.site_file_data(options.describe(request.source), options.urls)
    click.echo(
        "Only the site file is checked, not the routes' rules, columns, languages or keys."
        " `flowdrop-sidecar refresh` covers those.",
        err=True,
    )
    return list(site_file_differences(recorded, current))
