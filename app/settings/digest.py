"""A digest of the release and its settings, which shows whether a running service is behind."""

import hashlib
import json
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import regex
from cryptography.hazmat.primitives.asymmetric.rsa import RSAPublicKey

from app import __version__
from app.settings.environment import Settings
from app.settings.site_file import SiteFile
from db.connection.url import DatabaseUrl

DIGEST_HEADER = "X-FlowDrop-Settings"


class SettingsDigest:
    """Files count by their content, since systemd hands the service copies under other paths."""

    def __init__(self, settings: Settings) -> None:
        values = vars(settings) | {
            "database_url": _with_file_contents(settings.database_url),
            "write_database_url": _with_file_contents(settings.write_database_url),
            # The service does not use `retention`, and `settings` are among the other values.
            "site_file": replace(settings.site_file, retention=None, settings={}),
        }
        self._text = json.dumps(values, sort_keys=True, default=_as_json).encode()

    @cached_property
    def value(self) -> str:
        # A slow hash, since the digest is no secret and the database's password may be a weak one.
        salt = f"flowdrop-sidecar {__version__}".encode()
        return hashlib.scrypt(self._text, salt=salt, n=2**12, r=8, p=1, dklen=6).hex()


def _with_file_contents(url: DatabaseUrl | None) -> object:
    if url is None:
        return None
    paths = {name: str(url.query.get(name, "")) for name in ("ssl_ca", "ssl_cert", "ssl_key")}
    contents = [Path(path).read_bytes() for path in paths.values() if path]
    return url.difference_update_query(paths).render_as_string(hide_password=False), contents


def _as_json(value: object) -> object:
    match value:
        case SiteFile():
            return vars(value)
        case frozenset():
            return sorted(value)
        case bytes():
            return value.hex()
        case RSAPublicKey():
            return value.public_numbers().n
        case regex.Pattern():
            return value.pattern, value.flags
    raise TypeError(f"a setting of type {type(value).__name__} has no digest")
