"""Reads a database URL as Drupal, drush, Symfony and hosting panels print it.

No error repeats the URL, which holds a password.
"""

import hashlib
import os
import re
import ssl
from enum import IntEnum
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, quote, unquote

from sqlalchemy import URL, make_url
from sqlalchemy.exc import ArgumentError

DatabaseUrl = URL


class Tls(IntEnum):
    DISABLED = 0
    PREFERRED = 1
    REQUIRED = 2
    VERIFY_CA = 3
    VERIFY_IDENTITY = 4


def _switch(on: Tls, off: Tls | None) -> dict[str, Tls | None]:
    return dict.fromkeys(("true", "1", "yes", "on"), on) | dict.fromkeys(
        ("false", "0", "no", "off"), off
    )


_SCHEME = re.compile(r"(mysql[i2]?|mariadb|pdo_mysql)(\+\w+)?")
_FORM = "write mysql://user:password@host/name, and percent-encode any @ / ? in the password"

# Option names and TLS values are compared in lower case, without punctuation.
_TLS_OPTIONS: dict[str, dict[str, Tls | None]] = {
    "sslmode": {
        **dict.fromkeys(("disabled", "disable", "none"), Tls.DISABLED),
        **dict.fromkeys(("preferred", "prefer"), Tls.PREFERRED),
        **dict.fromkeys(("required", "require", "trust"), Tls.REQUIRED),
        "verifyca": Tls.VERIFY_CA,
        **dict.fromkeys(("verifyidentity", "verifyfull"), Tls.VERIFY_IDENTITY),
    },
    "ssl": _switch(Tls.REQUIRED, None)
    | {"rejectunauthorizedtrue": Tls.VERIFY_IDENTITY, "rejectunauthorizedfalse": Tls.REQUIRED},
    "tls": _switch(Tls.VERIFY_IDENTITY, Tls.DISABLED)
    | {"skipverify": Tls.REQUIRED, "preferred": Tls.PREFERRED},
    "sslaccept": {"strict": Tls.VERIFY_IDENTITY, "acceptinvalidcerts": Tls.REQUIRED},
    "usessl": _switch(Tls.REQUIRED, Tls.DISABLED),
    "requiressl": _switch(Tls.REQUIRED, None),
    "ssldisabled": _switch(Tls.DISABLED, None),
    **dict.fromkeys(("sslverifycert", "verifyservercertificate"), _switch(Tls.VERIFY_CA, None)),
    **dict.fromkeys(
        ("sslverifyidentity", "sslverifyservercert", "sslcheckhostname"),
        _switch(Tls.VERIFY_IDENTITY, None),
    ),
}
_PATH_OPTIONS = {
    **dict.fromkeys(("unixsocket", "socket", "socketpath"), "unix_socket"),
    **dict.fromkeys(("sslca", "sslrootcert", "serversslcert"), "ssl_ca"),
    "sslcert": "ssl_cert",
    "sslkey": "ssl_key",
}
_IGNORED_OPTIONS = re.compile(
    "module|driver|namespace|autoload|charset|collation|(character)?encoding|useunicode"
    "|serverversion|(server)?timezone|parsetime|loc|(auto)?reconnect|pool|pooltimeout"
    "|connectionlimit|(connect|socket|read|write)?timeout|allowpublickeyretrieval|isolationlevel"
)


def parse_url(text: str) -> DatabaseUrl:
    """Return the URL with its options in our spelling. `#prefix` becomes the option `prefix`."""
    text = re.sub(r"^(?:jdbc:)?(pdo)-|^jdbc:", lambda match: "pdo_" if match[1] else "", text)
    login, at, rest = text.rpartition("@")
    rest, _, prefix = rest.partition("#") if not text.startswith("sqlite") else (rest, "", "")
    try:
        url = make_url(login + at + rest)
    except (ArgumentError, ValueError):
        raise ValueError(f"is not a database URL: {_FORM}") from None
    if url.drivername == "sqlite" and url.database:
        return url
    if not _SCHEME.fullmatch(url.drivername.lower()):
        raise ValueError("must start with mysql://, mariadb:// or another MySQL driver's scheme")
    if not url.database or text.count("@") > 1 or "@" in url.database:
        raise ValueError(f"has no clear host and database name: {_FORM}")
    if not re.fullmatch(r"\w*", prefix := unquote(prefix), re.ASCII):
        raise ValueError("needs a table prefix of letters, digits and underscores after the #")

    parameters = {}
    for name, value in url.query.items():
        if not isinstance(value, str) or _plain(name) in parameters:
            raise ValueError(f"gives the option {_shown(name)} twice")
        parameters[_plain(name)] = name, value
    username = parameters.pop("user", (None, url.username))[1]
    password = parameters.pop("password", (None, url.password))[1]
    options = _options(parameters) | ({"prefix": prefix} if prefix else {})
    return url.set("mysql+pymysql", username, password, query=options)


def table_prefix(url: DatabaseUrl) -> str:
    return str(url.query.get("prefix", ""))


def format_url(
    user: str, password: str, host: str, port: int | None, name: str, **options: str
) -> str:
    return URL.create("mysql", user, password, host, port, name, options).render_as_string(False)


class Login(NamedTuple):
    user: str = ""
    password: str = ""
    database: str = ""


