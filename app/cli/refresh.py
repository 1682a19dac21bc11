"""`refresh`: brings an installation up to date with its site."""

import json
from pathlib import Path
from typing import Any, BinaryIO

import click

from app.cli.site_options import announce, config_path, describe, site_options, typed_options
from app.install.changes import changed_files, diff, writing
from app.install.files import JOURNAL, finish_replacing, locked
from app.install.folder import open_installation
from app.install.plan import Plan, Request, make_plan
from app.install.record import (
    ENVIRONMENT,
    PRUNE_ENVIRONMENT,
    READ_URL,
    Installation,
    read_environment,
)
from app.install.status import read_status
from app.settings.environment import parse_boolean


@click.command()
@click.argument("folder", type=config_path, metavar="DIR")
@click.option(
    "--check",
    is_flag=True,
    help="Change nothing. Exit 1 if the folder, its units or the running service are behind.",
)
@click.option("--new-password", is_flag=True, help="Renew the database accounts' passwords.")
@site_options
def refresh(
    folder: Path,
    check: bool,
    new_password: bool,
    source: BinaryIO | None,
    database_moved: bool,
    **_options: Any,
) -> None:
    """Ask Drupal again, and rewrite the files that `init` wrote to DIR.

    DIR remembers its options. Give one only to change it.
    """
    with locked(folder):
        was_interrupted = (folder / JOURNAL).exists()
        if was_interrupted and check:
            raise click.ClickException("The last `init` or `refresh` broke off. Run `refresh`.")
        finish_replacing(folder)
        before = open_installation(folder)
        if before is None:
            raise click.ClickException(f"{folder} is not a folder that `init` wrote.")
        options = before.record.options._replace(**typed_options())
        _refuse_outranked_option(before)
        if not new_password and not before.environment.variables.get(READ_URL):
            before.environment.refuse(
                f"systemd finds no {READ_URL} in {before.environment.path}. Restore it, with your"
                " other settings. If it is lost, add --new-password."
            )
        request = Request(options, describe(options, source), database_moved, new_password)
        plan = make_plan(before, request)
        announce(request.description, plan)
        changed = _show_changes(before, plan)
        if check:
            _check(before, changed)
        else:
            _write(before, plan, changed, was_interrupted)


def _refuse_outranked_option(before: Installation) -> None:
    option = typed_options().get("history_pages")
    name = "FLOWDROP_HISTORY_PAGES"
    if option is not None and before.environment.parse(name, parse_boolean, str(option)) != option:
        raise click.ClickException(
            f"Your {name} in {before.environment.path} outranks this option. Remove that line."
        )


def _show_changes(before: Installation, plan: Plan) -> list[str]:
    if before.migrated_from:
        click.echo(f"The folder is from release {before.migrated_from}. Its options are now:")
        for name, value in plan.record.options.without_defaults().items():
            click.echo(f"  {name}: {json.dumps(value)}")
        click.echo()
    changed = changed_files(plan)
    for name in changed:
        click.echo("\n".join(diff(plan, name)))
    return changed


def _check(installation: Installation, changed: list[str]) -> None:
    folder = installation.folder
    status = read_status(folder, installation.record)
    problems = [*_faults(folder), *status.problems]
    if changed or problems:
        click.echo("\n".join([*problems, "", "Not up to date. `refresh` prints the steps."]))
        raise SystemExit(1)
    if not status.is_installed:
        click.echo("The sidecar is not installed here, so only the folder was checked.")
    click.echo(f"{folder} is up to date.")


def _write(before: Installation, plan: Plan, changed: list[str], was_interrupted: bool) -> None:
    # A sidecar that is behind already shows that an earlier run's steps may not have been run.
    # They are unknown, but no step does harm if it is repeated.
    repeats_steps = was_interrupted or read_status(before.folder, before.record).service
    with writing(plan):
        status = read_status(plan.folder, plan.record)
        for problem in (*_faults(plan.folder), *status.problems):
            click.echo(problem)
        if repeats_steps and not before.migrated_from:
            click.echo("An earlier change is unfinished, so every step that it may need follows.")
            changed = [name for name, text in plan.files.items() if text]
        if changed or status.problems:
            may_be_upgrade = bool(before.migrated_from or repeats_steps)
            steps = plan.steps.after_refresh(changed, status, may_be_upgrade)
            click.echo(f"\n{steps}", nl=False)
        else:
            click.echo(f"{plan.folder} is up to date.")


def _faults(folder: Path) -> list[str]:
    files = (read_environment(folder / name) for name in (ENVIRONMENT, PRUNE_ENVIRONMENT))
    return [fault for file in files for fault in file.faults()]
