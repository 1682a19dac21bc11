"""Sends Drupal and this code the same requests as one user, for `compare` and `doctor`."""

import io
import json
from collections.abc import Iterable, Iterator
from contextlib import redirect_stderr
from dataclasses import dataclass, replace
from typing import NamedTuple

import click
from flask.testing import FlaskClient

from app.api.flowdrop.check import UNKNOWN_SESSION
from app.api.flowdrop.views import ROUTE_GROUPS
from app.auth.confirm.client import Reply
from app.auth.confirm.differences import Difference, Severity, differences
from app.auth.confirm.request import CONFIRM_HEADER
from app.auth.permissions import Caller
from app.cli.site_client import SiteClient, origins_to_try
from app.errors import PageTooLarge
from app.factory import create_app
from app.settings import Settings
from db.layout.store import Store
from db.tools.diagnostics import newest_of_each_workflow, recent_sessions

_ATTEMPTS = 3
_PLAYGROUND, _SESSIONS = (f"{group.prefix}/{{session}}/messages" for group in ROUTE_GROUPS)
_QUERIES = (
    "",
    "since=0&limit=2",
    "since=007&limit=1",
    "since=-1&limit=2",
    "before=5&limit=3",
    "before=1",
    "latest=1&limit=2&since=5&before=9",
    "limit=0",
)


class Sample(NamedTuple):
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
    sample: Sample
    drupal_status: int
    our_status: int
    differences: set[Difference]

    @property
    def both_served(self) -> bool:
        is_refused = any(each.severity is Severity.WRONG_GRANT for each in self.differences)
        return self.drupal_status == self.our_status == 200 and not is_refused


def sessions_to_try(store: Store, caller: Caller | None, count: int) -> dict[str, bool]:
    """Return sessions' UUIDs, each with whether to try every kind of request on it.

    That is done on the caller's newest and other people's newest. Access rules often go by
    workflow, so one session of each is polled too.
    """
    uid = caller.uid if caller else 0
    recent = [uuid for own in (True, False) for uuid in recent_sessions(store, uid, own, count)]
    by_workflow = newest_of_each_workflow(store, caller.viewable) if caller else []
    return dict.fromkeys(by_workflow, False) | dict.fromkeys([*recent, UNKNOWN_SESSION], True)


def probe(
    settings: Settings, client: SiteClient, sessions: Iterable[tuple[str, bool]]
) -> list[Outcome]:
    """Compare the answers on the items of `sessions_to_try`."""
    # Turn confirmations off, since they would hide the differences that this looks for.
    app = create_app(replace(settings, drupal_url=None))
    both = _BothSides(settings, client, app.test_client(use_cookies=False))
    try:
        outcomes = [both.compare(each) for item in sessions for each in both.samples(*item)]
    finally:
        for database in app.extensions["databases"]:
            database.close()
    return _ignore_missing_routes(outcomes)


@dataclass(frozen=True)
class _BothSides:
    settings: Settings
    client: SiteClient
    here: FlaskClient

    def samples(self, session: str, is_thorough: bool) -> Iterator[Sample]:
        newest = Sample(_PLAYGROUND, session, "latest=true&limit=3")
        yield from (newest, Sample(_SESSIONS, session))
        ours = self._ask_here(newest)
        if ours.status != 200 or not is_thorough:
            return
        for origin in origins_to_try(self.settings):
            yield Sample(_PLAYGROUND, session, "limit=1", origin=origin)
        rows = json.loads(ours.body)["data"]
        at_the_end = dict.fromkeys(f"since={row['sequenceNumber']}" for row in rows)
        for query in (*_QUERIES, *at_the_end):
            yield Sample(_PLAYGROUND, session, query)
        for row in rows[-1:]:
            yield Sample(_PLAYGROUND + "/{message}", session, message=row["id"])
            yield Sample(_PLAYGROUND + "/{message}/status", session, message=row["id"])

    def compare(self, sample: Sample) -> Outcome:
        """Compare two answers. A difference counts only if ours has not changed meanwhile."""
        ours = self._ask_here(sample)
        for _ in range(_ATTEMPTS):
            drupal = self._ask_drupal(sample)
            differing = _differences(drupal, ours, self.settings.hidden_metadata_keys)
            if sample.origin:
                differing |= _cors_differences(drupal, ours)
            before = ours
            if not differing or (ours := self._ask_here(sample)).body == before.body:
                return Outcome(sample, drupal.status, ours.status, differing)
        unsettled = Difference(Severity.HARMLESS, "data", "kept changing, so not compared")
        return Outcome(sample, 0, 0, {unsettled})

    def _ask_here(self, sample: Sample) -> Reply:
        public = self.client.public
        with redirect_stderr(io.StringIO()):  # The request log would bury the report.
            response = self.here.get(
                sample.path,
                base_url=f"{public.scheme}://{public.netloc}",
                headers=self.client.login_headers() | sample.headers,
            )
        return Reply(response.status_code, list(response.headers), response.data)

    def _ask_drupal(self, sample: Sample) -> Reply:
        headers = self.client.login_headers() | sample.headers | {CONFIRM_HEADER: "1"}
        reply = self.client.request(sample.path, headers)
        if reply.from_sidecar:
            raise click.ClickException(
                "A sidecar answered, not Drupal, so this would prove nothing. Give the site's"
                " public URL, or the address of Drupal itself with the public name in --host."
            )
        return reply


def _ignore_missing_routes(outcomes: list[Outcome]) -> list[Outcome]:
    """Excuse a 404 on a route that this FlowDrop lacks, if it serves the session on another."""
    served = [outcome.sample for outcome in outcomes if outcome.drupal_status == 200]
    routes, sessions = {q.route for q in served}, {q.session for q in served}
    missing = {Difference(Severity.HARMLESS, "status", "Drupal lacks this route")}
    return [
        outcome._replace(differences=missing)
        if outcome.drupal_status == 404
        and outcome.sample.route not in routes
        and outcome.sample.session in sessions
        else outcome
        for outcome in outcomes
    ]


def _differences(drupal: Reply, ours: Reply, hidden: frozenset[str]) -> set[Difference]:
    if drupal.status != ours.status:
        note = f"Drupal {drupal.status}, sidecar {ours.status}"
        return {Difference(_status_severity(drupal, ours), "status", note)}
    if ours.status != 200:
        return set()
    try:
        theirs = json.loads(drupal.body)
    except (ValueError, RecursionError):
        theirs = None
    if not isinstance(theirs, dict):
        return {Difference(Severity.WRONG_GRANT, "body", "Drupal's is not a JSON object")}
    return {each._replace(row="") for each in differences(theirs, json.loads(ours.body), hidden)}


def _status_severity(drupal: Reply, ours: Reply) -> Severity:
    is_refused = drupal.status in (401, 403, 404, 409, *range(300, 400))
    if is_refused and ours.status == 200:
        return Severity.WRONG_GRANT
    is_too_large = ours.status != 200 and json.loads(ours.body)["code"] == PageTooLarge.code
    return (
        Severity.HARMLESS if is_too_large or (is_refused and ours.status < 500) else Severity.REAL
    )


def _cors_differences(drupal: Reply, ours: Reply) -> set[Difference]:
    note = "the site file's `cors` must match Drupal's cors.config"
    names = {name for name, _ in drupal.cors.items() ^ ours.cors.items()}
    return {Difference(Severity.REAL, f"CORS header {name}", note) for name in names}
