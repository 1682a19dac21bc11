"""The `key` command."""

import secrets

import click

from app.settings.keys import ApiKey, key_entry


@click.command()
@click.argument("uid", type=click.IntRange(1, 2**32 - 1))
@click.option("--delete", is_flag=True, help="Let the key delete what the user may delete.")
def key(uid: int, delete: bool) -> None:
    """Make an API key that acts as the Drupal user UID."""
    secret = f"fds_{secrets.token_urlsafe(32)}"
    click.echo("The key, shown only once. Clients send it as a bearer token:")
    click.echo(f"  {secret}")
    click.echo("Add this entry to FLOWDROP_API_KEYS (comma-separated), then restart:")
    click.echo(f"  {key_entry(secret, ApiKey(uid, delete))}")
