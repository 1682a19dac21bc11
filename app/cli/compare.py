"""`compare`: sends Drupal and this code the same requests, and reports the differences."""

import os
import sys
from collections import defaultdict

import click

from app.auth.confirm.differences import Difference, Severity
from app.cli.common import connected_site, settings_from_environment
from app.cli.probe import Outcome, Sample, probe, sessions_to_try
from app.cli.site_client import SiteClient, any_address_option, ask_for_login, read_login
from app.errors import ApiError


@click.command()
@click.argument("drupal_url")
@click.option("--host", help="The public host or URL, when DRUPAL_URL reaches Drupal directly.")
@click.option(
    "--sessions",
    "count",
    type=click.IntRange(1, 1000),
    default=5,
    show_default=True,
    help="How many of the caller's recent sessions to try, and as many of other people's.",
)
@any_address_option
def compare(drupal_url: str, host: str | None, count: int, any_address: bool) -> None:
    """Compare the sidecar's responses with Drupal's. Exits 1 unless they match.

    Asks as the caller in FLOWDROP_CHECK_COOKIE or FLOWDROP_CHECK_TOKEN, or prompts for one.
    """
    settings = settings_from_environment()
    login = read_login(os.environ)
    client = SiteClient(
        settings, drupal_url, host, login if login.is_given else ask_for_login(login)
    )
    with connected_site(settings) as site:
        store, config = site.current()
        client.strip_language(config.language_prefixes)
        if danger := client.use_logins_address(store, any_address):
            raise click.ClickException(danger)
        try:
            caller = client.caller(site)
        except ApiError as error:
            click.echo(f"The sidecar refuses this caller: {error}")
            click.echo(client.wrong_cookie_name() or "")
            caller = None
        sessions = sessions_to_try(store, caller, count).items()
    with click.progressbar(sessions, label="Comparing", show_pos=True, file=sys.stderr) as progress:
        outcomes = probe(settings, client, progress)
    raise SystemExit(_report(outcomes, len(sessions) - 1))


def _report(outcomes: list[Outcome], sessions: int) -> int:
    samples: dict[Difference, list[Sample]] = defaultdict(list)
    for outcome in outcomes:
        for difference in outcome.differences:
            samples[difference].append(outcome.sample)
    for severity in Severity:
        group = sorted(
            (d for d in samples if d.severity is severity), key=lambda d: (d.key, d.note)
        )
        if group:
            click.echo(f"\n{severity.value}:")
        for difference in group:
            affected = samples[difference]
            click.echo(f"  {difference.key}: {difference.note} ({len(affected)}x)")
            click.echo(f"    first at {affected[0].path}")

    served = sum(outcome.both_served for outcome in outcomes)
    click.echo(f"\n{len(outcomes)} requests on {sessions} sessions; both sides served {served}.")
    if any(difference.severity is not Severity.HARMLESS for difference in samples):
        click.echo("The answers differ.")
        return 1
    if not served:
        click.echo("Nothing was compared. Use a current login of a user who has a chat session.")
        return 1
    click.echo("The answers match.")
    return 0
