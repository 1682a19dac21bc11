"""`doctor`'s checks of the site through its public URL."""

from collections.abc import Iterator
from urllib.parse import urlsplit

import click

from app.auth.confirm.client import Reply
from app.auth.cookie import host_name
from app.cli.doctor.login import check_login
from app.cli.doctor.proxy import GATEWAY_ERRORS, check_proxy
from app.cli.site_client import COOKIE_VARIABLE, TOKEN_VARIABLE, SiteClient, origins_to_try
from app.http.cors import cors_headers
from app.observability.findings import Finding, Level, fail, ok, warn
from app.settings import Settings
from db.drupal.config import SiteConfig
from db.site import Site

_RUN_INIT = "Run `flowdrop-sidecar refresh`, or `init` if you have not, and follow its steps."
_SCHEME_REMEDY = (
    "Drupal must see the balancer's address: remove any set_real_ip_from or RemoteIPHeader that"
    " came with earlier proxy files, and run `proxy-config --balancer`."
)


def check_public_url(
    settings: Settings, site: Site, client: SiteClient, any_address: bool
) -> Iterator[Finding]:
    config = site.current().config
    client.strip_language(config.language_prefixes)
    yield _check_base_url(settings, client)
    try:
        yield from _check_scheme(client)
        yield from _check_cors(settings, client)
        findings = list(check_proxy(client, config))
        yield from findings
        if not client.login.is_given:
            yield warn(
                "Drupal's answers were not compared with the sidecar's.",
                f"Set {COOKIE_VARIABLE} or {TOKEN_VARIABLE} to do that.",
            )
        # Through a faulty proxy, the login might reach Drupal from another address.
        elif all(finding.level is not Level.FAIL for finding in findings):
            yield from check_login(settings, site, client, any_address)
    except click.ClickException as error:
        yield fail(error.message, "The proxy could not be checked.")


def check_language_hosts(settings: Settings, config: SiteConfig) -> Iterator[Finding]:
    listed = {url.host for url in settings.site_file.urls}
    if listed and (missing := sorted(config.language_domains - listed)):
        yield fail(
            f"These languages' hosts are not among the site file's `urls`: {', '.join(missing)}.",
            f"Their streams get 421. {_RUN_INIT}",
        )


def _check_base_url(settings: Settings, client: SiteClient) -> Finding:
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


def _check_scheme(client: SiteClient) -> Iterator[Finding]:
    """Drupal redirects /user to an absolute URL, which shows the scheme that it sees."""
    reply = client.request("/user")
    seen = urlsplit(reply.header("Location")).scheme
    if reply.status in GATEWAY_ERRORS and not reply.from_drupal:
        yield fail(f"The site's own pages answer {reply.status}.", "Check that PHP is running.")
    elif seen == client.public.scheme:
        yield ok(f"Drupal sees the scheme {seen}.")
    elif seen == "http":
        yield fail("Drupal takes HTTPS for HTTP, so it finds no one logged in.", _SCHEME_REMEDY)
    elif seen:
        yield warn(f"Drupal redirects to {seen}.", f"Give the URL with {seen}://.")


def _check_cors(settings: Settings, client: SiteClient) -> Iterator[Finding]:
    """Drupal answers a preflight before routing, with the origin that any response would have."""
    cors = settings.site_file.cors
    for origin in origins_to_try(settings):
        headers = {"Origin": origin, "Access-Control-Request-Method": "GET"}
        preflight = client.request(client.poll_path("none"), headers, "OPTIONS")
        ours = Reply(200, cors_headers(cors, origin) if cors else ())
        is_on = "access-control-request-method" in preflight.header("Vary").lower()
        names = ("Access-Control-Allow-Origin", "Access-Control-Allow-Credentials")
        differs = any(preflight.cors.get(name) != ours.cors.get(name) for name in names)
        if not preflight.from_sidecar and (differs or (is_on and not cors)):
            yield fail(
                f"Drupal's CORS headers differ from the sidecar's, for the origin {origin}.",
                "Polls from another origin would fail. The site file's `cors` must match Drupal's.",
                _RUN_INIT,
            )
            return
    yield ok("The sidecar's CORS headers agree with Drupal's.")
