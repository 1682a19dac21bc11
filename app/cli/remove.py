"""The `prune` and `erase` commands."""

import json
import re
import time
from collections.abc import Iterator, Sequence
from typing import Any

import click

from app.cli.common import Command
from app.cli.history import (
    filter_option,
    json_option,
    open_history,
    progress,
    select,
    single_option,
)
from app.cli.output import print_receipt, warn
from app.deletion.external_cache import ExternalCache
from app.deletion.retention import Receipt, SessionIds, SessionRemoval
from app.deletion.warnings import GALERA_WARNING, is_on_galera, tables_that_may_hold_text
from app.history.service import History

_SKIPPED_EXIT_STATUS = 3
_MAX_DAYS = 36500
_MAX_LISTED = 20


def _days(text: str) -> int:
    match = re.fullmatch(r"([0-9]{1,9})\s*(?:d|days?|(w|weeks?))?", text.strip().lower())
    if not match:
        raise click.BadParameter("write a whole number of days or weeks, such as 90, 90d or 12w.")
    days = int(match[1]) * (7 if match[2] else 1)
    if not 1 <= days <= _MAX_DAYS:
        raise click.BadParameter(f"{days} is not in the range of 1 to {_MAX_DAYS} days.")
    return days


def _removal_options(command: Command) -> Command:
    running = click.option(
        "--include-running",
        is_flag=True,
        help="Also take running sessions that have been silent for an hour.",
    )
    yes = click.option("--yes", is_flag=True, help="Remove them. Without this, only count.")
    return running(yes(json_option(command)))


@click.command()
@single_option(
    "--older-than", "days", required=True, type=_days, metavar="DAYS", help="Such as 90 or 90d."
)
@filter_option("workflow")
@_removal_options
def prune(days: int, workflow: str | None, **options: bool) -> None:
    """Remove whole sessions whose last activity is more than DAYS days ago."""
    _remove("prune", {"workflow": workflow}, int(time.time()) - days * 86400, **options)


@click.command()
@filter_option("user", required=True)
@_removal_options
def erase(user: str, **options: bool) -> None:
    """Remove all of one person's sessions. Exits 3 if some had to be skipped."""
    if _remove("erase", {"user": user}, None, **options).skipped:
        raise SystemExit(_SKIPPED_EXIT_STATUS)


def _remove(
    command: str,
    filter_options: dict[str, str | None],
    before: int | None,
    *,
    include_running: bool,
    yes: bool,
    as_json: bool,
) -> Receipt:
    with open_history(command, to_delete=yes) as history:
        selection = select(history, filter_options)
        uid = selection.filter.owner
        if uid == 0:
            raise click.UsageError("--user 0 is every anonymous visitor, not a person. Use prune.")
        # Read beforehand, so that the receipt can be printed even if the database fails.
        details = {"command": command, "dryRun": not yes} | _describe(history, uid)
        if is_on_galera(selection):
            warn(" ".join(GALERA_WARNING))
        removal = SessionRemoval(selection, before, include_running)
        receipt = removal.receipt
        try:
            with progress(selection) as advance:
                (removal.remove if yes else removal.count)(advance)
        finally:
            if yes or receipt.complete:
                details |= _outcome(receipt)
                print_receipt(json.dumps(details) if as_json else "\n".join(_as_text(details)))
            if yes:
                ExternalCache.of(history.settings, history.site.config).warn(removal.audit)
    return receipt


def _describe(history: History, uid: int | None) -> dict[str, Any]:
    user = {"user": {"uid": uid, "name": history.user_name(uid)}} if uid else {}
    tables = tables_that_may_hold_text(history)
    return {
        **user,
        "mayRemainIn": tables,
        "run": ExternalCache.of(history.settings, history.site.config).commands,
    }


def _outcome(receipt: Receipt) -> dict[str, Any]:
    return {
        "complete": receipt.complete,
        "sessions": len(receipt.removed),
        "messages": receipt.messages,
        "orphanedMessages": receipt.orphans,
        "removed": receipt.removed,
        "awaitingInput": receipt.awaiting_input,
        "skipped": [{"sessionId": uuid, "reason": why} for uuid, why in receipt.skipped.items()],
    }


def _as_text(receipt: dict[str, Any]) -> Iterator[str]:
    whose = ""
    if user := receipt.get("user"):
        name = json.dumps(user["name"], ensure_ascii=False) if user["name"] else "no account"
        whose = f" of user {user['uid']} ({name})"
    verb = "Would remove" if receipt["dryRun"] else "Removed"
    yield f"{verb} {receipt['sessions']:,} sessions{whose}, with {receipt['messages']:,} messages."
    yield from _listed(receipt["removed"])
    if receipt["awaitingInput"]:
        yield "Of those, these were awaiting input. Their paused runs stay in Drupal:"
        yield from _listed(receipt["awaitingInput"])
    if receipt["orphanedMessages"]:
        yield f"{verb} {receipt['orphanedMessages']:,} old messages whose session was gone."
    if skipped := receipt["skipped"]:
        yield "Left for a later run:"
        yield from (f"  {each['sessionId']}  {each['reason']}" for each in skipped)
    if any(each["reason"] == "running" for each in skipped):
        yield "--include-running takes a running session once it has been silent for an hour."
    yield "The text may remain in:"
    yield from (f"  the table {name}" for name in receipt["mayRemainIn"])
    yield "  any old_... copy of these tables that this account cannot see"
    yield "  backups, binary logs, and running sidecars' row caches until they restart"
    if receipt["run"]:
        yield "  Drupal's cache, until you"
        yield from (f"    run `{command}`" for command in receipt["run"])
    if receipt["dryRun"]:
        yield "This was a dry run. Add --yes to remove them."
    elif not receipt["complete"]:
        yield "It stopped before the end. Run it again to finish."


def _listed(sessions: Sequence[SessionIds]) -> Iterator[str]:
    yield from (f"  {each['uuid']}  id {each['id']}" for each in sessions[:_MAX_LISTED])
    if len(sessions) > _MAX_LISTED:
        yield f"  and {len(sessions) - _MAX_LISTED:,} more, which --json lists"
