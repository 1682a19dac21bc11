"""What `export`, `prune` and `erase` share."""

import getpass
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import tzinfo
from typing import Any

import click

from app.auth.permissions import find_zone
from app.cli.common import Command
from app.services.audit import Audit, audit_log
from app.services.filters import FilterError, TypedFilters, parse_filters
from app.services.history import History
from db.flowdrop.history import HistoryFilter, count_sessions, workflow_exists
from db.site import Snapshot


def _once(_context: click.Context, _option: click.Parameter, values: tuple[Any, ...]) -> Any:
    """click would keep only the last value, and so drop a filter in silence."""
    if len(set(values)) > 1:
        raise click.BadParameter("was given twice, with different values.")
    return values[0] if values else None


def filter_option(*names: str, **settings: Any) -> Callable[[Command], Command]:
    return click.option(*names, multiple=True, callback=_once, **settings)


workflow_option = filter_option("--workflow", metavar="NAME", help="A workflow's machine name.")
json_option = click.option("--json", "as_json", is_flag=True, help="Print the receipt as JSON.")


def site_zone(snapshot: Snapshot) -> tzinfo:
    return find_zone(snapshot.config.default_zone)


def operators_filter(snapshot: Snapshot, typed: TypedFilters) -> HistoryFilter:
    """Return the filter for an operator, who sees every session."""
    try:
        wanted = parse_filters(snapshot.store, typed, site_zone(snapshot))
    except FilterError as error:
        raise click.UsageError(f"--{error.name} {error}") from None
    if wanted.workflow and not workflow_exists(snapshot.store, wanted.workflow):
        raise click.UsageError("--workflow is no workflow's machine name.")
    return wanted


def operators_audit(command: str, wanted: HistoryFilter) -> Audit:
    try:
        operator = os.environ.get("SUDO_USER") or getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        operator = str(os.getuid())
    return audit_log(wanted, command=command, operator=operator)


@contextmanager
def progress(history: History) -> Iterator[Callable[[int], object]]:
    """Show a bar on a terminal. Yields the function that advances it by some sessions."""
    total = count_sessions(history.store, history.filter)
    hidden = not sys.stderr.isatty()
    with click.progressbar(
        length=total, label="Sessions", show_pos=True, file=sys.stderr, hidden=hidden
    ) as bar:
        yield bar.update
