"""Drupal's session cookie."""

import hashlib
import re
from base64 import urlsafe_b64encode
from collections.abc import Iterator
from urllib.parse import unquote_to_bytes

from app.auth.credential import BASE_PATH, Credential, Environ
from app.observability.findings import Finding, warn
from app.settings import Settings
from db.drupal.accounts import UserLookup
from db.site import Snapshot


class SessionCookies:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        # With sessions outside the database, the rows that linger there prove nothing.
        self._is_trusted = not settings.site_file.is_external("sessions")

    def authenticate(self, environ: Environ, token: str | None) -> Credential | None:
        if token is not None or not self._is_trusted:
            return None
        host, base_path = environ.get("HTTP_HOST", ""), environ.get(BASE_PATH, "")
        name = expected_cookie_name(self._settings, environ["wsgi.url_scheme"], host, base_path)
        cookie = find_cookie(environ.get("HTTP_COOKIE", ""), name)
        if not cookie:
            return None
        return Credential(UserLookup("sid", login_key(cookie)), cookie=f"{name}={cookie}")

    def tables(self) -> tuple[str, ...]:
        return ("sessions",) if self._is_trusted else ()

    def diagnose(self, snapshot: Snapshot) -> Iterator[Finding]:
        if not self._is_trusted:
            yield warn(
                "Drupal keeps its sessions outside the database, so no cookie is accepted.",
                "The proxy lets Drupal answer those polls. Only tokens and keys are served here.",
            )


def expected_cookie_name(settings: Settings, scheme: str, host: str, base_path: str) -> str:
    domain, suffix = settings.site_file.cookie
    return settings.cookie_name or cookie_name(scheme, host, base_path + suffix, domain)


def cookie_name(scheme: str, host: str, suffix: str = "", domain: str | None = None) -> str:
    """Return Drupal's name for the cookie. `suffix` is the base path and `name_suffix`."""
    seed = host_name(host) + suffix if domain is None else domain
    prefix = "SSESS" if scheme == "https" else "SESS"
    return prefix + hashlib.sha256(seed.encode()).hexdigest()[:32]


def host_name(host: str) -> str:
    return re.sub(r":[0-9]*$", "", host.lower())


def find_cookie(header: str, name: str) -> str | None:
    """Split as PHP does. Werkzeug would unquote, and so accept cookies that Drupal does not."""
    for pair in header.split(";"):
        key, _, value = pair.lstrip(" \t").partition("=")
        if key == name:
            return value
    return None


def login_key(cookie: str) -> str:
    """Return the cookie's key in the `sessions` table."""
    digest = hashlib.sha256(unquote_to_bytes(cookie)).digest()
    return urlsafe_b64encode(digest).rstrip(b"=").decode()
