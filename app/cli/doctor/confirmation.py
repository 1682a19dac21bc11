"""`doctor`'s checks of FLOWDROP_DRUPAL_URL: that Drupal is there, and would recognise a login."""

import ipaddress
from collections.abc import Iterator, Mapping
from urllib.parse import urlsplit

from app.auth.authorizer import Authorizer
from app.auth.confirm.client import CONFIRM_HEADER, HttpClient, NoReply, Reply
from app.auth.confirm.lists import sessions_to_try
from app.auth.confirm.request import build_request
from app.auth.confirm.verdict import Result, Verdict, Verifier, site_hosts
from app.auth.credential import Credential
from app.cli.drupal_client import DrupalClient, secret_from
from app.errors import ApiError
from app.observability.findings import Finding, Level, fail, ok, warn
from app.services.messages import MessageService
from app.settings import Settings
from db.site import Site

_SETTING = "FLOWDROP_DRUPAL_URL"
_TIMEOUT_SECONDS = 10
_UNKNOWN_SESSION = "00000000-0000-4000-8000-000000000000"


def check_confirmation(
    settings: Settings, site: Site, public_url: str | None, environ: Mapping[str, str]
) -> Iterator[Finding]:
    url = settings.drupal_url
    if url is None:
        yield warn(
            "Drupal is not asked to confirm access, so a rule that SQL cannot see goes unnoticed.",
            f"Set {_SETTING} to the site's URL.",
        )
        return
    # As callers address the site.
    listed = sorted(settings.site_file.urls, key=lambda each: each.scheme != "https")
    urls = [f"{each.scheme}://{each.host}{each.path}" for each in listed]
    public = public_url or next(iter(urls), url)
    client = DrupalClient(settings, url, public, secret_from(environ))
    client.strip_language(site.current().config.language_prefixes)
    if client.public.scheme == "https" and _is_plain_over_network(url):
        yield warn(
            f"{_SETTING} sends cookies and tokens over the network unencrypted.",
            "Use https://, or an address on loopback.",
        )
    finding = _check_base_path(settings, site, url) or _check_address(settings, url, client)
    yield finding
    if finding.level is Level.FAIL:
        return
    for other in (each for each in urls if each != public):
        finding = _check_address(settings, url, DrupalClient(settings, url, other, None))
        if finding.level is Level.FAIL:
            yield warn(f"Callers of {other} cannot be confirmed. {finding.text}", *finding.lines)
    if client.secret:
        yield from _check_login(settings, site, url, client)


def _is_plain_over_network(url: str) -> bool:
    parts = urlsplit(url)
    try:
        is_loopback = ipaddress.ip_address(parts.hostname or "").is_loopback
    except ValueError:
        is_loopback = parts.hostname == "localhost"
    return parts.scheme == "http" and not is_loopback


def _check_base_path(settings: Settings, site: Site, url: str) -> Finding | None:
    path = urlsplit(url).path
    if path.rpartition("/")[2] in site.current().config.language_prefixes:
        return fail(f"{_SETTING} ends in a language prefix.", "Remove it. Each caller's is added.")
    paths = sorted({each.path for each in settings.site_file.urls})
    if paths and path not in paths:
        return fail(
            f"{_SETTING} has the base path {path or '/'}, but the site's is {paths[0] or '/'}.",
            "Drupal names its cookie after the base path, so give the site's.",
        )
    return None


