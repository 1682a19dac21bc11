"""The `serve` command."""

import os

import click

from app.cli.common import bind_option, settings_from_environment
from app.factory import open_site
from app.observability.logs import log
from app.server import launcher
from db.connection.errors import DatabaseError, LayoutError
from db.connection.mysql import connection_hints


@click.command()
@bind_option
@click.option(
    "--workers",
    type=click.IntRange(1, 256),
    default=1,
    show_default=True,
    help="Each worker asks Drupal for its own confirmations.",
)
def serve(bind: str, workers: int) -> None:
    """Serve the site in FLOWDROP_DATABASE_URL."""
    site = open_site(settings_from_environment(serves=True))
    try:
        site.current()
    except DatabaseError as error:
        # Exit on a wrong login or layout, which only the operator can fix. Start despite any other
        # error, since the database may still be starting.
        if error.login_refused:
            lines = [f"Check FLOWDROP_DATABASE_URL: {error}", *connection_hints(site.database.url)]
            raise click.ClickException("\n".join(lines)) from None
        if isinstance(error, LayoutError):
            raise click.ClickException(str(error)) from None
        log.warning("database_unavailable", reason=str(error))
    site.database.close()
    command = launcher.command(bind, workers)
    os.execv(command[0], command)
