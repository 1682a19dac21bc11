"""Reads a database URL as people write it. No error repeats the URL, which holds a password."""

from pathlib import Path
from typing import Any

from sqlalchemy import URL, make_url
from sqlalchemy.exc import ArgumentError

DatabaseUrl = URL

_SCHEMES = {"mysql", "mariadb", "mysql+pymysql", "mariadb+pymysql"}
_TLS_FILES = {"ssl_ca": "ca", "ssl_cert": "cert", "ssl_key": "key"}
_SWITCHES = {"ssl", "ssl_verify_identity"}
_OPTIONS = {"unix_socket", "charset", *_TLS_FILES, *_SWITCHES}
_FORM = "write mysql://user:password@host/name, and percent-encode any @ / ? in the password"


def parse_url(text: str) -> URL:
    try:
        url = make_url(text)
    except (ArgumentError, ValueError):
        raise ValueError(f"is not a database URL: {_FORM}") from None
    if url.drivername == "sqlite" and url.database:
        return url
    if url.drivername not in _SCHEMES:
        raise ValueError("must start with mysql://, mariadb:// or mysql+pymysql://")
    if not url.database or text.count("@") > 1 or "@" in url.database:
        raise ValueError(f"has no clear host and database name: {_FORM}")
    for name, value in url.query.items():
        if name not in _OPTIONS or not isinstance(value, str):
            raise ValueError(f"takes only these options, once each: {', '.join(sorted(_OPTIONS))}")
        if name in _SWITCHES and value.lower() not in ("true", "false"):
            raise ValueError(f"needs true or false for {name}")
        if name in _TLS_FILES and not Path(value).is_file():
            raise ValueError(f"names no file in {name}")
    return url.set(drivername="mysql+pymysql")


def connect_arguments(url: URL) -> dict[str, Any]:
    """PyMySQL's arguments for a URL from `parse_url`. As in Drupal, TLS is used only on request."""
    options = {name: str(value) for name, value in url.query.items()}
    tls: dict[str, Any] = {
        key: options[name] for name, key in _TLS_FILES.items() if name in options
    }
    if tls or options.get("ssl", "").lower() == "true":
        tls["check_hostname"] = options.get("ssl_verify_identity", "").lower() != "false"
    return {
        "host": url.host,
        "port": url.port or 3306,
        "unix_socket": options.get("unix_socket"),
        "user": url.username,
        # PyMySQL would encode text as Latin-1; the server stored UTF-8.
        "password": (url.password or "").encode(),
        "database": url.database,
        "charset": "utf8mb4",
        "ssl": tls or None,
        "ssl_disabled": not tls,
    }
