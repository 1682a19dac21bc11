"""An HTTP client for the operator's own site, logged in as one of its users."""

import re
import socket
from base64 import b64encode
from collections.abc import Collection, Mapping
from typing import NamedTuple
from urllib.parse import SplitResult, urlsplit

import click

from app.auth.authenticator import Authenticator
from app.auth.authorizer import Authorizer
from app.auth.confirm.client import HttpClient, Reply
from app.auth.cookie import cookie_name, expected_cookie_name, login_key
from app.auth.credential import BASE_PATH
from app.auth.permissions import Caller
from app.settings import Settings
from db.layout.store import Store
from db.site import Site
from db.tools.diagnostics import login_address

COOKIE_VARIABLE, TOKEN_VARIABLE = "FLOWDROP_CHECK_COOKIE", "FLOWDROP_CHECK_TOKEN"
PASSWORD_VARIABLE = "FLOWDROP_CHECK_PASSWORD"
# An origin that no site lists by name.
FOREIGN_ORIGIN = "https://origin.invalid"
_TIMEOUT_SECONDS = 30

any_address_option = click.option(
    "--any-address",
    is_flag=True,
    help="Send the cookie although its login was made from another address than this machine's.",
)


class PasswordNeeded(click.ClickException):
    """The site is behind Basic authentication."""


class Login(NamedTuple):
    cookie: str = ""
    token: str = ""
    # `user:password`, for a site behind Basic authentication.
    password: str = ""

    @property
    def is_given(self) -> bool:
        return bool(self.cookie or self.token)


def read_login(environ: Mapping[str, str]) -> Login:
    password = environ.get(PASSWORD_VARIABLE, "").strip("\r\n")
    if password and ":" not in password:
        raise click.UsageError(f"Write {PASSWORD_VARIABLE} as user:password.")
    token = _header_value(environ.get(TOKEN_VARIABLE, ""))
    return Login("" if token else _header_value(environ.get(COOKIE_VARIABLE, "")), token, password)


def ask_for_login(login: Login) -> Login:
    prompt = "The browser's whole Cookie header, or a bearer token"
    value = _header_value(click.prompt(prompt, hide_input=True, err=True))
    return login._replace(cookie=value) if "=" in value else login._replace(token=value)


def _header_value(raw: str) -> str:
    """Accept a bare value, or a whole header as copied from the browser."""
    value = re.sub(r"(?i)^(cookie:|authorization:)?\s*(bearer\s+)?", "", raw.strip(" \t\r\n'\""))
    if not (value.isascii() and value.isprintable()):
        raise click.UsageError("The cookie or token holds a line break or a non-ASCII character.")
    return value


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


