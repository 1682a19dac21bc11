"""What a request offers as proof of who sent it. Checked here as far as can be without SQL."""

import math
import time
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import jwt
from cryptography.hazmat.primitives.asymmetric.rsa import RSAPublicKey

from app.auth.cookie import cookie_name, find_cookie, login_key
from app.errors import Unauthorized
from app.settings import Settings
from app.settings.keys import key_digest, verifying_key
from db.drupal.accounts import UserLookup
from schemas.flowdrop.query import parse_cursor, parse_uuid

_JWT_MODULE_LEEWAY_SECONDS = 300


class Credential(NamedTuple):
    lookup: UserLookup | None = None
    is_bearer: bool = False
    read_only: bool = False
    expires: float = math.inf

    @property
    def expired(self) -> bool:
        return time.time() >= self.expires


class Authenticator:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._jwt_key = (
            verifying_key(settings.jwt_key, settings.jwt_algorithm) if settings.jwt_key else None
        )
        # A signature stays valid. Expiry and revocation are checked on each use, by the gate.
        self._verified = lru_cache(maxsize=2048)(self._verify)

    def authenticate(self, environ: Mapping[str, Any]) -> Credential:
        """A token outranks a cookie, and a bad one never falls back to it."""
        return self.bearer(environ) or self._cookie(environ)

    def bearer(self, environ: Mapping[str, Any]) -> Credential | None:
        scheme, *token = environ.get("HTTP_AUTHORIZATION", "").split(None, 1) or [""]
        if scheme.lower() != "bearer":
            return None
        return self._verified("".join(token).strip())

    def _cookie(self, environ: Mapping[str, Any]) -> Credential:
        name = self._settings.cookie_name or cookie_name(
            environ["wsgi.url_scheme"], environ.get("HTTP_HOST", "")
        )
        cookie = find_cookie(environ.get("HTTP_COOKIE", ""), name)
        return Credential(UserLookup("sid", login_key(cookie)) if cookie else None)

    def _verify(self, token: str) -> Credential:
        if key := self._settings.api_keys.get(key_digest(token)):
            return Credential(
                UserLookup("uid", key.uid), is_bearer=True, read_only=not key.may_delete
            )
        try:
            if "drupal" in jwt.decode(token, options={"verify_signature": False}):
                leeway = _JWT_MODULE_LEEWAY_SECONDS
                claims = _claims(token, self._jwt_key, self._settings.jwt_algorithm, leeway)
                lookup = _jwt_module_login(claims["drupal"])
            else:
                leeway = 0
                claims = _claims(token, self._settings.oauth_public_key, "RS256", leeway)
                lookup = UserLookup("jti", _text(claims.get("jti")))
        except (jwt.PyJWTError, ValueError, TypeError, OverflowError, RecursionError):
            raise Unauthorized from None
        return Credential(lookup, is_bearer=True, expires=claims["exp"] + leeway)


def _claims(
    token: str, key: RSAPublicKey | bytes | None, algorithm: str, leeway: int
) -> dict[str, Any]:
    if key is None:
        raise Unauthorized
    claims = jwt.decode(
        token,
        key,
        algorithms=[algorithm],
        leeway=leeway,
        options={"require": ["exp"], "verify_aud": False, "verify_sub": False},
    )
    if type(claims["exp"]) not in (int, float):  # PyJWT lets a string of digits pass.
        raise Unauthorized
    return claims


def _jwt_module_login(claim: object) -> UserLookup:
    match claim:
        case {"uid": uid}:
            return UserLookup("uid", parse_cursor(_text(uid)) or 0)
        case {"uuid": uuid}:
            return UserLookup("uuid", _text(parse_uuid(_text(uuid))))
        case {"name": name}:
            return UserLookup("name", _text(name))
    raise Unauthorized


def _text(claim: object) -> str:
    """MySQL would match a number against unrelated text."""
    if not (isinstance(claim, str) and claim and claim.isprintable()):
        raise Unauthorized
    return claim
