"""API keys and the key files that verify tokens."""

import hashlib
import re
from base64 import b64decode
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.rsa import RSAPublicKey
from cryptography.hazmat.primitives.serialization import load_pem_public_key

JWT_ALGORITHMS = ("HS256", "HS384", "HS512", "RS256")


class ApiKey(NamedTuple):
    uid: int
    may_delete: bool


class KeyOptions(NamedTuple):
    """How Drupal's Key module reads a key file."""

    base64_encoded: bool = False
    strip_line_breaks: bool = False


def key_digest(key: str) -> str:
    # Keys are random and long, so a slow password hash would add nothing.
    return hashlib.sha256(key.encode()).hexdigest()


def key_entry(key: str, grant: ApiKey) -> str:
    entry = f"{grant.uid}:{key_digest(key)}"
    return f"{entry}:delete" if grant.may_delete else entry


def parse_api_keys(text: str) -> Mapping[str, ApiKey]:
    """Return the keys by digest. No error quotes an entry, which may be a pasted key."""
    keys: dict[str, ApiKey] = {}
    entries = filter(None, (part.strip() for part in re.split(r"[,\n]", text.lower())))
    for position, entry in enumerate(entries, 1):
        match = re.fullmatch(r"([1-9][0-9]{0,9}):([0-9a-f]{64})(:delete)?", entry)
        if not match:
            raise ValueError(
                f"entry {position} is not UID:SHA256 or UID:SHA256:delete, as printed by"
                " `flowdrop-sidecar key`"
            )
        grant = ApiKey(int(match[1]), bool(match[3]))
        if keys.setdefault(match[2], grant) != grant:
            raise ValueError(f"entry {position} repeats a digest with other rights")
    return keys


def read_file(path: str) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise ValueError(f"must be the path of a readable file: {error.strerror}") from None


def public_key(pem: bytes) -> RSAPublicKey:
    try:
        key = load_pem_public_key(pem)
    except (ValueError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, RSAPublicKey):
        raise ValueError(
            "holds no RSA public key; `openssl rsa -pubout -in PRIVATE_KEY` prints one"
        )
    return key


def verifying_key(
    content: bytes, algorithm: str, options: KeyOptions | None = None
) -> RSAPublicKey | bytes:
    """Return the jwt module's key. Where its options are unknown, a final line break is dropped."""
    # If Drupal expects base64 and the file is not, the operator has already decoded it.
    if options and options.base64_encoded and re.fullmatch(rb"[A-Za-z0-9+/\s]+=*\s*", content):
        content = b64decode(content + b"==")
    elif options is None or options.strip_line_breaks or options.base64_encoded:
        content = content.rstrip(b"\r\n")
    if algorithm == "RS256":
        return public_key(content)
    # Refuse a public key as an HMAC secret, since anyone could then sign tokens.
    if b"-----BEGIN" in content or content.startswith(b"ssh-"):
        raise ValueError(f"holds a key pair's half, but FLOWDROP_JWT_ALGORITHM is {algorithm}")
    least = int(algorithm[2:]) // 8
    if len(content) < least:
        raise ValueError(f"holds a secret shorter than the {least} bytes that {algorithm} needs")
    return content
