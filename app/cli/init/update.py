"""The steps that `init` and `refresh` share: read the folder, ask the site, and write."""

from pathlib import Path

import click

from app.cli.init import safeguards, takeover
from app.cli.init.changes import Changes
from app.cli.init.description import database_label
from app.cli.init.installation import Installation, read_record
from app.cli.init.options import Request
from app.cli.init.plan import Plan, Planner


def read_installation(folder: Path) -> Installation | None:
    """Return what the folder remembers, or None if `init` has not written it."""
    try:
        return read_record(folder) or takeover.recover(folder)
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise click.ClickException(f"The installation in {folder} is damaged: {error}") from None


def prepare(folder: Path, before: Installation, request: Request) -> Plan:
    """Ask the site, with the remembered options and those given, and work out the files."""
    options = before.options._replace(**request.options)
    description = options.describe(request.source)
    safeguards.check_database(folder, before, options, description, request.database_moved)
    if not before.facts:
        options = takeover.without_findings(
            options, request.options, description, not request.source
        )
    warnings = list(safeguards.check_ports(folder, options))
    plan = Planner(folder, before._replace(options=options), description, request).plan()
    return plan._replace(warnings=plan.warnings + warnings)


def announce(plan: Plan) -> None:
    """Say which site answered, and what to look out for."""
    site = plan.description
    click.echo(
        f"The site is Drupal {site['drupal']} in {site['site_path']},"
        f" on the database {database_label(site)}.\n"
    )
    for warning in plan.warnings:
        click.echo(f"Warning: {warning}\n")


def write(plan: Plan, changes: Changes) -> None:
    if copies := changes.write():
        click.echo(
            f"These may hold lines of your own, so they are kept: {', '.join(copies)}.\n"
            f"{plan.steps.own_lines()}",
            nl=False,
        )
