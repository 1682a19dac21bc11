"""An HTTP client for the operator's own site, logged in as one of its users."""

import json
import re
from collections.abc import Mapping
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from typing import Any, NamedTuple
from urllib.parse import SplitResult, urlsplit

import click

from app.auth.authenticator import Authenticator
from app.auth.cookie import cookie_name
from app.auth.credential import Credential
from app.http.middleware import SIDECAR_HEADER
from app.settings import Settings

COOKIE_VARIABLE, TOKEN_VARIABLE = "FLOWDROP_CHECK_COOKIE", "FLOWDROP_CHECK_TOKEN"
_TIMEOUT_SECONDS = 30


class Secret(NamedTuple):
    value: str
    is_token: bool


class Reply(NamedTuple):
    status: int
    body: Any
    from_sidecar: bool = False


def secret_from(environ: Mapping[str, str]) -> Secret | None:
    for name in (TOKEN_VARIABLE, COOKIE_VARIABLE):
        if environ.get(name, "").strip():
            return _secret(environ[name], is_token=name == TOKEN_VARIABLE)
    return None


def ask_for_secret() -> Secret:
    typed = click.prompt("Session cookie (NAME=VALUE) or bearer token", hide_input=True, err=True)
    return _secret(typed, is_token="=" not in typed)


def _secret(typed: str, is_token: bool) -> Secret:
    """Accept a bare value, or a whole header as copied from the browser."""
    value = re.sub(r"(?i)^(cookie:|authorization:)?\s*(bearer\s+)?", "", typed.strip(" \t\r\n'\""))
    if not (value.isascii() and value.isprintable()):
        raise click.UsageError("The cookie or token holds a line break or a non-ASCII character.")
    return Secret(value, is_token)


def _parse_url(text: str, scheme: str) -> SplitResult:
    text = text.strip()
    try:
        url = urlsplit(text if "://" in text else f"{scheme}://{text}")
        is_sound = url.port != 0 and url.hostname and url.scheme in ("http", "https")
    except ValueError:
        is_sound = False
    if not is_sound or not re.fullmatch(r"[!-?A-~]+", text):
        raise click.UsageError("Write the site's URL like https://www.example.com, with no login.")
    return url._replace(path=url.path.rstrip("/").removesuffix("/api/flowdrop"))


class DrupalClient:
    def __init__(self, url: str, public: str | None, secret: Secret | None) -> None:
        self._url = _parse_url(url, "https")
        self.secret = secret
        # Only a site on HTTPS names its cookie SSESS.
        is_secure = secret is not None and re.search(r"(^|; *)SSESS", secret.value)
        scheme = "https" if is_secure else self._url.scheme
        self.public = _parse_url(public, scheme) if public else self._url
        self.base_path = self.public.path or self._url.path
        self.cookie_name = cookie_name(self.public.scheme, self.public.netloc, self.base_path)

    def headers(self, settings: Settings) -> dict[str, str]:
        headers = {"Host": self.public.netloc, "X-Forwarded-Proto": self.public.scheme}
        if self.secret and self.secret.is_token:
            headers["Authorization"] = f"Bearer {self.secret.value}"
        elif self.secret:
            name = (
                "" if "=" in self.secret.value else f"{settings.cookie_name or self.cookie_name}="
            )
            headers["Cookie"] = name + self.secret.value
        return headers

    def credential(self, settings: Settings) -> Credential:
        """Return the credential that the sidecar finds in those headers."""
        environ = {f"HTTP_{name.upper()}": value for name, value in self.headers(settings).items()}
        return Authenticator(settings).authenticate(
            environ | {"wsgi.url_scheme": self.public.scheme}
        )

    def get(self, settings: Settings, path: str) -> Reply:
        """Send a GET. Follow no redirect, which could carry the credential to another host."""
        kind = HTTPSConnection if self._url.scheme == "https" else HTTPConnection
        connection = kind(self._url.netloc, timeout=_TIMEOUT_SECONDS)
        try:
            connection.request("GET", self.base_path + path, headers=self.headers(settings))
            response = connection.getresponse()
            content = response.read()
        except (OSError, HTTPException) as error:
            raise click.ClickException(f"Cannot reach {self._url.netloc}: {error}") from None
        finally:
            connection.close()
        try:
            body = json.loads(content)
        except (ValueError, RecursionError):
            body = None
        return Reply(response.status, body, SIDECAR_HEADER in response.headers)
