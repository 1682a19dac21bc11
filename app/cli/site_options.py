"""What `init`, `refresh` and `proxy-config` share: their options, and asking the site."""

import re
from pathlib import Path
from typing import Any, BinaryIO

import click
from click.core import ParameterSource

from app.cli.common import Command
from app.install import options as parsers
from app.install.boot import describe_site
from app.install.description import MAX_BYTES, Description, database_label, parse_description
from app.install.files import absolute_path, read_text
from app.install.options import Options
from app.install.plan import Plan
from app.install.proxy import ProxyOptions
from app.install.record import README


def config_path(text: str) -> Path:
    """Return an absolute path that is safe to write into a configuration file."""
    path = absolute_path(text)
    if not re.fullmatch(r"[\w/.@+=~-]+", path):
        raise click.BadParameter(f"{path} may hold only letters, digits and / . _ - @ + = ~")
    return Path(path)


_PROXY_OPTIONS = (
    click.option(
        "--sidecar",
        "sidecars",
        multiple=True,
        default=ProxyOptions().sidecars,
        show_default=True,
        type=parsers.host_and_port,
        metavar="HOST:PORT",
        help="Where a sidecar listens. Repeatable.",
    ),
    click.option(
        "--balancer",
        "balancers",
        multiple=True,
        type=parsers.parse_network,
        metavar="CIDR",
        help="A balancer that terminates TLS. Repeatable.",
    ),
)
_SITE_OPTIONS = (
    click.argument("drupal_root", required=False, type=absolute_path),
    click.option(
        "--url",
        "urls",
        multiple=True,
        type=parsers.parse_url,
        metavar="URL",
        help="A public base URL of the site. Repeatable.",
    ),
    click.option(
        "--from",
        "source",
        type=click.File("rb"),
        help="Read the script's output, instead of running it.",
    ),
    click.option("--php-binary", metavar="PATH", help="The PHP that can boot the site."),
    click.option(
        "--php-user",
        metavar="USER",
        help="Who boots the site. [default: the owner of its files directory]",
    ),
    click.option(
        "--columns", type=parsers.parse_columns, metavar="LIST", help="As FLOWDROP_COLUMNS."
    ),
    click.option(
        "--history-pages/--no-history-pages", help="Turn the history pages on, and route them."
    ),
    click.option("--deleting/--no-deleting", help="Add an account for `erase` and `prune`."),
    click.option(
        "--retention",
        type=parsers.parse_retention,
        metavar="DAYS",
        help="Remove older sessions every night. Write 90, 90d, 12w or off.",
    ),
    click.option("--keep-runs/--no-keep-runs", help="Make the nightly prune leave the runs."),
    click.option(
        "--database-moved", is_flag=True, help="Point the database URLs at Drupal's new database."
    ),
    click.option("--proxy", type=parsers.PROXY_CHOICE, help="The proxy whose steps to print."),
)


def proxy_options(command: Command) -> Command:
    for option in reversed(_PROXY_OPTIONS):
        command = option(command)
    return command


def site_options(command: Command) -> Command:
    for option in reversed(_SITE_OPTIONS + _PROXY_OPTIONS):
        command = option(command)
    return command


def typed_options() -> dict[str, Any]:
    """Return those of `Options` that are on the command line."""
    context = click.get_current_context()
    return {
        name: context.params[name]
        for name in Options._fields
        if context.get_parameter_source(name) is ParameterSource.COMMANDLINE
    }


def describe(options: Options, source: BinaryIO | None) -> Description:
    """Read the script's saved output, or else boot the site."""
    if source:
        return parse_description(source.read(MAX_BYTES + 1))
    if not options.drupal_root:
        raise click.UsageError("Give DRUPAL_ROOT, or the script's output with --from.")
    return describe_site(options.drupal_root, options.urls, options.php_binary, options.php_user)


def announce(site: Description, plan: Plan) -> None:
    """Say which site answered, and what to look out for."""
    click.echo(
        f"The site is Drupal {site['drupal']} in {site['site_path']},"
        f" on the database {database_label(site)}.\n"
    )
    already_told = read_text(plan.folder / README)
    for warning in (*(note for note in plan.notes if note not in already_told), *plan.warnings):
        click.echo(f"Warning: {warning}\n")
