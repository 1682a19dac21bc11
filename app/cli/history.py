"""What `export`, `prune` and `erase` share."""

import getpass
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager, nullcontext
from typing import Any

import click

from app.cli.common import Command, connected_site, settings_from_environment
from app.cli.signals import interruptible
from app.errors import FilterError
from app.factory import open_writer
from app.history.access import operators_history
from app.history.filters import FILTERS, FILTERS_BY_NAME
from app.history.selection import Selection
from app.history.service import History

json_option = click.option("--json", "as_json", is_flag=True, help="Print the receipt as JSON.")


def single_option(*names: str, **settings: Any) -> Callable[[Command], Command]:
    """Return an option that refuses a second value, where click would keep only the last."""

    def once(_context: click.Context, _option: click.Parameter, values: tuple[Any, ...]) -> Any:
        if len(set(values)) > 1:
            raise click.BadParameter("was given twice, with different values.")
        return values[0] if values else None

    return click.option(*names, multiple=True, callback=once, **settings)


def filter_option(name: str, required: bool = False) -> Callable[[Command], Command]:
    declared = FILTERS_BY_NAME[name]
    return single_option(
        f"--{name}", metavar=declared.metavar, help=declared.help, required=required
    )


def every_filter_option(command: Command) -> Command:
    for declared in reversed(FILTERS):
        command = filter_option(declared.name)(command)
    return command


@contextmanager
def open_history(command: str, to_delete: bool = False) -> Iterator[History]:
    settings = settings_from_environment()
    writer = open_writer(settings)
    if to_delete and writer is None:
        raise click.ClickException(
            "Deleting is off. Run `flowdrop-sidecar refresh DIR --deleting` and its steps, and add"
            " --config DIR here. Or leave out --config, and export FLOWDROP_WRITE_DATABASE_URL."
        )
    with (
        connected_site(settings) as site,
        closing(writer) if writer else nullcontext(),
        # Defer signals during a delete, so that none falls between a commit and its record.
        interruptible(deferred=to_delete) as check_cancelled,
    ):
        yield operators_history(
            site, settings, command, _operator(), writer, to_delete, check_cancelled
        )


def select(history: History, options: Mapping[str, str | None]) -> Selection:
    """Select by the filter options, as click passes them."""
    raw = {name.replace("_", "-"): text and _as_utf8(text) for name, text in options.items()}
    try:
        return history.select(history.parse(raw))
    except FilterError as error:
        raise click.UsageError(f"--{error.name}: {error}") from None


@contextmanager
def progress(selection: Selection) -> Iterator[Callable[[int], object]]:
    """Show a bar on a terminal. Yields the function that advances it by some sessions."""
    with click.progressbar(
        length=selection.count_sessions(),
        label="Sessions",
        show_pos=True,
        file=sys.stderr,
        hidden=not sys.stderr.isatty(),
    ) as bar:

        def advance(sessions: int) -> None:
            bar.update(sessions)
            if not bar.hidden:  # A log line then replaces the bar instead of following it.
                click.echo("\r", nl=False, err=True)

        advance(0)
        yield advance


def _as_utf8(argument: str) -> str:
    """Read an argument as UTF-8 if it is valid as that, whatever the locale claims."""
    try:
        return os.fsencode(argument).decode()
    except UnicodeError:
        return argument


def _operator() -> str:
    try:
        return os.environ.get("SUDO_USER") or getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        return str(os.getuid())
