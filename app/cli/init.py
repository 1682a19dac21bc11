"""`init`: asks Drupal for its settings, and writes every file that the sidecar needs."""

import json
import os
from pathlib import Path
from typing import Any, BinaryIO

import click

from app.cli.output import warn
from app.cli.site_options import announce, config_path, describe, site_options, typed_options
from app.install.boot import script
from app.install.changes import writing
from app.install.files import finish_replacing
from app.install.folder import new_installation, open_installation
from app.install.options import Options
from app.install.plan import Request, make_plan
from app.install.record import ENVIRONMENT


@click.command()
@click.option(
    "--out", type=config_path, metavar="DIR", help="The folder in which the files will stay."
)
@site_options
@click.option("--print-script", is_flag=True, help="Print the PHP script, to run it elsewhere.")
@click.option(
    "--report", is_flag=True, help="Print FlowDrop's storage and routes, for a bug report."
)
def init(
    out: Path | None,
    source: BinaryIO | None,
    database_moved: bool,
    print_script: bool,
    report: bool,
    **_options: Any,
) -> None:
    """Ask the Drupal in DRUPAL_ROOT for its settings, and write the sidecar's files."""
    options = Options(**typed_options())
    if print_script:
        click.echo(script(), nl=False)
    elif report:
        site = describe(options, source)
        click.echo(json.dumps({k: site[k] for k in ("drupal", "storage", "routes")}, indent=2))
    elif out and options.urls:
        _set_up(out, options, source, database_moved)
    else:
        raise click.UsageError(
            "Give --url, the site's public URL, and --out, a folder for the files."
        )


def _set_up(folder: Path, options: Options, source: BinaryIO | None, database_moved: bool) -> None:
    finish_replacing(folder)
    if open_installation(folder):
        raise click.ClickException(
            f"{folder} already has an installation. Run `flowdrop-sidecar refresh {folder}` to"
            " bring it up to date. Add --new-password to renew the passwords too."
        )
    installation = new_installation(folder, options)
    request = Request(options, describe(options, source), database_moved)
    plan = make_plan(installation, request)
    if existing := [n for n in plan.files if n != ENVIRONMENT and os.path.lexists(folder / n)]:
        raise click.ClickException(
            f"{folder} is no installation, but already has {', '.join(existing)}."
            " Move those files away, or choose another folder."
        )
    announce(request.description, plan)
    for fault in installation.environment.faults():
        warn(fault)
    with writing(plan):
        click.echo(
            f"Wrote the files to {folder}. README.txt there has these steps, and the way back."
        )
        click.echo(f"\n{plan.steps.install()}", nl=False)
