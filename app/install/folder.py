"""Opens an installation's folder, or starts a new one."""

import json
from pathlib import Path

import click

from app.install import migrations, neighbours
from app.install.description import database_in
from app.install.files import read_text
from app.install.options import Options
from app.install.record import (
    ENVIRONMENT,
    FORMAT,
    README,
    RECORD,
    Installation,
    Record,
    load_record,
    read_environment,
    short_hash,
)

_HEADING = """\
# This file is yours: add your settings here. They outrank those in site.json.
# systemd reads it, so write no `export`, and no comment after a value.
"""


def open_installation(folder: Path) -> Installation | None:
    """Return the folder's installation, migrated if it is older, or None if there is none."""
    environment = read_environment(folder / ENVIRONMENT)
    try:
        if (folder / RECORD).exists():
            stored = json.loads(read_text(folder / RECORD).encode(errors="surrogateescape"))
            if stored["format"] == 1:
                return migrations.from_0_3(folder, stored, environment)
            if isinstance(stored["format"], int) and stored["format"] > FORMAT:
                raise click.ClickException(f"{folder / RECORD} is from a later release.")
            return Installation(folder, load_record(stored), environment)
        if migrations.is_0_2(folder):
            return migrations.from_0_2(folder, environment)
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        subject = folder / RECORD if (folder / RECORD).exists() else f"The folder {folder}"
        raise click.ClickException(f"{subject} is damaged: {error}") from None
    if migrations.has_files_since_0_3(folder):
        raise click.ClickException(
            f"{folder / RECORD} is missing, and with it this site's options and names. Restore it"
            f" from a backup. Or follow UNINSTALL in {README}, and run `init` again."
        )
    return None


def new_installation(folder: Path, options: Options) -> Installation:
    """Return an installation with a name that no other on this machine has.

    The folder may already hold an environment file of the operator's.
    """
    others = neighbours.addresses_by_name(folder)
    site_id = short_hash(options.urls[0].partition("://")[2], 6)
    while f"flowdrop_{site_id}" in others:  # Such as a site that once had this URL.
        site_id = short_hash(site_id, 6)
    environment = read_environment(folder / ENVIRONMENT)
    environment.text = environment.text or _HEADING
    name, unit = f"flowdrop_{site_id}", f"flowdrop-sidecar-{site_id}"
    record = Record(name, unit, options, database_in(environment.variables))
    return Installation(folder, record, environment)
