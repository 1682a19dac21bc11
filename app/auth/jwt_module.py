"""Tokens of Drupal's jwt module, which are known by their `drupal` claim."""

from collections.abc import Iterator
from functools import lru_cache

from app.auth import tokens
from app.auth.credential import Credential, Environ
from app.errors import Unauthorized
from app.observability.findings import Finding
from app.settings import Settings
from app.settings.keys import verifying_key
from db.drupal.accounts import UserLookup
from db.site import Snapshot
from schemas.flowdrop.query import parse_cursor, parse_uuid

_LEEWAY_SECONDS = 300


class JwtModuleTokens:
    def __init__(self, settings: Settings) -> None:
        self._algorithm = settings.jwt_algorithm
        self._key = verifying_key(settings.jwt_key, self._algorithm) if settings.jwt_key else None
        self._verified = lru_cache(tokens.CACHED_TOKENS)(self._verify)

    def authenticate(self, environ: Environ, token: str | None) -> Credential | None:
        return self._verified(token) if token else None

    def tables(self) -> tuple[str, ...]:
        return ("users",) if self._key else ()

    def diagnose(self, snapshot: Snapshot) -> Iterator[Finding]:
        yield from tokens.diagnose_key(snapshot.config, "jwt", "FLOWDROP_JWT_KEY", bool(self._key))

    def _verify(self, token: str) -> Credential | None:
        if "drupal" not in tokens.unverified_claims(token):
            return None
        claims = tokens.verified_claims(token, self._key, self._algorithm, _LEEWAY_SECONDS)
        expires = claims["exp"] + _LEEWAY_SECONDS
        return Credential(_user_lookup(claims["drupal"]), is_bearer=True, expires=expires)


def _user_lookup(claim: object) -> UserLookup:
    match claim:
        case {"uid": uid}:
            return UserLookup("uid", parse_cursor(tokens.text_claim(uid)) or 0)
        case {"uuid": uuid}:
            return UserLookup("uuid", tokens.text_claim(parse_uuid(tokens.text_claim(uuid))))
        case {"name": name}:
            return UserLookup("name", tokens.text_claim(name))
    raise Unauthorized
