"""An HTTP client for the operator's own site, logged in as one of its users."""

import re
from collections.abc import Collection, Mapping
from typing import NamedTuple
from urllib.parse import SplitResult, urlsplit

import click

from app.auth.authenticator import Authenticator
from app.auth.confirm.client import HttpClient, NoReply, Reply
from app.auth.cookie import cookie_name, expected_cookie_name
from app.auth.credential import BASE_PATH, Credential
from app.settings import Settings
from db.site import Site

COOKIE_VARIABLE, TOKEN_VARIABLE = "FLOWDROP_CHECK_COOKIE", "FLOWDROP_CHECK_TOKEN"
# An origin that no site lists by name.
FOREIGN_ORIGIN = "https://origin.invalid"
_TIMEOUT_SECONDS = 30


class Secret(NamedTuple):
    value: str
    is_token: bool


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


def origins_to_try(settings: Settings) -> list[str]:
    cors = settings.site_file.cors
    return [*(origin for origin in (cors.origins if cors else ()) if origin != "*"), FOREIGN_ORIGIN]


class DrupalClient:
    def __init__(
        self, settings: Settings, url: str, public: str | None, secret: Secret | None
    ) -> None:
        self._settings = settings
        self._url = _parse_url(url, "https")
        self._http = HttpClient(self._url.geturl(), _TIMEOUT_SECONDS)
        self.secret = secret
        # Only a site on HTTPS names its cookie SSESS.
        is_secure = secret is not None and re.search(r"(^|; *)SSESS", secret.value)
        scheme = "https" if is_secure else self._url.scheme
        self.public = _parse_url(public, scheme) if public else self._url
        self.base_path = self.public.path or self._url.path

    def strip_language(self, prefixes: Collection[str]) -> None:
        """Remove a language prefix and `index.php`, which are no part of the base path."""
        for suffix in (*prefixes, "index.php"):
            self.base_path = self.base_path.removesuffix(f"/{suffix}")

    @property
    def cookie_name(self) -> str:
        """The name that the URL and the site file imply, whatever FLOWDROP_COOKIE_NAME says."""
        domain, suffix = self._settings.site_file.cookie
        return cookie_name(self.public.scheme, self.public.netloc, self.base_path + suffix, domain)

    def headers(self) -> dict[str, str]:
        headers = {"Host": self.public.netloc, "X-Forwarded-Proto": self.public.scheme}
        if self.secret and self.secret.is_token:
            headers["Authorization"] = f"Bearer {self.secret.value}"
        elif self.secret:
            name = self._settings.cookie_name or self.cookie_name
            value = self.secret.value
            headers["Cookie"] = value if "=" in value else f"{name}={value}"
        return headers

    def credential(self, site: Site) -> Credential:
        """Return the credential that the sidecar finds in those headers."""
        environ = {f"HTTP_{name.upper()}": value for name, value in self.headers().items()}
        environ |= {"wsgi.url_scheme": self.public.scheme, BASE_PATH: self._known_base_path()}
        return Authenticator(self._settings, site).authenticate(environ)

    def wrong_cookie_name(self) -> str | None:
        """Return an explanation if the sidecar would look for a cookie that was not given."""
        given = [
            pair.partition("=")[0].strip() for pair in self.headers().get("Cookie", "").split(";")
        ]
        given = [name for name in given if re.fullmatch(r"S?SESS\w*", name)]
        scheme, host = self.public.scheme, self.public.netloc
        expected = expected_cookie_name(self._settings, scheme, host, self._known_base_path())
        if not given or expected in given:
            return None
        return (
            f"The cookie's name is the cause: it is {given[0]}, but the sidecar looks for"
            f" {expected}. Check the URL. Then run `init`, or set FLOWDROP_COOKIE_NAME={given[0]}"
        )

    def request(
        self, path: str, extra: Mapping[str, str] | None = None, method: str = "GET"
    ) -> Reply:
        try:
            headers = {**self.headers(), **(extra or {})}
            return self._http.request(self.base_path + path, headers, method)
        except NoReply as error:
            raise click.ClickException(f"Cannot reach {self._url.netloc}: {error}") from None

    def _known_base_path(self) -> str:
        """The sidecar knows a base path only from the site file."""
        listed = (url.path for url in self._settings.site_file.urls)
        return self.base_path if self.base_path in listed else ""
