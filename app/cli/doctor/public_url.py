"""`doctor`'s checks of the site through its public URL."""

from collections.abc import Iterator
from urllib.parse import quote, urlsplit

import click

from app.api.flowdrop.views import ROUTE_GROUPS
from app.auth.authorizer import Authorizer
from app.auth.cookie import host_name
from app.auth.permissions import AccessLevel
from app.cli.drupal_client import (
    COOKIE_VARIABLE,
    TOKEN_VARIABLE,
    DrupalClient,
    Reply,
    origins_to_try,
)
from app.errors import ApiError
from app.http.cors import cors_headers
from app.observability.findings import Finding, fail, ok, warn
from app.settings import Settings
from db.site import Site
from db.tools.diagnostics import recent_sessions

_RUN_INIT = "Run `flowdrop-sidecar init`, and install the files that it writes."
_SCHEME_REMEDY = (
    "Drupal must see the balancer's address: remove any set_real_ip_from or RemoteIPHeader that"
    " came with earlier proxy files, and run `proxy-config --balancer`."
)
# A date as the cursor makes the sidecar hand the poll to Drupal.
_FOR_DRUPAL = "since=1970-01-01T00:00:00&limit=1"


def check_public_url(settings: Settings, site: Site, client: DrupalClient) -> Iterator[Finding]:
    client.strip_language(site.current().config.language_prefixes)
    yield _check_base_url(settings, client)
    if client.secret is None:
        yield warn(
            "No poll was tried, and the fall-back to Drupal would hide a broken install.",
            f"Set {COOKIE_VARIABLE} or {TOKEN_VARIABLE} to try one.",
        )
    try:
        yield from _check_scheme(client)
        yield from _check_cors(settings, client)
        if client.secret:
            yield from _check_polls(settings, site, client)
    except click.ClickException as error:
        yield (fail if client.secret else warn)(error.message, "Check the URL.")


def _check_base_url(settings: Settings, client: DrupalClient) -> Finding:
    text = f"That URL implies the cookie name {client.cookie_name}."
    listed = [(url.host, url.path) for url in settings.site_file.urls]
    if listed and (host_name(client.public.netloc), client.base_path) not in listed:
        return fail(
            "That URL is not among the site file's `urls`.", "Add it, if it is this site's."
        )
    if settings.cookie_name not in (None, client.cookie_name):
        return warn(
            f"{text} FLOWDROP_COOKIE_NAME says {settings.cookie_name}.",
            "That is right only if the site sets cookie_domain or name_suffix.",
        )
    if client.base_path and not listed and not settings.cookie_name:
        return fail(
            f"{text} The sidecar does not know the site's base path.",
            _RUN_INIT,
            f"Or strip that path in the proxy. Set FLOWDROP_COOKIE_NAME={client.cookie_name}",
        )
    return ok(text)


def _check_scheme(client: DrupalClient) -> Iterator[Finding]:
    """Drupal redirects /user to an absolute URL, which shows the scheme that it sees."""
    seen = urlsplit(client.request("/user").headers.get("location", "")).scheme
    if seen == client.public.scheme:
        yield ok(f"Drupal sees the scheme {seen}.")
    elif seen == "http":
        yield fail("Drupal takes HTTPS for HTTP, so it finds no one logged in.", _SCHEME_REMEDY)
    elif seen:
        yield warn(f"Drupal redirects to {seen}.", f"Give the URL with {seen}://.")


def _check_cors(settings: Settings, client: DrupalClient) -> Iterator[Finding]:
    """Drupal answers a preflight before routing, with the origin that any response would have."""
    cors = settings.site_file.cors
    for origin in origins_to_try(settings):
        asked = {"Origin": origin, "Access-Control-Request-Method": "GET"}
        preflight = client.request(_poll_path(settings, "none"), asked, "OPTIONS")
        ours = Reply(
            200, None, {n.lower(): v for n, v in (cors_headers(cors, origin) if cors else ())}
        )
        is_on = "access-control-request-method" in preflight.headers.get("vary", "").lower()
        names = ("access-control-allow-origin", "access-control-allow-credentials")
        differs = any(preflight.cors.get(name) != ours.cors.get(name) for name in names)
        if not preflight.from_sidecar and (differs or (is_on and not cors)):
            yield fail(
                f"Drupal's CORS headers differ from the sidecar's, for the origin {origin}.",
                "Polls from another origin would fail. The site file's `cors` must match Drupal's.",
                _RUN_INIT,
            )
            return
    yield ok("The sidecar's CORS headers agree with Drupal's.")


def _check_polls(settings: Settings, site: Site, client: DrupalClient) -> Iterator[Finding]:
    try:
        store, caller = Authorizer(site, settings.super_user).authorize_caller(
            client.credential(site)
        )
    except ApiError as error:
        remedy = client.wrong_cookie_name() or "Use a current login on this site."
        yield fail(f"The sidecar refuses that credential: {error}", remedy)
        return
    sessions = recent_sessions(store, caller.uid, own=True, count=1)
    if caller.views is AccessLevel.ANY:
        sessions += recent_sessions(store, caller.uid, own=False, count=1)
    if not sessions:
        yield fail("That user has no session to poll.", "Open a chat in FlowDrop as that user.")
        return
    for prefix in ("", *sorted(site.current().config.language_prefixes)):
        yield _check_routing(client, prefix, _poll_path(settings, sessions[0]))
    for session in sessions:
        if finding := _check_drupal_agrees(client, _poll_path(settings, session)):
            yield finding
            return
    yield ok("Drupal serves that user the same sessions.")


def _check_routing(client: DrupalClient, language: str, path: str) -> Finding:
    where = f"under /{language}" if language else "of that URL"
    # Each worker may hand one poll over, to keep the login alive.
    for _ in range(3):
        reply = client.request(f"{'/' * bool(language)}{quote(language)}{path}?limit=1")
        if reply.from_sidecar and reply.status == 200:
            return ok(f"The sidecar answered a poll {where}.")
    return fail(
        f"A poll {where} was not served by the sidecar (status {reply.status}).",
        "Look in the proxy's fall-back log. With no entry, the proxy does not route the poll:"
        " run `proxy-config` again.",
        "With 502, the sidecar is down. With 403, check the forwarded scheme and --balancer."
        " With 421, check the site file's `urls`.",
    )


def _check_drupal_agrees(client: DrupalClient, path: str) -> Finding | None:
    reply = client.request(f"{path}?{_FOR_DRUPAL}")
    if reply.from_sidecar:
        return warn(
            "The proxy hands no poll to Drupal, so a tab that only polls will be logged out.",
            "Write the proxy files again with `flowdrop-sidecar proxy-config`.",
        )
    if reply.status == 200:
        return None
    return fail(
        f"Drupal answers {reply.status} to a poll that the sidecar serves.",
        "A role may be overridden in settings.php, or this may be another site's database. "
        + _RUN_INIT,
        "Or the fall-back does not reach Drupal as the site's own requests do. " + _SCHEME_REMEDY,
    )


def _poll_path(settings: Settings, session: str) -> str:
    routed = [group for group in ROUTE_GROUPS if f"{group.name}.page" in settings.site_file.routes]
    return f"{(routed or ROUTE_GROUPS)[0].prefix}/{session}/messages"