def read_login(text: str) -> Login:
    """Return a URL's login and database, without checking the files that it names.

    All are empty if the URL has a stray @, or a $ in its password that a shell might expand.
    """
    login = re.fullmatch(r"[\w+]+://([^:@/]*):([^@$]*)@[^/@]*/([^?#@]*)[^@]*", text)
    return Login(*map(unquote, login.groups())) if login else Login()


def with_password(text: str, password: str) -> str:
    """Change the password of a URL that `read_login` can read."""
    return re.sub(
        r"(://[^:]*):[^@]*", lambda user: f"{user[1]}:{quote(password, '')}", text, count=1
    )


def without_password(text: str) -> str:
    return re.sub(r"(://[^:@/]*):.*@|([?&]password=)[^&]*", _hide_password, text)


def _hide_password(match: re.Match[str]) -> str:
    return f"{match[1]}:***@" if match[1] else f"{match[2]}***"


def named_files(text: str) -> dict[str, str]:
    """Return the paths in a URL, by their options in our spelling. They need not exist."""
    options = parse_qsl(text.rpartition("@")[2].partition("#")[0].partition("?")[2])
    return {_PATH_OPTIONS[_plain(n)]: path for n, path in options if _plain(n) in _PATH_OPTIONS}


def credential_name(path: str) -> str:
    """Return the name under which systemd passes one of a URL's TLS files to the service."""
    return f"database-{hashlib.sha256(os.fsencode(path)).hexdigest()[:12]}"


def connect_arguments(url: DatabaseUrl) -> dict[str, Any]:
    """Return PyMySQL's arguments for a URL from `parse_url`. As in Drupal, TLS is on request."""
    options = url.query
    tls = Tls[str(options.get("ssl_mode", "DISABLED"))]
    details = map(options.get, ("ssl_ca", "ssl_cert", "ssl_key", "ssl_cipher"))
    return {
        "host": url.host,
        "port": url.port or 3306,
        "unix_socket": options.get("unix_socket"),
        "user": url.username,
        # PyMySQL would encode text as Latin-1; the server stored UTF-8.
        "password": (url.password or "").encode(),
        "database": url.database,
        "charset": "utf8mb4",
        "ssl": _tls_context(tls, *details) if tls >= Tls.REQUIRED else None,
        "ssl_disabled": tls is Tls.DISABLED,
    }


def _options(parameters: dict[str, tuple[str, str]]) -> dict[str, str]:
    options: dict[str, str] = {}
    tls_levels: set[Tls | None] = set()
    for key, (name, value) in parameters.items():
        if option := _PATH_OPTIONS.get(key):
            options[option] = value if option == "unix_socket" else _readable(name, value)
        elif key == "sslcipher":
            options["ssl_cipher"] = value
        elif key in _TLS_OPTIONS:
            if _plain(value) not in _TLS_OPTIONS[key]:
                known = "true or false" if "true" in _TLS_OPTIONS[key] else "a known mode"
                raise ValueError(f"needs {known} for {name}")
            tls_levels.add(_TLS_OPTIONS[key][_plain(value)])
        elif not _IGNORED_OPTIONS.fullmatch(key):
            raise ValueError(
                f"has the unknown option {_shown(name)}."
                " The usual ones are unix_socket, ssl_mode, ssl_ca, ssl_cert and ssl_key"
            )
    if "ssl_ca" in options:
        # A CA implies checking the server's name too, unless an option says how much to check.
        is_limited = parameters.keys() & {"sslmode", "sslverifyidentity", "sslcheckhostname"}
        tls_levels.add(Tls.VERIFY_CA if is_limited else Tls.VERIFY_IDENTITY)
    if options.keys() & {"ssl_cert", "ssl_key", "ssl_cipher"}:
        tls_levels.add(Tls.REQUIRED)
    tls = max(filter(None, tls_levels), default=Tls.DISABLED)
    if tls and Tls.DISABLED in tls_levels:
        raise ValueError("has options that turn TLS both on and off")
    return options | ({"ssl_mode": tls.name} if tls else {})


def _readable(option: str, path: str) -> str:
    """Return a readable path for a TLS file. Raises ValueError.

    systemd's copy comes first, since the service's dynamic user may not read the original.
    """
    folder = os.environ.get("CREDENTIALS_DIRECTORY")
    copies = [str(Path(folder, credential_name(path)))] if folder else []
    for candidate in (*copies, path):
        if os.access(candidate, os.R_OK) and Path(candidate).is_file():
            return candidate
    raise ValueError(f"names no file that this user can read in {option}")


@lru_cache(maxsize=4)
def _tls_context(
    tls: Tls, ca: str | None, cert: str | None, key: str | None, cipher: str | None
) -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=ca)
    # The certificates that MySQL makes for itself fail Python 3.13's strict checks.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    context.check_hostname = tls is Tls.VERIFY_IDENTITY
    context.verify_mode = ssl.CERT_REQUIRED if tls >= Tls.VERIFY_CA else ssl.CERT_NONE
    if cert:
        context.load_cert_chain(cert, key)
    if cipher:
        context.set_ciphers(cipher)
    return context


def _plain(word: str) -> str:
    return re.sub(r"[^a-z0-9]", "", word.lower())


def _shown(name: str) -> str:
    return name if re.fullmatch(r"[\w.\[\]-]{1,40}", name) else "(unprintable)"
