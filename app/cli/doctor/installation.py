"""`doctor --config`'s checks that the service runs with the settings that are being checked."""

from collections.abc import Iterator

import click

from app.cli.config import Config
from app.install.folder import open_installation
from app.install.status import read_status
from app.observability.findings import Finding, fail, ok, warn


def check_installation(config: Config) -> Iterator[Finding]:
    if config.faults:
        yield fail("systemd would skip or misread these lines:", *config.faults)
    try:
        installation = open_installation(config.folder) if config.folder else None
    except click.ClickException as error:
        yield warn("The units and the running service were not checked.", error.message)
        return
    if installation is None:
        return
    remedy = f"`flowdrop-sidecar refresh {config.folder}` prints the steps."
    if installation.migrated_from:
        yield warn(f"The folder is from release {installation.migrated_from}.", remedy)
        return
    status = read_status(installation.folder, installation.record)
    if lines := status.problems:
        yield warn("This report describes the folder, and what runs is behind it.", *lines, remedy)
    elif status.is_installed:
        yield ok("The running sidecar has these settings.")
