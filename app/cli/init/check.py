"""`init --check`: reports how the site differs from a site file, and from its installation."""

from pathlib import Path
from typing import Any, BinaryIO

import click

from app.cli.init import installation as names
from app.cli.init import site
from app.cli.init.changes import Changes, site_file_differences
from app.cli.init.options import Options
from app.cli.init.plan import make_plan
from app.settings.site_file import read_site_json


def check(path: Path, given: dict[str, Any], source: BinaryIO | None) -> list[str]:
    """Return the lines that say what differs."""
    folder = path.parent
    if path.name == names.SITE_FILE and (folder / names.RECORD).exists():
        before = names.read_installation(folder)
        if before:
            options = before.options._replace(**given)
            plan = make_plan(folder, before._replace(options=options), options.describe(source))
            return Changes(plan, before).describe()
    try:
        recorded = read_site_json(str(path))
    except ValueError as error:
        raise click.ClickException(f"{path} {error}.") from None
    site.parse(recorded, str(path))
    options = Options(urls=tuple(recorded.get("urls", ())))._replace(**given)
    current = site.site_file_data(options.describe(source), options.urls)
    click.echo(
        "Only the site file is checked, not the routes' rules, columns, languages or keys."
        " `flowdrop-sidecar refresh` covers those.",
        err=True,
    )
    return list(site_file_differences(recorded, current))
