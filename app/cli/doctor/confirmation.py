"""`doctor`'s checks of FLOWDROP_DRUPAL_URL. They send no login."""

import ipaddress
from collections.abc import Iterator, Mapping
from urllib.parse import urlsplit

import click

from app.cli.site_client import PasswordNeeded, SiteClient, read_login
from app.observability.findings import Finding, Level, fail, ok, warn
from app.settings import Settings
from app.settings.site_file import preferred_url
from db.drupal.config import SiteConfig

_SETTING = "FLOWDROP_DRUPAL_URL"


def check_drupal_url(
    settings: Settings, config: SiteConfig, environ: Mapping[str, str]
) -> Iterator[Finding]:
    url = settings.drupal_url
    if url is None:
        yield warn(
            "Drupal is not asked to confirm access, so a rule that SQL cannot see goes unnoticed.",
            f"Set {_SETTING} to the site's URL.",
        )
        return
    public = str(preferred_url(settings.site_file.urls) or url)
    if public.startswith("https:") and _is_plain_over_network(url):
        yield warn(
            f"{_SETTING} sends cookies and tokens over the network unencrypted.",
            "Use https://, or an address on loopback.",
        )

    def check(public_url: str) -> Finding:
        return _check_address(SiteClient(settings, url, public_url, read_login(environ)), url)

    finding = _check_base_path(settings, config, url) or check(public)
    yield finding
    if finding.level is Level.FAIL:
        return
    for other in map(str, settings.site_file.urls):
        if other != public and (finding := check(other)).level is Level.FAIL:
            yield warn(f"Callers of {other} cannot be confirmed. {finding.text}", *finding.lines)


def _is_plain_over_network(url: str) -> bool:
    parts = urlsplit(url)
    try:
        is_loopback = ipaddress.ip_address(parts.hostname or "").is_loopback
    except ValueError:
        is_loopback = parts.hostname == "localhost"
    return parts.scheme == "http" and not is_loopback


def _check_base_path(settings: Settings, config: SiteConfig, url: str) -> Finding | None:
    path = urlsplit(url).path
    if path.rpartition("/")[2] in config.language_prefixes:
        return fail(f"{_SETTING} ends in a language prefix.", "Remove it. Each caller's is added.")
    paths = sorted({each.path for each in settings.site_file.urls})
    if paths and path not in paths:
        return fail(
            f"{_SETTING} has the base path {path or '/'}, but the site's is {paths[0] or '/'}.",
            "Drupal names its cookie after the base path, so give the site's.",
        )
    return None


def _check_address(client: SiteClient, url: str) -> Finding:
    try:
        reply = client.request("/user")
    except PasswordNeeded as error:
        return warn(
            "Drupal could not be tried. Callers' own passwords are passed on.", error.message
        )
    except click.ClickException as error:
        return fail(
            error.message,
            "Until the sidecar reaches Drupal, Drupal answers every poll, and streams get nothing.",
            f"Set {_SETTING} to the address of the site's own nginx or Apache, such as one on"
            " loopback. For a private certificate authority, set SSL_CERT_FILE.",
        )
    if reply.from_sidecar:
        return fail(f"A sidecar answers at {_SETTING}, not Drupal.", "Give the proxy's address.")
    if reply.status == 400:
        return fail(
            f"At {url}, Drupal refuses the host {client.public.netloc}.",
            "Check its trusted_host_patterns, and that the address leads to this site.",
        )
    if reply.status == 403 and not reply.from_drupal:
        return warn(
            f"The proxy at {url} refuses this machine, so Drupal could not be tried.",
            "That is no fault if it admits your users: a confirmation has their address.",
        )
    if not reply.from_drupal or reply.status >= 500:
        return fail(
            f"{url} answers {reply.status}, and not as a working Drupal does.",
            "Check that it leads to this site, and that PHP is running.",
        )
    return ok(f"Drupal answers at {url}, where it is asked to confirm access.")
