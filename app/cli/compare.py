"""`compare`: sends Drupal and this code the same requests, and reports the differences."""

import io
import os
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, redirect_stderr
from dataclasses import replace
from typing import NamedTuple

import click

from app.api.flowdrop.views import ROUTE_GROUPS
from app.auth.authorizer import Authorizer
from app.auth.confirm.client import CONFIRM_HEADER, Reply
from app.auth.confirm.differences import Difference, Severity, cors_differences, differences
from app.cli.common import connected_site, settings_from_environment
from app.cli.drupal_client import DrupalClient, ask_for_secret, origins_to_try, secret_from
from app.errors import ApiError
from app.factory import create_app
from app.settings import Settings
from db.tools.diagnostics import recent_sessions

_ATTEMPTS = 3
_UNKNOWN_SESSION = "00000000-0000-4000-8000-000000000000"
_PLAYGROUND, _SESSIONS = (f"{group.prefix}/{{session}}/messages" for group in ROUTE_GROUPS)
_QUERIES = (
    "",
    "since=0&limit=2",
    "since=007&limit=1",
    "since=-1&limit=2",
    "before=5&limit=3",
    "before=1",
    "latest=true&limit=3",
    "latest=1&limit=2&since=5&before=9",
    "limit=0",
)
# The contract leaves these answers open.
_OPEN_QUERIES = ("since=10&before=20&limit=3", "since=115&limit=abc")


class SampleRequest(NamedTuple):
    route: str
    session: str
    query: str = ""
    message: str = ""
    origin: str = ""

    @property
    def headers(self) -> dict[str, str]:
        return {"Origin": self.origin} if self.origin else {}

    @property
    def path(self) -> str:
        path = self.route.format(session=self.session, message=self.message)
        return f"{path}?{self.query}" if self.query else path


class Outcome(NamedTuple):
    sample: SampleRequest
    drupal_status: int
    our_status: int
    found: set[Difference]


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
def compare(drupal_url: str, host: str | None, count: int) -> None:
    """Compare the sidecar's responses with Drupal's. Exits 1 unless they match.

    Asks as the caller in FLOWDROP_CHECK_COOKIE or FLOWDROP_CHECK_TOKEN, or prompts for one.
    """
    settings = settings_from_environment()
    secret = secret_from(os.environ) or ask_for_secret()
    drupal_client = DrupalClient(settings, drupal_url, host, secret)
    sessions = _sessions(settings, drupal_client, count)
    comparer = _Comparer(settings, drupal_client)
    outcomes: list[Outcome] = []
    with (
        closing(comparer),
        click.progressbar(sessions, label="Comparing", show_pos=True, file=sys.stderr) as progress,
    ):
        for session in progress:
            outcomes += map(comparer.compare, comparer.samples(session))
    raise SystemExit(_report(_ignore_missing_routes(outcomes), len(sessions) - 1))


def _sessions(settings: Settings, drupal_client: DrupalClient, count: int) -> list[str]:
    with connected_site(settings) as site:
        store, config = site.current()
        drupal_client.strip_language(config.language_prefixes)
        try:
            authorizer = Authorizer(site, settings.super_user)
            uid = authorizer.authorize_caller(drupal_client.credential(site))[1].uid
        except ApiError as error:
            click.echo(f"The sidecar refuses this caller: {error}")
            click.echo(drupal_client.wrong_cookie_name() or "")
            uid = 0
        own, others = (recent_sessions(store, uid, own, count) for own in (True, False))
    return [*own, *others, _UNKNOWN_SESSION]


