"""`init`'s main job: writes an installation, and prints the steps that remain."""

import os
from pathlib import Path

import click

from app.cli.init.changes import Changes
from app.cli.init.installation import new_installation
from app.cli.init.options import Options, Request
from app.cli.init.update import announce, prepare, read_installation, write


def set_up(folder: Path, request: Request, force: bool) -> None:
    before = read_installation(folder) or new_installation(folder, Options(**request.given))
    if not request.given.get("retention", before.options.retention):
        # With nothing to delete, --force is confirmation enough.
        request = request._replace(database_moved=True)
    plan = prepare(folder, before, request)
    if not force and (found := [name for name in plan.files if os.path.lexists(folder / name)]):
        raise click.ClickException(
            f"{folder} already has {', '.join(found)}. Run `flowdrop-sidecar refresh {folder}` to"
            " bring it up to date, or add --force to renew the passwords too."
        )
    announce(plan)
    write(plan, Changes(plan, before))
    click.echo(f"Wrote the files to {folder}. README.txt there has these steps, and the way back.")
    click.echo(f"\n{plan.steps.install()}", nl=False)
