"""The protocol that every kind of credential implements."""

import math
import time
from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol

from app.observability.findings import Finding
from db.drupal.accounts import UserLookup
from db.site import Snapshot

Environ = dict[str, Any]
# Where the WSGI environment holds the site's base path, if it has one.
BASE_PATH = "flowdrop.base_path"
# Where it holds what follows the base path: `index.php` and a language prefix.
PATH_PREFIX = "flowdrop.path_prefix"
# Where it holds the proxy's word that Drupal can answer this request instead.
CAN_FALL_BACK = "HTTP_X_FLOWDROP_CAN_FALL_BACK"


class Credential(NamedTuple):
    """What a request offers as proof of who sent it, checked as far as can be without SQL."""

    lookup: UserLookup | None = None
    # A bearer credential that names no active user is an error. A cookie is then anonymous.
    is_bearer: bool = False
    read_only: bool = False
    expires: float = math.inf
    # Drupal's session cookie, as `name=value`.
    cookie: str = ""
    # Drupal does not know our API keys, so it cannot confirm one.
    is_api_key: bool = False
    # The authenticator fills in the rest.
    address: str = ""
    request: Environ = {}  # noqa: RUF012
    # Whether it is an idle tab's, which may wait a moment to share its statement with others.
    is_idle: bool = False

    @property
    def expired(self) -> bool:
        return time.time() >= self.expires


class CredentialKind(Protocol):
    def authenticate(self, environ: Environ, token: str | None) -> Credential | None:
        """Return the request's credential, or None if it has none of this kind.

        `token` is the request's bearer token. Raises Unauthorized for an invalid one.
        """

    def tables(self) -> tuple[str, ...]:
        """Return the further tables that its look-ups read, so that `doctor` can check grants."""

    def diagnose(self, snapshot: Snapshot) -> Iterator[Finding]:
        """Yield `doctor`'s findings on this kind."""


def can_fall_back(environ: Environ) -> bool:
    """Return whether the proxy would let Drupal answer this request instead."""
    return environ.get(CAN_FALL_BACK) == "1"


def bearer_token(header: str) -> str | None:
    scheme, *token = header.split(None, 1) or [""]
    return "".join(token).strip() if scheme.lower() == "bearer" else None