class _Comparer:
    def __init__(self, settings: Settings, drupal_client: DrupalClient) -> None:
        self._settings = settings
        self._drupal_client = drupal_client
        # Unconfirmed, or it would hide the very differences that this looks for.
        self._app = create_app(replace(settings, drupal_url=None))
        self._client = self._app.test_client(use_cookies=False)

    def close(self) -> None:
        for database in self._app.extensions["databases"]:
            database.close()

    def samples(self, session: str) -> Iterator[SampleRequest]:
        newest = self._ask_here(SampleRequest(_PLAYGROUND, session, "latest=true&limit=3"))
        yield SampleRequest(_SESSIONS, session)
        if newest.status != 200:
            yield SampleRequest(_PLAYGROUND, session, "limit=1")
            return
        for origin in origins_to_try(self._settings):
            yield SampleRequest(_PLAYGROUND, session, "limit=1", origin=origin)
        rows = newest.body["data"]
        at_the_end = dict.fromkeys(f"since={row['sequenceNumber']}" for row in rows)
        for query in (*_QUERIES, *_OPEN_QUERIES, *at_the_end):
            yield SampleRequest(_PLAYGROUND, session, query)
        for row in rows[-1:]:
            yield SampleRequest(_PLAYGROUND + "/{message}", session, message=row["id"])
            yield SampleRequest(_PLAYGROUND + "/{message}/status", session, message=row["id"])

    def compare(self, sample: SampleRequest) -> Outcome:
        """A difference counts only if our own answer was the same before and after Drupal's."""
        ours = self._ask_here(sample)
        for _ in range(_ATTEMPTS):
            drupal = self._ask_drupal(sample)
            found = differences(drupal, ours, self._settings.hidden_metadata_keys)
            if sample.query in _OPEN_QUERIES:
                unspecified = Difference(Severity.HARMLESS, "query", "the contract leaves it open")
                found = {unspecified if d.severity is Severity.REAL else d for d in found}
            if sample.origin:
                found |= cors_differences(drupal, ours)
            before = ours
            if not found or (ours := self._ask_here(sample))[:2] == before[:2]:
                return Outcome(sample, drupal.status, ours.status, found)
        unsettled = Difference(Severity.HARMLESS, "data", "kept changing, so not compared")
        return Outcome(sample, 0, 0, {unsettled})

    def _ask_here(self, sample: SampleRequest) -> Reply:
        with redirect_stderr(io.StringIO()):  # The request log would bury the progress bar.
            response = self._client.get(
                sample.path,
                base_url=f"{self._drupal_client.public.scheme}://{self._drupal_client.public.netloc}",
                headers=self._drupal_client.headers() | sample.headers,
            )
        return Reply(response.status_code, response.json, dict(response.headers.items(lower=True)))

    def _ask_drupal(self, sample: SampleRequest) -> Reply:
        reply = self._drupal_client.request(sample.path, sample.headers | {CONFIRM_HEADER: "1"})
        if reply.from_sidecar:
            raise click.ClickException(
                "A sidecar answered, not Drupal, so this would prove nothing. Give the site's"
                " public URL, or the address of Drupal itself with the public name in --host."
            )
        return reply


def _ignore_missing_routes(outcomes: list[Outcome]) -> list[Outcome]:
    """A FlowDrop version may lack a route. Its 404 refuses no session that it serves elsewhere."""
    served = [outcome.sample for outcome in outcomes if outcome.drupal_status == 200]
    routes, sessions = {q.route for q in served}, {q.session for q in served}
    missing = {Difference(Severity.HARMLESS, "status", "Drupal lacks this route")}
    return [
        outcome._replace(found=missing)
        if outcome.drupal_status == 404
        and outcome.sample.route not in routes
        and outcome.sample.session in sessions
        else outcome
        for outcome in outcomes
    ]


def _report(outcomes: list[Outcome], sessions: int) -> int:
    samples: dict[Difference, list[SampleRequest]] = defaultdict(list)
    for outcome in outcomes:
        for difference in outcome.found:
            samples[difference].append(outcome.sample)
    for severity in Severity:
        group = sorted(
            (d for d in samples if d.severity is severity), key=lambda d: (d.key, d.note)
        )
        if group:
            click.echo(f"\n{severity.value}:")
        for difference in group:
            asked = samples[difference]
            click.echo(f"  {difference.key}: {difference.note} ({len(asked)}x)")
            click.echo(f"    first at {asked[0].path}")

    served = sum(outcome.drupal_status == outcome.our_status == 200 for outcome in outcomes)
    click.echo(f"\n{len(outcomes)} requests on {sessions} sessions; both sides served {served}.")
    if any(difference.severity is not Severity.HARMLESS for difference in samples):
        click.echo("The answers differ.")
        return 1
    if not served:
        click.echo("Nothing was compared. Use a current login of a user who has a chat session.")
        return 1
    click.echo("The answers match.")
    return 0
