"""Options and set-up that several commands share."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from typing import Any, TypeVar

import click

from app.cli.signals import interruptible
from app.factory import open_site
from app.install.options import host_and_port
from app.settings import Settings, SettingsError, load_settings
from db.connection.errors import DatabaseError
from db.flowdrop.messages import RowTooLarge
from db.site import Site

_COMMAND_TIMEOUT_SECONDS = 120

Command = TypeVar("Command", bound=Callable[..., Any])

bind_option = click.option(
    "--bind", default="127.0.0.1:8000", show_default=True, metavar="HOST:PORT", type=host_and_port
)


def settings_from_environment(
    serves: bool = False, environ: Mapping[str, str] = os.environ
) -> Settings:
    try:
        return load_settings(environ, serves)
    except SettingsError as error:
        raise click.ClickException(str(error)) from None


@contextmanager
def connected_site(settings: Settings) -> Iterator[Site]:
    """Open the site for a command, and turn a database error into a message."""
    site = open_site(settings, timeout=_COMMAND_TIMEOUT_SECONDS)
    try:
        with closing(site.database), interruptible():
            yield site
    except DatabaseError as error:
        raise click.ClickException(
            f"{error}\nRun `flowdrop-sidecar doctor` with the same settings."
        ) from None
    except RowTooLarge:
        raise click.ClickException(
            "A message is above the database's max_allowed_packet."
        ) from None
