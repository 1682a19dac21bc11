"""The `prune` and `erase` commands."""

import json
import time
from typing import Any

import click

from app.cli.history import (
    filter_option,
    json_option,
    open_history,
    progress,
    select,
    single_option,
)
from app.services.history.retention import Receipt, SessionRemoval

_SKIPPED_EXIT_STATUS = 3

_yes_option = click.option("--yes", is_flag=True, help="Remove them. Without this, only count.")


@click.command()
@single_option("--older-than", "days", required=True, type=click.IntRange(1, 36500), metavar="DAYS")
@filter_option("workflow")
@_yes_option
@json_option
def prune(days: int, workflow: str | None, yes: bool, as_json: bool) -> None:
    """Remove whole sessions whose last activity is more than DAYS days ago."""
    _remove("prune", {"workflow": workflow}, int(time.time()) - days * 86400, yes, as_json)


@click.command()
@filter_option("user", required=True)
@_yes_option
@json_option
def erase(user: str, yes: bool, as_json: bool) -> None:
    """Remove all of one person's sessions. Exits 3 if some had to be skipped."""
    if _remove("erase", {"user": user}, None, yes, as_json).skipped:
        raise SystemExit(_SKIPPED_EXIT_STATUS)


def _remove(
    command: str, typed: dict[str, str | None], before: int | None, yes: bool, as_json: bool
) -> Receipt:
    with open_history(command, to_delete=yes) as history:
        selection = select(history, typed)
        wanted = selection.filter
        if wanted.owner == 0:
            raise click.UsageError("--user 0 is every anonymous visitor, not a person. Use prune.")
        details: dict[str, Any] = {"command": command, "dryRun": not yes}
        if wanted.owner:
            details["user"] = {
                "uid": wanted.owner,
                "name": history.user_name(wanted.owner),
            }
        remains = {
            "mayRemainIn": history.tables_that_may_hold_text(),
            "run": history.external_cache.commands,
        }

        removal = SessionRemoval(selection, before)
        receipt, complete = removal.receipt, False
        try:
            with progress(selection) as advance:
                (removal.remove if yes else removal.count)(advance)
            complete = True
        finally:
            if yes:
                audit = selection.audit.bind(before_second=before)
                audit.info(
                    "deleted", rows=receipt.messages, sessions=receipt.sessions, complete=complete
                )
                history.external_cache.warn(audit)
            if yes and not complete:
                click.echo(
                    f"Stopped after {receipt.messages:,} messages. Run it again to finish.",
                    err=True,
                )

    skipped = [{"sessionId": uuid, "reason": reason} for uuid, reason in receipt.skipped.items()]
    details |= {"sessions": receipt.sessions, "messages": receipt.messages, "skipped": skipped}
    click.echo(json.dumps(details | remains) if as_json else _as_text(details | remains))
    return receipt


def _as_text(receipt: dict[str, Any]) -> str:
    whose = ""
    if user := receipt.get("user"):
        name = json.dumps(user["name"], ensure_ascii=False) if user["name"] else "no account"
        whose = f" of user {user['uid']} ({name})"
    verb = "Would remove" if receipt["dryRun"] else "Removed"
    lines = [
        f"{verb} {receipt['sessions']:,} sessions{whose}, with {receipt['messages']:,} messages."
    ]
    if receipt["skipped"]:
        lines.append("Skipped, for a later run:")
        lines += (f"  {each['sessionId']}  {each['reason']}" for each in receipt["skipped"])
    lines.append("The text may remain in:")
    lines += (f"  the table {name}" for name in receipt["mayRemainIn"])
    lines += (f"  Drupal's entity cache, until you run `{command}`" for command in receipt["run"])
    lines.append(
        "  FlowDrop's jobs, interrupts and memory, if this account cannot see their tables"
    )
    lines.append("  backups, binary logs, and running sidecars' row caches until they restart")
    if receipt["dryRun"]:
        lines.append("This was a dry run. Add --yes to remove them.")
    return "\n".join(lines)
