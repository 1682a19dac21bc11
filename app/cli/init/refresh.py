"""`refresh`: brings an installation up to date with its site."""

import json
from pathlib import Path
from typing import Any

import click

from app.cli.init.changes import Changes
from app.cli.init.options import read_request, site_options
from app.cli.init.update import announce, prepare, read_installation, write
from app.cli.proxy_config.command import config_path


@click.command()
@click.argument("directory", type=config_path, metavar="DIR")
@click.option("--check", is_flag=True, help="Change nothing, and exit 1 if anything differs.")
@click.option("--new-password", is_flag=True, help="Renew the database accounts' passwords.")
@site_options
def refresh(
    directory: str,
    check: bool,
    new_password: bool,
    **_options: Any,
) -> None:
    """Ask Drupal again, and rewrite the files that `init` wrote to DIR.

    DIR remembers its options. Give one only to change it.
    """
    folder = Path(directory)
    before = read_installation(folder)
    if before is None:
        raise click.ClickException(f"{folder} is not a folder that `init` wrote.")
    plan = prepare(folder, before, read_request(new_password))
    announce(plan)
    changes = Changes(plan, before)
    lines = changes.in_site() + changes.in_files()
    if not before.facts:
        options = plan.installation.options._asdict().items()
        lines[:0] = [
            "The folder is from release 0.2. These options are read back from its files, or given:",
            *(f"  {name}: {json.dumps(value)}" for name, value in options if value),
        ]
    click.echo("\n".join(lines) or f"{folder} is up to date.")
    if check:
        raise SystemExit(1 if lines else 0)
    write(plan, changes)
    if lines:
        steps = plan.steps.after_refresh(
            changes.files + changes.uninstalled,
            changes.needs_restart(),
            changes.has_new_drupal_url(),
        )
        click.echo(f"\n{steps}", nl=False)