def _check_address(settings: Settings, url: str, client: DrupalClient) -> Finding:
    """Ask as an anonymous caller, for a poll and for /user, whose redirect shows Drupal's view."""
    http = HttpClient(url, _TIMEOUT_SECONDS, hosts=site_hosts(settings))
    environ = {"HTTP_HOST": client.public.netloc, "wsgi.url_scheme": client.public.scheme}
    poll = build_request(Credential(request=environ), _UNKNOWN_SESSION, url, settings.site_file)
    try:
        if http.request(*poll).from_sidecar:
            return fail(
                f"A sidecar answers at {_SETTING}, not Drupal.",
                "Give the address of the site's proxy or web server. If it is that, restart the"
                f" sidecar, and check that nothing in between removes {CONFIRM_HEADER}.",
            )
        reply = http.request(f"{urlsplit(url).path}/user", poll.headers)
    except NoReply as error:
        return fail(
            f"Drupal cannot be reached at {url}: {error}",
            "Until it can, Drupal answers every poll, and streams and pages get 503.",
            f"Set {_SETTING} to an address that this machine can reach, such as one on loopback."
            " For a private certificate authority, set SSL_CERT_FILE.",
        )
    return _explain(reply, url, client)


def _explain(reply: Reply, url: str, client: DrupalClient) -> Finding:
    target, scheme = urlsplit(reply.headers.get("location", "")), client.public.scheme
    if target.path == f"{urlsplit(url).path}/user" and not reply.from_drupal:
        return fail(
            f"{url} only redirects, to {target.scheme}://{target.netloc}.",
            f"No redirect is followed. Set {_SETTING} to the address that serves the site.",
        )
    if target.hostname not in (None, client.public.hostname) and not reply.from_drupal:
        return fail(
            f"{url} redirects to {target.netloc}, as a login gateway before Drupal would.",
            f"A gateway's cookies are not passed on. Set {_SETTING} to an address behind it.",
        )
    if target.scheme not in ("", scheme):
        return fail(
            f"At {url}, Drupal takes {scheme} for {target.scheme}, so it finds no one logged in.",
            "Use the public URL. Or make that address heed X-Forwarded-Proto: list this machine in"
            " Drupal's reverse_proxy_addresses, or set HTTPS=on there.",
        )
    if reply.status == 400:
        return fail(
            f"At {url}, Drupal refuses the host {client.public.netloc}.",
            "Check its trusted_host_patterns, and that the address leads to this site.",
        )
    if reply.status == 401:
        return warn(
            f"{url} asks for a password, so it could not be checked.",
            "Browsers' own passwords are passed on. Callers with a token have none to pass on.",
        )
    if not (target.scheme or reply.from_drupal) or reply.status >= 500:
        return fail(
            f"{url} answers {reply.status}, and not as a working Drupal does.",
            "Check that it leads to this site, and that the web server admits this machine.",
        )
    return ok(f"Drupal answers at {url}, where it is asked to confirm access.")


def _check_login(
    settings: Settings, site: Site, url: str, client: DrupalClient
) -> Iterator[Finding]:
    authorizer = Authorizer(site, settings.super_user)
    try:
        credential = client.credential(site)
        store, caller = authorizer.authorize_caller(credential)
    except ApiError:
        return  # The check of the public URL explains this.
    messages = MessageService(site, authorizer, settings)
    verifier = Verifier(url, settings, lambda *page: messages.page(*page).body)
    finding = None
    for session_uuid in () if credential.sql_only else sessions_to_try(store, caller):
        verdict = verifier.verify(credential, session_uuid)
        finding = _describe(verdict)
        if verdict.result is not Result.REFUSED:  # An access hook may hide a single session.
            break
    if finding:
        yield finding


def _describe(verdict: Verdict) -> Finding:
    if verdict.result is Result.AGREED:
        return ok("Drupal confirmed that login, and its answer agrees with the sidecar's.")
    if verdict.result is Result.MISMATCH:
        return warn(
            f"Drupal's answer differs from the sidecar's in: {', '.join(sorted(verdict.keys))}.",
            "Such polls are left to Drupal. Run `refresh`, and `compare` for details.",
        )
    if verdict.result is Result.REFUSED:
        return fail(
            f"Drupal refuses that login ({verdict.cause}), although SQL allows it.",
            f"If that user can chat, {_SETTING} leads to another site, or something before Drupal"
            " refuses this machine or removes the cookie or token.",
        )
    return fail(f"Drupal gave no verdict on that login: {verdict.cause}.", "Read Drupal's log.")
