"""The `prune` and `erase` commands."""

import json
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import click

from app.cli.common import Command, settings_from_environment
from app.cli.history import (
    filter_option,
    json_option,
    open_history,
    progress,
    select,
    single_option,
)
from app.cli.nightly import within_retention
from app.cli.output import print_receipt, warn
from app.deletion.external_cache import commands_to_clear, warn_of_external_cache
from app.deletion.policy import Policy
from app.deletion.reach import GALERA_WARNING, Reach
from app.deletion.removal import MISSING_GRANTS, Receipt, SessionIds, SessionRemoval, StillLocked
from app.deletion.sources import is_older_session
from app.history.formats import counted
from app.history.selection import Selection
from app.history.service import History
from app.install.options import parse_days
from schemas.flowdrop.query import parse_uuid

_TEXT_REMAINS_EXIT_STATUS = 3
_MAX_LISTED = 20


def _removal_options(command: Command) -> Command:
    running = click.option(
        "--include-running",
        is_flag=True,
        help="Also take running sessions that have been silent for an hour.",
    )
    keep_runs = click.option(
        "--keep-runs", is_flag=True, help="Remove only the sessions and their messages."
    )
    yes = click.option("--yes", is_flag=True, help="Remove them. Without this, only count.")
    return running(keep_runs(yes(json_option(command))))


@click.command()
@single_option("--older-than", "days", type=parse_days, metavar="DAYS", help="Such as 90 or 90d.")
@click.option("--deleted-users", is_flag=True, help="Sessions whose owner's account is gone.")
@filter_option("workflow")
@_removal_options
def prune(days: int | None, workflow: str | None, yes: bool, as_json: bool, **flags: bool) -> None:
    """Remove whole conversations: the old ones, or those of deleted accounts."""
    if days is None and not flags["deleted_users"]:
        raise click.UsageError("Give --older-than DAYS, --deleted-users, or both.")
    if days and not (workflow or flags["deleted_users"]):
        days, flags["keep_runs"] = within_retention(days, flags["keep_runs"])
    before = None if days is None else int(time.time()) - days * 86400
    _remove("prune", {"workflow": workflow}, Policy(before, **flags), yes, as_json)


@click.command()
@filter_option("user")
@filter_option("session")
@_removal_options
def erase(user: str | None, session: str | None, yes: bool, as_json: bool, **flags: bool) -> None:
    """Remove one person's conversations, or a single one. Exits 3 while a copy may remain."""
    if (user is None) == (session is None):
        raise click.UsageError("Give either --user USER or --session UUID.")
    filters = {"user": user, "session": session}
    receipt = _remove("erase", filters, Policy(None, **flags), yes, as_json)
    if receipt["skipped"] or receipt["mayRemainIn"] or receipt["run"]:
        raise SystemExit(_TEXT_REMAINS_EXIT_STATUS)


def select_sessions(history: History, filters: Mapping[str, str | None]) -> Selection:
    """As `select`, but --session may also name a session that only the older pair has."""
    uuid = parse_uuid((filters.get("session") or "").strip())
    if uuid is None or not is_older_session(history, uuid):
        return select(history, filters)
    others = select(history, {**filters, "session": None}).filter
    return history.select(replace(others, session_uuid=uuid))


def _remove(
    command: str, filters: dict[str, str | None], policy: Policy, yes: bool, as_json: bool
) -> dict[str, Any]:
    # A dry run uses the deleting account too, if there is one, since its grants decide what goes.
    uses_writer = yes or settings_from_environment().write_database_url is not None
    with open_history(command, to_delete=uses_writer) as history:
        selection = select_sessions(history, filters)
        uid = selection.filter.owner
        if uid == 0:
            raise click.UsageError(
                "--user 0 is every anonymous visitor, not a person. Use --session, or prune."
            )
        # Read beforehand, so that the receipt can be printed even if the database fails.
        user = {"user": {"uid": uid, "name": history.user_name(uid)}} if uid else {}
        commands = commands_to_clear(history.settings.site_file, history.site.config)
        reach = Reach(selection.store, policy, uses_writer)
        if reach.is_on_galera:
            warn(" ".join(GALERA_WARNING))
        removal = SessionRemoval(selection, history.site.store, policy, reach)
        try:
            with progress(selection) as advance:
                (removal.remove if yes else removal.count)(advance)
        except StillLocked as error:
            raise click.ClickException(str(error)) from None
        finally:
            receipt = {"command": command, "dryRun": not yes, **user}
            receipt |= _remains(reach) | {"run": commands} | _outcome(removal.receipt)
            if yes or removal.receipt.complete:
                print_receipt(json.dumps(receipt) if as_json else "\n".join(_as_text(receipt)))
            if yes:
                warn_of_external_cache(removal.audit, commands)
    return receipt


