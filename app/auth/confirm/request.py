"""The request that asks Drupal to confirm: the caller's own poll, for the newest rows."""

import hashlib
from typing import NamedTuple
from urllib.parse import quote, urlsplit

from app.auth.confirm.client import CONFIRM_HEADER
from app.auth.credential import BASE_PATH, PATH_PREFIX, Credential
from app.settings.site_file import ROUTES, SiteFile

ROWS = 20

_POLL_ROUTES = ("playground.page", "sessions.page")


class ConfirmationRequest(NamedTuple):
    path: str
    headers: dict[str, str]


def build_request(
    credential: Credential, session_uuid: str, drupal_url: str, site: SiteFile
) -> ConfirmationRequest:
    environ = credential.request
    base_path = urlsplit(drupal_url).path
    if any(url.path == base_path for url in site.urls):  # The site may have several.
        base_path = environ.get(BASE_PATH, base_path)
    prefix = quote(environ.get(PATH_PREFIX, ""), encoding="latin-1")
    route = _poll_route(environ.get("PATH_INFO", ""), session_uuid, site)
    headers = {
        **_login_headers(credential),
        "X-Forwarded-For": credential.address,
        "Accept": "application/json",
        CONFIRM_HEADER: "1",
    }
    return ConfirmationRequest(
        f"{base_path}{prefix}{route}?latest=true&limit={ROWS}",
        {name: value for name, value in headers.items() if value},
    )


def credential_digest(credential: Credential) -> bytes:
    """Return what identifies the caller to Drupal, in a form that is safe to keep."""
    paths = (credential.request.get(name, "") for name in (BASE_PATH, PATH_PREFIX))
    parts = (*_login_headers(credential).values(), *paths)
    return hashlib.sha256("\n".join(parts).encode()).digest()


def _login_headers(credential: Credential) -> dict[str, str]:
    environ = credential.request
    authorization = environ.get("HTTP_AUTHORIZATION", "")
    # Beside a cookie, only the password of a site behind Basic authentication matters.
    is_needed = credential.is_bearer or authorization.lower().startswith("basic ")
    return {
        "Host": environ.get("HTTP_HOST", ""),
        "X-Forwarded-Proto": environ.get("wsgi.url_scheme", ""),
        "Cookie": credential.cookie,
        "Authorization": authorization if is_needed else "",
        "JWT-Authorization": environ.get("HTTP_JWT_AUTHORIZATION", ""),
    }


def _poll_route(asked_path: str, session_uuid: str, site: SiteFile) -> str:
    """Return the poll route that the caller used, or else the first that the site has."""
    routes = [ROUTES[name] for name in _POLL_ROUTES if name in site.routes]
    used = [route for route in routes if asked_path.startswith(route.partition("{}")[0])]
    return (used or routes or [ROUTES[_POLL_ROUTES[0]]])[0].format(session_uuid)
