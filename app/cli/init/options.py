"""The options of `init` and `refresh`, which an installation remembers."""

from collections.abc import Mapping
from typing import Any, BinaryIO, NamedTuple

import click
from click.core import ParameterSource
from marshmallow import ValidationError

from app.cli.common import Command, absolute_path
from app.cli.init.boot import describe_site
from app.cli.init.description import MAX_BYTES, Description, parse_description
from app.cli.proxy_config.command import proxy_options
from app.settings.site_file import parse_base_url
from db.layout.resolve import Overrides, parse_overrides

_MAX_RETENTION_DAYS = 36500


class Options(NamedTuple):
    """The operator's options. An empty one is detected from the site, or takes its default."""

    drupal_root: str | None = None
    urls: tuple[str, ...] = ()
    columns: str = ""
    php_binary: str = "php"
    php_user: str | None = None
    retention: int | None = None
    sidecars: tuple[str, ...] = ()
    balancers: tuple[str, ...] = ()

    def describe(self, source: BinaryIO | None) -> Description:
        """Read the script's saved output, or else boot the site."""
        if source:
            return parse_description(source.read(MAX_BYTES + 1))
        if not self.drupal_root:
            raise click.UsageError("Give DRUPAL_ROOT, or the script's output with --from.")
        return describe_site(self.drupal_root, self.urls, self.php_binary, self.php_user)


class Request(NamedTuple):
    """The command line of one run of `init` or `refresh`."""

    # Those of `Options` that are on the command line.
    options: dict[str, Any]
    source: BinaryIO | None
    # None leaves the pages as they are.
    history_pages: bool | None
    database_moved: bool
    new_passwords: bool


def format_columns(columns: Overrides) -> str:
    return ",".join(f"{field}={column}" for field, column in columns.items())


def _columns(text: str) -> str:
    return format_columns(parse_overrides(text))


def _base_url(text: str) -> str:
    try:
        return str(parse_base_url(text))
    except ValidationError as error:
        raise click.BadParameter(str(error)) from None


def _days(value: object) -> int | None:
    text = str(value).strip().lower().removesuffix("days").removesuffix("d").strip()
    if text == "off":
        return None
    if not (text.isdecimal() and 1 <= int(text) <= _MAX_RETENTION_DAYS):
        raise click.BadParameter(f"write a number of days from 1 to {_MAX_RETENTION_DAYS}, or off")
    return int(text)


def site_options(command: Command) -> Command:
    """Add the parameters that make up `Options`, and `Request`."""
    options = (
        click.argument("drupal_root", required=False, type=absolute_path),
        click.option(
            "--url",
            "urls",
            multiple=True,
            type=_base_url,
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
        click.option("--columns", type=_columns, metavar="LIST", help="As FLOWDROP_COLUMNS."),
        click.option(
            "--history-pages/--no-history-pages",
            default=None,
            help="Turn the history pages on, and route them.",
        ),
        click.option(
            "--retention",
            type=_days,
            metavar="DAYS",
            help="Remove older sessions every night; `off` stops that.",
        ),
        click.option(
            "--database-moved", is_flag=True, help="Accept that the site has another database."
        ),
        proxy_options,
    )
    for option in reversed(options):
        command = option(command)
    return command


def read_request(new_passwords: bool) -> Request:
    context = click.get_current_context()
    values = context.params
    options = {
        name: values[name]
        for name in Options._fields
        if context.get_parameter_source(name) is ParameterSource.COMMANDLINE
    }
    return Request(
        options, values["source"], values["history_pages"], values["database_moved"], new_passwords
    )


def load_options(stored: Mapping[str, Any]) -> Options:
    """Validate stored options as click validates the command line. Raises ValueError."""
    context = click.get_current_context()
    parameters = {parameter.name: parameter for parameter in context.command.params}
    values = {}
    for name, value in stored.items():
        try:
            values[name] = parameters[name].type_cast_value(context, value)
        except click.BadParameter as error:
            raise ValueError(f"{name}: {error.message}") from None
    return Options(**values)
