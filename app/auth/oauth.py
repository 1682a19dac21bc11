"""Access tokens of the simple_oauth module, version 6."""

from collections.abc import Iterator
from functools import lru_cache

from app.auth import tokens
from app.auth.credential import Credential, Environ
from app.observability.findings import Finding
from app.settings import Settings
from db.drupal.accounts import UserLookup
from db.layout.tables import OAUTH_COLUMNS
from db.site import Snapshot


class OAuthTokens:
    def __init__(self, settings: Settings) -> None:
        self._key = settings.oauth_public_key
        self._verified = lru_cache(tokens.CACHED_TOKENS)(self._verify)

    def authenticate(self, environ: Environ, token: str | None) -> Credential | None:
        return self._verified(token) if token else None

    def tables(self) -> tuple[str, ...]:
        return tuple(OAUTH_COLUMNS) if self._key else ()

    def diagnose(self, snapshot: Snapshot) -> Iterator[Finding]:
        setting = "FLOWDROP_OAUTH_PUBLIC_KEY"
        yield from tokens.diagnose_key(snapshot.config, "simple_oauth", setting, bool(self._key))

    def _verify(self, token: str) -> Credential | None:
        if not tokens.unverified_claims(token):
            return None
        claims = tokens.verified_claims(token, self._key, "RS256")
        lookup = UserLookup("jti", tokens.text_claim(claims.get("jti")))
        return Credential(lookup, is_bearer=True, expires=claims["exp"])
