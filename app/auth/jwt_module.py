"""Tokens of Drupal's jwt module, which are known by their `drupal` claim."""

from collections.abc import Iterator
from functools import lru_cache

from cryptography.hazmat.primitives.asymmetric.rsa import RSAPublicKey

from app.auth import tokens
from app.auth.credential import Credential, Environ, bearer_token
from app.errors import Unauthorized
from app.observability.findings import Finding, fail, warn
from app.settings import Settings
from app.settings.keys import KeyOptions, verifying_key
from db.drupal.accounts import UserLookup
from db.drupal.config import SiteConfig
from db.site import Site, Snapshot
from schemas.flowdrop.query import parse_cursor, parse_uuid

_LEEWAY_SECONDS = 300


class JwtModuleTokens:
    def __init__(self, settings: Settings, site: Site) -> None:
        self._settings = settings
        self._site = site
        self._is_ours = lru_cache(tokens.CACHED_TOKENS)(_has_drupal_claim)
        self._verified = lru_cache(tokens.CACHED_TOKENS)(self._verify)

    def authenticate(self, environ: Environ, token: str | None) -> Credential | None:
        if token is None and "HTTP_JWT_AUTHORIZATION" in environ:
            token = bearer_token(environ["HTTP_JWT_AUTHORIZATION"])
        elif token is not None and not self._is_ours(token):
            return None
        if token is None:
            return None
        if self._settings.jwt_key is None:
            raise Unauthorized
        return self._verified(token, self._key_options(self._site.current().config))

    def tables(self) -> tuple[str, ...]:
        return ("users",) if self._settings.jwt_key else ()

    def diagnose(self, snapshot: Snapshot) -> Iterator[Finding]:
        config, is_set = snapshot.config, bool(self._settings.jwt_key)
        yield from tokens.diagnose_key(config, "jwt", "FLOWDROP_JWT_KEY", is_set)
        if not is_set:
            return
        if "jwt_auth_consumer" not in config.modules:
            yield warn(
                "The sidecar accepts jwt tokens, but Drupal does not: jwt_auth_consumer is off.",
                "Enable that module, or unset FLOWDROP_JWT_KEY.",
            )
        try:
            self._key(self._key_options(config))
        except ValueError as error:
            yield fail(f"FLOWDROP_JWT_KEY {error}.", "Name the file that the Key module reads.")

    def _key_options(self, config: SiteConfig) -> KeyOptions | None:
        stored = config.jwt_key_options
        return self._settings.site_file.jwt_key or (KeyOptions(*stored) if stored else None)

    def _key(self, options: KeyOptions | None) -> RSAPublicKey | bytes:
        return verifying_key(self._settings.jwt_key or b"", self._settings.jwt_algorithm, options)

    def _verify(self, token: str, options: KeyOptions | None) -> Credential:
        try:
            key = self._key(options)
        except ValueError:
            raise Unauthorized from None
        claims = tokens.verified_claims(token, key, self._settings.jwt_algorithm, _LEEWAY_SECONDS)
        expires = claims["exp"] + _LEEWAY_SECONDS
        return Credential(_user_lookup(claims.get("drupal")), is_bearer=True, expires=expires)


def _has_drupal_claim(token: str) -> bool:
    return "drupal" in tokens.unverified_claims(token)


def _user_lookup(claim: object) -> UserLookup:
    match claim:
        case {"uid": uid} if type(uid) is int:
            return UserLookup("uid", parse_cursor(str(uid)) or 0)
        case {"uid": uid}:
            return UserLookup("uid", parse_cursor(tokens.text_claim(uid)) or 0)
        case {"uuid": uuid}:
            return UserLookup("uuid", tokens.text_claim(parse_uuid(tokens.text_claim(uuid))))
        case {"name": name}:
            return UserLookup("name", tokens.text_claim(name))
    raise Unauthorized
