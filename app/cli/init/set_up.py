"""`init`'s main job: writes an installation, and prints the steps that remain."""

import os
from pathlib import Path

import click

from app.cli.init.changes import Changes
from app.cli.init.installation import ENVIRONMENT, new_installation
from app.cli.init.options import Options, Request
from app.cli.init.update import announce, prepare, read_installation, write


def set_up(folder: Path, request: Request) -> None:
    """Write a new installation. The folder may already hold an environment file.

    That file is the operator's own, or all that a killed `init` wrote. An `init` that got further
    has written the record too, so `refresh` can finish its work.
    """
    if read_installation(folder):
        raise click.ClickException(
            f"{folder} already has an installation. Run `flowdrop-sidecar refresh {folder}` to"
            " bring it up to date. Add --new-password to renew the passwords too."
        )
    before = new_installation(folder, Options(**request.options))
    plan = prepare(folder, before, request)
    existing = [n for n in plan.files if n != ENVIRONMENT and os.path.lexists(folder / n)]
    if existing:
        raise click.ClickException(
            f"{folder} is no installation, but already has {', '.join(existing)}."
            " Move those files away, or choose another folder."
        )
    announce(plan)
    write(plan, Changes(plan, before))
    click.echo(f"Wrote the files to {folder}. README.txt there has these steps, and the way back.")
    click.echo(f"\n{plan.steps.install()}", nl=False)
