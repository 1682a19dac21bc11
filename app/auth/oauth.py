"""Access tokens of the simple_oauth module, version 6."""

from collections.abc import Iterator
from functools import lru_cache

from app.auth import tokens
from app.auth.credential import Credential, Environ
from app.errors import Unauthorized
from app.observability.findings import Finding, warn
from app.settings import Settings
from db.drupal.accounts import UserLookup
from db.layout.tables import OAUTH_COLUMNS
from db.site import Site, Snapshot


class OAuthTokens:
    def __init__(self, settings: Settings, site: Site) -> None:
        self._site = site
        self._key = settings.oauth_public_key
        self._verified = lru_cache(tokens.CACHED_TOKENS)(self._verify)

    def authenticate(self, environ: Environ, token: str | None) -> Credential | None:
        credential = self._verified(token) if token else None
        if credential and self._site.current().config.has_static_scopes:
            raise Unauthorized
        return credential

    def tables(self) -> tuple[str, ...]:
        return tuple(OAUTH_COLUMNS) if self._key else ()

    def diagnose(self, snapshot: Snapshot) -> Iterator[Finding]:
        setting = "FLOWDROP_OAUTH_PUBLIC_KEY"
        store, config = snapshot
        remedy = "The proxy lets Drupal answer their polls."
        if self._key and config.has_static_scopes:
            yield warn(
                "OAuth tokens get 401: the static scope provider keeps scopes in files.", remedy
            )
        elif self._key and "simple_oauth" in config.modules and not store.layout.has_oauth:
            yield warn("OAuth tokens get 401: simple_oauth 5 is not supported, only 6.", remedy)
        else:
            yield from tokens.diagnose_key(config, "simple_oauth", setting, bool(self._key))

    def _verify(self, token: str) -> Credential | None:
        if not tokens.unverified_claims(token):
            return None
        claims = tokens.verified_claims(token, self._key, "RS256")
        lookup = UserLookup("jti", tokens.text_claim(claims.get("jti")))
        return Credential(lookup, is_bearer=True, expires=claims["exp"])