def _remains(reach: Reach) -> dict[str, Any]:
    return {
        "mayRemainIn": sorted(reach.remains),
        "advice": dict(sorted(reach.remains.items())),
        "grants": reach.grants,
    }


def _outcome(receipt: Receipt) -> dict[str, Any]:
    return {
        "complete": receipt.complete,
        "sessions": len(receipt.removed),
        "messages": receipt.counts["message"],
        "runs": receipt.counts["pipeline"],
        "orphanedMessages": receipt.orphans["message"],
        "orphanedRuns": receipt.orphans["pipeline"],
        "tables": dict(sorted((+receipt.tables).items())),
        "removed": receipt.removed,
        "awaitingInput": receipt.awaiting_input,
        "skipped": [{"sessionId": uuid, "reason": why} for uuid, why in receipt.skipped.items()],
    }


def _as_text(receipt: dict[str, Any]) -> Iterator[str]:
    yield from _removed_as_text(receipt)
    if skipped := receipt["skipped"]:
        yield "Left for a later run:"
        yield from (f"  {each['sessionId']}  {each['reason']}" for each in skipped)
    reasons = {each["reason"] for each in skipped}
    if "running" in reasons:
        yield "--include-running takes a running session once it has been silent for an hour."
    if MISSING_GRANTS in reasons:
        yield "Their runs can be found only through them. --keep-runs takes them all the same."
    yield "The text may remain in:"
    yield from (f"  the table {name}. {advice}" for name, advice in receipt["advice"].items())
    yield "  runs and memory whose session was deleted earlier, until `prune` takes them"
    yield "  backups, binary logs, and any old_... table that this account cannot see"
    if receipt["run"]:
        yield "  Drupal's cache, until you"
        yield from (f"    run `{command}`" for command in receipt["run"])
    if receipt["grants"]:
        yield "Run these as the database's administrator, or follow the steps of `refresh`:"
        yield from (f"  {statement}" for statement in receipt["grants"])
    if receipt["dryRun"]:
        yield "This was a dry run. Add --yes to remove them."
    elif not receipt["complete"]:
        yield "It stopped before the end. Run it again to finish."


def _removed_as_text(receipt: dict[str, Any]) -> Iterator[str]:
    whose = ""
    if user := receipt.get("user"):
        name = json.dumps(user["name"], ensure_ascii=False) if user["name"] else "no account"
        whose = f" of user {user['uid']} ({name})"
    verb = "Would remove" if receipt["dryRun"] else "Removed"
    sessions = counted(receipt["sessions"], "session")
    yield f"{verb} {sessions}{whose}, with {counted(receipt['messages'], 'message')}."
    yield from _listed(receipt["removed"])
    if receipt["awaitingInput"]:
        yield "Of those, these were awaiting input. Their paused runs stay in Drupal:"
        yield from _listed(receipt["awaitingInput"])
    for noun, key in (("old message", "orphanedMessages"), ("old run", "orphanedRuns")):
        if receipt[key]:
            yield f"{verb} {counted(receipt[key], noun)} whose session was gone."
    if receipt["tables"]:
        yield "In all, by table:"
        yield from (f"  {count:>9,}  {name}" for name, count in receipt["tables"].items())


def _listed(sessions: Sequence[SessionIds]) -> Iterator[str]:
    yield from (f"  {each['uuid']}  id {each['id']}" for each in sessions[:_MAX_LISTED])
    if len(sessions) > _MAX_LISTED:
        yield f"  and {len(sessions) - _MAX_LISTED:,} more, which --json lists"
