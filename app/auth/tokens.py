"""What the two kinds of JSON Web Token share."""

from collections.abc import Iterator
from typing import Any

import jwt
from cryptography.hazmat.primitives.asymmetric.rsa import RSAPublicKey

from app.errors import Unauthorized
from app.observability.findings import Finding, ok, warn
from db.drupal.config import SiteConfig

# A signature stays valid, so results are cached. Expiry and revocation are checked on each use.
CACHED_TOKENS = 2048

_INVALID = (jwt.PyJWTError, ValueError, TypeError, OverflowError, RecursionError)


def unverified_claims(token: str) -> dict[str, Any]:
    """Return the claims, or none if the text is no JSON Web Token."""
    try:
        return jwt.decode(token, options={"verify_signature": False})
    except _INVALID:
        return {}


def verified_claims(
    token: str, key: RSAPublicKey | bytes | None, algorithm: str, leeway: int = 0
) -> dict[str, Any]:
    if key is None:
        raise Unauthorized
    try:
        claims = jwt.decode(
            token,
            key,
            algorithms=[algorithm],
            leeway=leeway,
            options={"require": ["exp"], "verify_aud": False, "verify_sub": False},
        )
    except _INVALID:
        raise Unauthorized from None
    if type(claims["exp"]) not in (int, float):  # PyJWT lets a string of digits pass.
        raise Unauthorized
    return claims


def text_claim(claim: object) -> str:
    """Require a string, since MySQL would match a number against unrelated text."""
    if not (isinstance(claim, str) and claim and claim.isprintable()):
        raise Unauthorized
    return claim


def diagnose_key(config: SiteConfig, module: str, setting: str, is_set: bool) -> Iterator[Finding]:
    if module in config.modules and not is_set:
        yield warn(
            f"The {module} module is enabled, but its tokens get 401 here.",
            f"Set {setting}, but only if FlowDrop's routes take them. `refresh` finds out.",
        )
    elif is_set and module not in config.modules:
        yield warn(f"{setting} is set, but Drupal has no {module} module enabled.", "Unset it.")
    elif is_set:
        yield ok(f"Tokens of the {module} module are accepted.")