class SiteClient:
    """Sends the login only in requests that are given `login_headers`."""

    def __init__(self, settings: Settings, url: str, public: str | None, login: Login) -> None:
        self._settings = settings
        self._url = _parse_url(url, "https")
        self._source = ""
        # The language prefix to which Drupal has redirected.
        self._language = ""
        self.login = login
        # Only a site on HTTPS names its cookie SSESS.
        scheme = "https" if re.search(r"(^|; *)SSESS", login.cookie) else self._url.scheme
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

    def poll_path(self, session: str) -> str:
        return self._settings.site_file.poll_routes[0].format(session)

    def login_headers(self) -> dict[str, str]:
        headers = self._site_headers()
        if self.login.token:
            headers["Authorization"] = f"Bearer {self.login.token}"
        elif cookie := self.login.cookie:
            name = self._settings.cookie_name or self.cookie_name
            headers["Cookie"] = cookie if "=" in cookie else f"{name}={cookie}"
        return headers

    def caller(self, site: Site) -> Caller:
        """Return the user whom the sidecar finds in those headers. Raises ApiError."""
        environ = {f"HTTP_{name.upper()}": value for name, value in self.login_headers().items()}
        environ |= {"wsgi.url_scheme": self.public.scheme, BASE_PATH: self._known_base_path()}
        credential = Authenticator(self._settings, site).authenticate(environ)
        return Authorizer(site, self._settings).authorize_caller(credential)[1]

    def use_logins_address(self, store: Store, any_address: bool) -> str | None:
        """Connect from the address that the login has, or return why it is not safe to send."""
        addresses = {login_address(store, login_key(value)) for value in self._cookies().values()}
        for address in addresses - {""}:
            if address and self._can_connect_from(address):
                self._source = address
            elif not any_address:
                origin = f"came from {address}" if address else "has an address that we cannot read"
                return (
                    f"That login {origin}, and Drupal would now see this machine's. Some modules"
                    " end a login when its address changes. If the site has none, or you can log"
                    " in again, add --any-address."
                )
        return None

    def wrong_cookie_name(self) -> str | None:
        """Return an explanation if the sidecar would look for a cookie that was not given."""
        names = [name for name in self._cookies() if re.fullmatch(r"S?SESS\w*", name)]
        scheme, host = self.public.scheme, self.public.netloc
        expected = expected_cookie_name(self._settings, scheme, host, self._known_base_path())
        if not names or expected in names:
            return None
        return (
            f"The cookie's name is the cause: it is {names[0]}, but the sidecar looks for"
            f" {expected}. Check the URL. Then run `init`, or set FLOWDROP_COOKIE_NAME={names[0]}"
        )

    def request(
        self, path: str, headers: Mapping[str, str] | None = None, method: str = "GET"
    ) -> Reply:
        """Return the site's answer. Raises where something before Drupal asks for a login."""
        reply = self._send(self._language + path, headers, method)
        target = reply.redirect or urlsplit("")
        route = re.escape(self.base_path) + "(/[^/]+)" + re.escape(path.partition("?")[0])
        is_this_host = target.hostname in (None, self.public.hostname)
        if is_this_host and "/api/" in path and (language := re.fullmatch(route, target.path)):
            self._language = language[1]
            return self._send(self._language + path, headers, method)
        if target.geturl() and not (reply.from_drupal or reply.from_sidecar):
            raise click.ClickException(
                f"{self._url.netloc} redirects to {target._replace(query='').geturl()}, and that is"
                " not Drupal's answer. Give the address that serves the site, behind any login"
                " gateway."
            )
        if reply.status == 401 and reply.header("WWW-Authenticate").lower().startswith("basic"):
            raise PasswordNeeded(
                f"{self._url.netloc} asks for a password. Set {PASSWORD_VARIABLE} to user:password."
            )
        return reply

    def _send(self, path: str, headers: Mapping[str, str] | None, method: str) -> Reply:
        hosts = self._settings.site_file.hosts
        client = HttpClient(self._url.geturl(), _TIMEOUT_SECONDS, hosts, self._source)
        sent = {**self._site_headers(), **(headers or {})}
        reply = client.request(self.base_path + path, sent, method)
        if reply.failure:
            raise click.ClickException(f"Cannot reach {self._url.netloc}: {reply.failure}")
        return reply

    def _site_headers(self) -> dict[str, str]:
        headers = {
            "Host": self.public.netloc,
            "X-Forwarded-Proto": self.public.scheme,
            "User-Agent": "flowdrop-sidecar",
        }
        if self.login.password:
            headers["Authorization"] = f"Basic {b64encode(self.login.password.encode()).decode()}"
        return headers

    def _cookies(self) -> dict[str, str]:
        pairs = filter(None, self.login_headers().get("Cookie", "").split(";"))
        return {name.strip(): value for name, _, value in (pair.partition("=") for pair in pairs)}

    def _can_connect_from(self, address: str) -> bool:
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        try:
            with socket.socket(family, socket.SOCK_DGRAM) as trial:  # It sends nothing.
                trial.bind((address, 0))
                trial.connect((self._url.hostname, self._url.port or 80))
        except OSError:
            return False
        return True

    def _known_base_path(self) -> str:
        """The sidecar knows a base path only from the site file."""
        listed = (url.path for url in self._settings.site_file.urls)
        return self.base_path if self.base_path in listed else ""
