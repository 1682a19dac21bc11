"""`init`'s main job: writes an installation, and prints the steps that remain."""

import os
from pathlib import Path
from typing import Any, BinaryIO

import click

from app.cli.init import site
from app.cli.init.changes import Changes
from app.cli.init.description import Description, database_label
from app.cli.init.environment import read_variables
from app.cli.init.installation import (
    ENVIRONMENT,
    Installation,
    new_installation,
    read_installation,
    read_text,
)
from app.cli.init.options import Options
from app.cli.init.plan import Plan, make_plan
from db.connection.url import read_login


def set_up(
    folder: Path, given: dict[str, Any], source: BinaryIO | None, pages: bool | None, force: bool
) -> None:
    before = read_installation(folder) or new_installation(folder, Options(**given))
    plan = plan_for(folder, before, given, source, pages, new_passwords=True)
    if not force and (found := [name for name in plan.files if os.path.lexists(folder / name)]):
        raise click.ClickException(
            f"{folder} already has {', '.join(found)}. Run `flowdrop-sidecar refresh {folder}` to"
            " bring it up to date, or add --force to renew the passwords too."
        )
    write(plan, Changes(plan, before))
    click.echo(f"Wrote the files to {folder}. README.txt there has these steps, and the way back.")
    click.echo(f"\n{plan.steps.install()}", nl=False)


def plan_for(
    folder: Path,
    before: Installation,
    given: dict[str, Any],
    source: BinaryIO | None,
    pages: bool | None = None,
    new_passwords: bool = False,
) -> Plan:
    """Ask the site, with the remembered options and those given, and say which site answered."""
    options = before.options._replace(**given)
    description = options.describe(source)
    _refuse_another_site(folder, before, options, description)
    if not before.facts:
        options = _without_findings(options, given, description, was_booted=source is None)
    plan = make_plan(folder, before._replace(options=options), description, pages, new_passwords)
    where = f" in {description['site_path']}" if "site_path" in description else ""
    click.echo(
        f"The site is Drupal {description['drupal']}{where},"
        f" on the database {database_label(description)}.\n"
    )
    for warning in plan.warnings:
        click.echo(f"Warning: {warning}\n")
    return plan


def write(plan: Plan, changes: Changes) -> None:
    if copies := changes.write():
        click.echo(
            f"These may hold lines of your own, so they are kept: {', '.join(copies)}.\n"
            f"{plan.steps.own_lines()}"
        )


def _without_findings(
    options: Options, given: dict[str, Any], site_now: Description, was_booted: bool
) -> Options:
    """Of the options read back from old files, forget those that were findings, not choices."""
    is_finding = {
        "drupal_root": not was_booted,
        "docroot": Path(options.docroot or "").resolve() == Path(site_now["docroot"]).resolve(),
        "balancers": options.balancers == site.balancers(site_now, []),
    }
    forgotten = (name for name in is_finding if is_finding[name] and name not in given)
    return options._replace(**{name: Options._field_defaults[name] for name in forgotten})


def _refuse_another_site(
    folder: Path, before: Installation, options: Options, description: Description
) -> None:
    """A site may change its URL or its database. With both changed, it is another site."""
    urls = ({url.partition("://")[2] for url in each.urls} for each in (before.options, options))
    if before.facts:
        has_same_database = before.facts["database"] == database_label(description)
    else:
        url = read_variables(read_text(folder / ENVIRONMENT)).get("FLOWDROP_DATABASE_URL", "")
        has_same_database = read_login(url)[2] == description["database"].get("name")
    if not (has_same_database or set.intersection(*urls)):
        raise click.ClickException(
            f"{folder} belongs to {before.options.urls[0]}, and this is another site. It would get"
            " that site's settings and retention. Give it a folder of its own."
        )
