"""Drupal's session cookie."""

import hashlib
import re
from base64 import urlsafe_b64encode
from functools import lru_cache
from urllib.parse import unquote_to_bytes


@lru_cache(maxsize=64)
def cookie_name(scheme: str, host: str, base_path: str = "") -> str:
    seed = re.sub(r":[0-9]*$", "", host.lower()) + base_path
    return ("SSESS" if scheme == "https" else "SESS") + hashlib.sha256(seed.encode()).hexdigest()[
        :32
    ]


def find_cookie(header: str, name: str) -> str | None:
    """Splits as PHP does. Werkzeug would unquote, and so accept cookies that Drupal does not."""
    for pair in header.split(";"):
        key, _, value = pair.lstrip(" \t").partition("=")
        if key == name:
            return value
    return None


def login_key(cookie: str) -> str:
    """The cookie's key in the `sessions` table."""
    digest = hashlib.sha256(unquote_to_bytes(cookie)).digest()
    return urlsafe_b64encode(digest).rstrip(b"=").decode()
