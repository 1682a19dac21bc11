"""Keeps the nightly `prune` within the site's retention, even if its unit is out of date."""

import os

import click

from app.cli.common import settings_from_environment
from app.cli.output import warn


def within_retention(days: int, keep_runs: bool) -> tuple[int, bool]:
    """Return the period and `keep_runs` to use: whichever of the unit and the site keeps more.

    So a longer period counts at once. A shorter one waits until the operator installs its unit.
    """
    retention = settings_from_environment().site_file.retention
    # systemd sets this for our units. A command that the operator types means what it says.
    if retention is None or "CREDENTIALS_DIRECTORY" not in os.environ:
        return days, keep_runs
    if retention.days is None:
        raise click.ClickException("Retention is off. `refresh` says how to remove this unit.")
    if retention.days > days:
        warn(f"This unit says {days} days, but the site's retention is {retention.days}.")
    return max(days, retention.days), keep_runs or retention.keep_runs
