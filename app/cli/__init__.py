"""The `flowdrop-sidecar` command."""

import os
import re
import secrets

import click

from app import __version__
from app.cli.compare.command import run_compare
from app.cli.demo import run_demo
from app.cli.doctor.command import run_doctor
from app.cli.drupal_client import DrupalClient, ask_for_secret, secret_from
from app.factory import open_site
from app.observability.logs import log
from app.server import launcher
from app.settings.environment import Settings, SettingsError, describe_settings, load_settings
from app.settings.keys import ApiKey, key_entry
from db.connection.errors import DatabaseError, LayoutError


def _check_bind(_context: click.Context, _option: click.Parameter, value: str) -> str:
    address = re.fullmatch(r"(?:[\w.-]+|\[[\w:]+\]):([0-9]{1,5})", value.strip())
    if not address or not 0 < int(address[1]) < 65536:
        raise click.BadParameter("write HOST:PORT, such as 127.0.0.1:8000")
    return address[0]


_bind_option = click.option(
    "--bind", default="127.0.0.1:8000", show_default=True, metavar="HOST:PORT", callback=_check_bind
)


def _settings() -> Settings:
    try:
        return load_settings(os.environ)
    except SettingsError as error:
        raise click.ClickException(str(error)) from None


_SETTINGS_HELP = "\b\nSettings, from the environment:\n" + "\n".join(
    f"  {name:<30}{meaning}" + f" [{default}]" * bool(default)
    for name, default, meaning in describe_settings()
)


@click.group(epilog=_SETTINGS_HELP)
@click.version_option(__version__)
def main() -> None:
    """Answers FlowDrop's message poll straight from Drupal's database."""


@main.command()
@_bind_option
@click.option("--workers", type=click.IntRange(1, 256), default=2, show_default=True)
def serve(bind: str, workers: int) -> None:
    """Serve the site in FLOWDROP_DATABASE_URL."""
    site = open_site(_settings())
    try:
        site.current()
    except DatabaseError as error:
        # A server that is not up yet will come. Wrong settings will not fix themselves.
        if error.login_refused:
            raise click.ClickException(f"Check FLOWDROP_DATABASE_URL: {error}") from None
        if isinstance(error, LayoutError):
            raise click.ClickException(str(error)) from None
        log.warning("database_unavailable", reason=str(error))
    site.database.close()
    command = launcher.command(bind, workers)
    os.execv(command[0], command)


@main.command()
@_bind_option
def demo(bind: str) -> None:
    """Serve a throw-away SQLite site with a made-up conversation."""
    raise SystemExit(run_demo(bind))


@main.command()
@click.option("--url", help="The site's public URL, to check the cookie's name and the proxy.")
def doctor(url: str | None) -> None:
    """Check the settings and the database. Exits 1 if the sidecar could not serve.

    With --url, and FLOWDROP_CHECK_COOKIE or FLOWDROP_CHECK_TOKEN set, it also checks that the
    sidecar answers a poll of that URL.
    """
    drupal_client = DrupalClient(url, None, secret_from(os.environ)) if url else None
    raise SystemExit(run_doctor(_settings(), os.environ, drupal_client))


@main.command()
@click.argument("drupal_url")
@click.option("--host", help="The public host or URL, when DRUPAL_URL reaches Drupal directly.")
@click.option(
    "--sessions",
    type=click.IntRange(1, 1000),
    default=5,
    show_default=True,
    help="How many of the caller's recent sessions to try, and as many of other people's.",
)
def compare(drupal_url: str, host: str | None, sessions: int) -> None:
    """Compare the sidecar's responses with Drupal's. Exits 1 unless they match.

    Asks as the caller in FLOWDROP_CHECK_COOKIE or FLOWDROP_CHECK_TOKEN, or prompts for one.
    """
    settings = _settings()
    drupal_client = DrupalClient(drupal_url, host, secret_from(os.environ) or ask_for_secret())
    raise SystemExit(run_compare(settings, drupal_client, sessions))


@main.command()
@click.argument("uid", type=click.IntRange(1, 2**32 - 1))
@click.option("--delete", is_flag=True, help="Let the key delete what the user may delete.")
def key(uid: int, delete: bool) -> None:
    """Make an API key that acts as the Drupal user UID."""
    secret = f"fds_{secrets.token_urlsafe(32)}"
    click.echo("The key, shown only once. Clients send it as a bearer token:")
    click.echo(f"  {secret}")
    click.echo("Add this entry to FLOWDROP_API_KEYS (comma-separated), then restart:")
    click.echo(f"  {key_entry(secret, ApiKey(uid, delete))}")
