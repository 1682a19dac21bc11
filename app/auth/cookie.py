"""Drupal's session cookie."""

import hashlib
import re
from base64 import urlsafe_b64encode
from collections.abc import Iterator
from functools import lru_cache
from urllib.parse import unquote_to_bytes

from app.auth.credential import Credential, Environ
from app.observability.findings import Finding
from app.settings import Settings
from db.drupal.accounts import UserLookup
from db.site import Snapshot


class SessionCookies:
    def __init__(self, settings: Settings) -> None:
        self._name = settings.cookie_name

    def authenticate(self, environ: Environ, token: str | None) -> Credential | None:
        if token is not None:
            return None
        name = self._name or cookie_name(environ["wsgi.url_scheme"], environ.get("HTTP_HOST", ""))
        cookie = find_cookie(environ.get("HTTP_COOKIE", ""), name)
        return Credential(UserLookup("sid", login_key(cookie))) if cookie else None

    def tables(self) -> tuple[str, ...]:
        return ("sessions",)

    def diagnose(self, snapshot: Snapshot) -> Iterator[Finding]:
        yield from ()


@lru_cache(maxsize=64)
def cookie_name(scheme: str, host: str, base_path: str = "") -> str:
    seed = re.sub(r":[0-9]*$", "", host.lower()) + base_path
    prefix = "SSESS" if scheme == "https" else "SESS"
    return prefix + hashlib.sha256(seed.encode()).hexdigest()[:32]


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
