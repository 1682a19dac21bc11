"""`doctor`'s checks of the site through its public URL."""

import time
from collections.abc import Iterator
from urllib.parse import quote, urlsplit

import click

from app.api.flowdrop.views import ROUTE_GROUPS
from app.auth.authorizer import Authorizer
from app.auth.confirm.client import Reply
from app.auth.cookie import host_name
from app.auth.permissions import AccessLevel
from app.cli.drupal_client import (
    COOKIE_VARIABLE,
    TOKEN_VARIABLE,
    DrupalClient,
    origins_to_try,
)
from app.errors import ApiError
from app.http.cors import cors_headers
from app.observability.findings import Finding, fail, ok, warn
from app.settings import Settings
from db.drupal.config import SiteConfig
from db.site import Site
from db.tools.diagnostics import recent_sessions

_RUN_INIT = "Run `flowdrop-sidecar refresh`, or `init` if you have not, and follow its steps."
_SCHEME_REMEDY = (
    "Drupal must see the balancer's address: remove any set_real_ip_from or RemoteIPHeader that"
    " came with earlier proxy files, and run `proxy-config --balancer`."
)
_GATEWAY_ERRORS = (502, 503, 504)
# A route that never falls back, so its answer shows the state of the sidecar itself.
_OWN_ROUTE = "/api/v1/chatmessage"
# A date as the cursor makes the sidecar hand the poll to Drupal.
_FOR_DRUPAL = "since=1970-01-01T00:00:00&limit=1"
# The sidecar answers an empty poll even where its rows differ from Drupal's.
_EMPTY_POLL = "since=2000000000&limit=1"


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


def check_language_hosts(settings: Settings, config: SiteConfig) -> Iterator[Finding]:
    listed = {url.host for url in settings.site_file.urls}
    if listed and (missing := sorted(config.language_domains - listed)):
        yield fail(
            f"These languages' hosts are not among the site file's `urls`: {', '.join(missing)}.",
            f"Their streams get 421. {_RUN_INIT}",
        )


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
    reply = client.request("/user")
    seen = urlsplit(reply.headers.get("location", "")).scheme
    if reply.status in _GATEWAY_ERRORS and not reply.from_drupal:
        yield warn(f"The site's own pages answer {reply.status}.", "Check that PHP is running.")
    elif seen == client.public.scheme:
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
        yield _check_routing(settings, client, prefix, _poll_path(settings, sessions[0]))
    for session in sessions:
        if finding := _check_drupal_agrees(client, _poll_path(settings, session)):
            yield finding
            return
    yield ok(f"Drupal agrees on that user's newest session{'s' * (len(sessions) > 1)}.")


def _check_routing(settings: Settings, client: DrupalClient, language: str, path: str) -> Finding:
    where = f"under /{language}" if language else "of that URL"
    language_path = f"/{quote(language)}" if language else ""
    # A worker hands polls over until Drupal has confirmed them, or once to keep the login alive.
    for pause in (0, 0.2, 0.3, 0.5, 1, 1, 1, 2) if settings.drupal_url else (0, 0, 0):
        time.sleep(pause)
        reply = client.request(f"{language_path}{path}?{_EMPTY_POLL}")
        if reply.from_sidecar and reply.status == 200:
            return ok(f"The sidecar answered a poll {where}.")
    return fail(
        f"A poll {where} was not served by the sidecar (status {reply.status}).",
        *_routing_causes(client, language_path),
        *_fall_back_causes(reply),
    )


def _routing_causes(client: DrupalClient, language_path: str) -> tuple[str, ...]:
    own = client.request(language_path + _OWN_ROUTE)
    if own.from_sidecar and own.status == 421:
        return ("The running sidecar does not know this host. Restart it, to read the site file.",)
    if own.from_sidecar:
        return (
            "The sidecar runs, but refused the poll or failed. The proxy's fall-back log has its"
            " status.",
            "With 403, check the forwarded scheme and --balancer. With 503, the sidecar cannot"
            " read the database: restart it if the password changed, and read its log.",
            "If that log has no line, Drupal has not confirmed the poll. The sidecar's own log"
            " then has no_verdict, refused_by_drupal or mismatch.",
        )
    if own.status in _GATEWAY_ERRORS and not own.from_drupal:
        return ("The proxy cannot reach the sidecar. Start it, and check its address, --sidecar.",)
    return (
        "The proxy does not route this path to the sidecar. Check that the include line stands"
        " above the site's own rewrite rules, and that the proxy was reloaded.",
        "After adding a language, write the proxy files again with `refresh` or `proxy-config`.",
    )


def _fall_back_causes(reply: Reply) -> tuple[str, ...]:
    """Explain a 502, 503 or 504 on a request that the proxy passed to Drupal."""
    if reply.status not in _GATEWAY_ERRORS:
        return ()
    if reply.from_drupal:
        return ("Drupal itself sent that status, as it does in maintenance mode.",)
    if reply.status == 504:
        return ("PHP took too long to answer the fall-back.",)
    return (
        "The fall-back does not reach PHP. With nginx, give the address in the site's own"
        " fastcgi_pass as --php, to `refresh` or `proxy-config`.",
        'If the proxy\'s error log says "too big header" instead, write its files again.',
    )


def _check_drupal_agrees(client: DrupalClient, path: str) -> Finding | None:
    reply = client.request(f"{path}?{_FOR_DRUPAL}")
    if reply.from_sidecar:
        return warn(
            "The proxy hands no poll to Drupal, so a tab that only polls will be logged out.",
            "Write the proxy files again, with `refresh` or `proxy-config`.",
        )
    if reply.status == 200:
        return None
    if causes := _fall_back_causes(reply):
        return fail(f"A poll that falls back to Drupal gets {reply.status}.", *causes)
    return fail(
        f"Drupal answers {reply.status} to a poll that the sidecar serves.",
        "A role may be overridden in settings.php, or this may be another site's database. "
        + _RUN_INIT,
        "Or the fall-back does not reach Drupal as the site's own requests do. " + _SCHEME_REMEDY,
    )


def _poll_path(settings: Settings, session: str) -> str:
    routed = [group for group in ROUTE_GROUPS if f"{group.name}.page" in settings.site_file.routes]
    return f"{(routed or ROUTE_GROUPS)[0].prefix}/{session}/messages"
