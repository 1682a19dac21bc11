"""`--config`: runs a command with an installation's settings, read as systemd reads them."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import click

from app.cli.output import warn
from app.install.record import ENVIRONMENT, PRUNE_ENVIRONMENT, WRITE_URL, read_environment
from app.settings.environment import describe_settings

_KEY = "flowdrop_sidecar.config"


class Config(NamedTuple):
    # None if --config names an environment file by itself.
    folder: Path | None
    # The lines that systemd would skip or misread.
    faults: list[str]
    # The service's own write URL, if `prune.env` has taken its place.
    service_write_url: str | None


def add_config_option(command: click.Command, may_delete: bool = False) -> click.Command:
    """Only a command that `may_delete` gets the deleting account, so the service never does."""

    def load(context: click.Context, _option: click.Parameter, path: Path | None) -> None:
        if path:
            context.meta[_KEY] = _load(context, path.absolute(), may_delete)

    return click.option(
        "--config",
        type=click.Path(exists=True, path_type=Path),
        metavar="DIR",
        expose_value=False,
        callback=load,
        help="Take the settings from the folder that `init` wrote, or from an environment file.",
    )(command)


def current_config() -> Config | None:
    config: Config | None = click.get_current_context().meta.get(_KEY)
    return config


def _load(context: click.Context, path: Path, may_delete: bool) -> Config:
    folder = path if path.is_dir() else None
    if folder and not os.path.lexists(folder / ENVIRONMENT):
        raise click.BadParameter(f"{folder} has no {ENVIRONMENT} that this user can see.")
    files = [read_environment(folder / ENVIRONMENT if folder else path)]
    if folder and may_delete:
        files.append(read_environment(folder / PRUNE_ENVIRONMENT))
    faults = [fault for file in files for fault in file.faults()]
    for fault in faults:
        warn(fault)
    variables = {name: value for file in files for name, value in file.variables.items()}
    context.with_resource(_only_these_settings(variables))
    own_url = files[0].variables.get(WRITE_URL)
    return Config(folder, faults, own_url if own_url != variables.get(WRITE_URL) else None)


@contextmanager
def _only_these_settings(variables: Mapping[str, str]) -> Iterator[None]:
    """Drop the shell's own settings, which the service lacks. They may be another site's."""
    original = dict(os.environ)
    for name, _, _ in describe_settings():
        os.environ.pop(name, None)
    os.environ.update(variables)
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(original)
