"""`init`: asks Drupal for its settings, and writes every file that the sidecar needs."""

from pathlib import Path
from typing import Any

import click

from app.cli.init.boot import script
from app.cli.init.options import Options, read_request, site_options
from app.cli.init.report import report
from app.cli.init.set_up import set_up
from app.cli.proxy_config.command import config_path


@click.command()
@click.option(
    "--out", type=config_path, metavar="DIR", help="The folder in which the files will stay."
)
@site_options
@click.option("--print-script", is_flag=True, help="Print the PHP script, to run it elsewhere.")
@click.option(
    "--report",
    "wants_report",
    is_flag=True,
    help="Print FlowDrop's storage and routes, for a bug report.",
)
def init(out: str | None, print_script: bool, wants_report: bool, **_options: Any) -> None:
    """Ask the Drupal in DRUPAL_ROOT for its settings, and write the sidecar's files."""
    request = read_request(new_passwords=False)
    if print_script:
        click.echo(script(), nl=False)
    elif wants_report:
        click.echo(report(Options(**request.options).describe(request.source)))
    elif out and "urls" in request.options:
        set_up(Path(out), request)
    else:
        raise click.UsageError(
            "Give --url, the site's public URL, and --out, a folder for the files."
        )
