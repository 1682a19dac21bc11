"""`doctor`'s checks with a user's login: that Drupal agrees, and that the sidecar serves them."""

from collections.abc import Iterator

from app.auth.confirm.differences import Severity
from app.cli.probe import Outcome, probe, sessions_to_try
from app.cli.site_client import SiteClient
from app.errors import ApiError
from app.observability.findings import Finding, fail, ok, warn
from app.settings import Settings
from db.site import Site

_EMPTY_POLL = "since=999999999&limit=1"


def check_login(
    settings: Settings, site: Site, client: SiteClient, any_address: bool
) -> Iterator[Finding]:
    try:
        caller = client.caller(site)
    except ApiError as error:
        remedy = client.wrong_cookie_name() or "Use a current login on this site."
        yield fail(f"The sidecar refuses that credential: {error}", remedy)
        return
    store = site.current().store
    if danger := client.use_logins_address(store, any_address):
        yield warn("Drupal's answers were not compared with the sidecar's.", danger)
        return
    outcomes = probe(settings, client, sessions_to_try(store, caller, count=1).items())
    if not any(outcome.our_status == 200 for outcome in outcomes):
        yield fail("That user has no session to poll.", "Open a chat in FlowDrop as that user.")
    elif served := next((each.sample.session for each in outcomes if each.both_served), None):
        yield from _describe(settings, outcomes)
        differs = any(d.severity is Severity.REAL for each in outcomes for d in each.differences)
        if not (differs or settings.site_file.message_hooks):
            yield _check_served(client, served)
    else:
        status = next(each.drupal_status for each in outcomes if each.our_status == 200)
        yield fail(
            f"Drupal serves that login none of its sessions (status {status}), although SQL would.",
            "Give the browser's whole Cookie header, since a module may need another cookie.",
            "A role may be overridden in settings.php, or this may be another site's database.",
        )


def _describe(settings: Settings, outcomes: list[Outcome]) -> Iterator[Finding]:
    differing = [(d, each.sample.session) for each in outcomes for d in each.differences]
    refused = sorted({session for d, session in differing if d.severity is Severity.WRONG_GRANT})
    keys = sorted({d.key for d, _ in differing if d.severity is Severity.REAL})
    text = f"Drupal refuses that user sessions that SQL allows: {', '.join(refused)}."
    if refused and settings.drupal_url:
        yield warn(text, "Confirmations enforce that, but API keys and commands go by SQL.")
    elif refused:
        yield fail(text, "Set FLOWDROP_DRUPAL_URL, or the sidecar serves them.")
    if keys:
        yield warn(
            f"Drupal's answers differ from the sidecar's in: {', '.join(keys)}.",
            "Confirmations leave such polls to Drupal. Run `refresh`, and `compare` for details.",
        )
    if not (refused or keys):
        yield ok("Drupal agrees on that user's newest sessions, and on one of each workflow.")


def _check_served(client: SiteClient, session: str) -> Finding:
    # Drupal answers the first poll, which is its confirmation.
    for _ in range(4):
        reply = client.request(f"{client.poll_path(session)}?{_EMPTY_POLL}", client.login_headers())
        if reply.from_sidecar and reply.status == 200:
            return ok("The sidecar answered a poll with that login.")
    return fail(
        f"The sidecar left that login's polls to Drupal (status {reply.status}).",
        "Its log says why, as no_verdict, refused_by_drupal or mismatch.",
    )
