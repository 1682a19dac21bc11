"""Refuses a change to an installation that could delete another site's chats."""

from collections.abc import Iterator
from pathlib import Path

import click

from app.cli.init import neighbours
from app.cli.init.description import Description, database_name, database_server
from app.cli.init.environment import read_variables
from app.cli.init.installation import ENVIRONMENT, Installation, read_text
from app.cli.init.options import Options
from db.connection.url import read_login


def check_database(
    folder: Path, before: Installation, options: Options, site: Description, is_confirmed: bool
) -> None:
    """Refuse a changed database, unless the site keeps a URL and the operator confirms the move.

    A new server with the same database name needs confirming only if retention is on.
    """
    settings = read_variables(read_text(folder / ENVIRONMENT))
    in_url = read_login(settings.get("FLOWDROP_DATABASE_URL", "")).database
    name, server = database_name(site["database"]), database_server(site["database"])
    old = {"name": in_url, "prefix": settings.get("FLOWDROP_TABLE_PREFIX")}
    old_name = before.facts.get("database") or (database_name(old) if in_url else name)
    old_server = before.facts.get("database server", server)
    if (old_name, old_server) == (name, server):
        return
    urls = ({url.partition("://")[2] for url in each.urls} for each in (before.options, options))
    if not set.intersection(*urls):
        raise click.ClickException(
            f"{folder} belongs to {before.options.urls[0]}, and this is another site. It would get"
            " that site's settings and retention. Give it a folder of its own."
        )
    if not is_confirmed and (name != old_name or options.retention):
        raise click.ClickException(
            f"The database differs.\n  was: {old_name} at {old_server}\n  now: {name} at {server}\n"
            "This may be another site: check DRUPAL_ROOT, --from and any exported variables."
            " If this site's database has really moved, add --database-moved."
        )


def check_ports(folder: Path, options: Options) -> Iterator[str]:
    """Yield a warning for each address that another site's sidecar has."""
    for address in sorted(neighbours.claimed_addresses(folder).intersection(options.sidecars)):
        yield f"Another site uses {address}. Change --sidecar."
