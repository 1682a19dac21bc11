"""Every setting: its name, default and meaning. Field `x` is the variable `FLOWDROP_X`."""

import json
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, fields
from typing import Any

from cryptography.hazmat.primitives.asymmetric.rsa import RSAPublicKey
from marshmallow import ValidationError

from app.settings import keys
from app.settings.site_file import SiteFile, parse_base_url, preferred_url, read_site_file
from db.connection.url import DatabaseUrl, parse_url, table_prefix
from db.layout.resolve import Overrides, parse_overrides

_NO_DRUPAL = "none"
_DRUPAL_URL_MISSING = (
    "FLOWDROP_DRUPAL_URL is not set, and no site file has the site's URL. Give the address of the"
    " site's proxy, such as https://www.example.com, where Drupal confirms who may read. Or write"
    " none, to let permissions alone decide, without access hooks or the proxy's rules."
)
# With quotation marks and brackets, and the commas of East Asian keyboards.
_SEPARATORS = re.compile("[][,;|#\n\"'`(){}\u2018\u2019\u201c\u201d\u3001\uff0c\uff1b]")


class SettingsError(Exception):
    def __init__(self, problems: list[str]) -> None:
        super().__init__(
            "\n  - ".join(["flowdrop-sidecar cannot start. Fix these settings:", *problems])
        )


def _setting(parse: Callable[[str], object], default: str | None, meaning: str) -> Any:
    """Declare a setting. With no default, an unset variable gives None."""
    return field(metadata={"parse": parse, "default": default, "meaning": meaning})


def _number(least: int, most: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not re.fullmatch(r"[0-9]{1,12}", text) or not least <= int(text) <= most:
            raise ValueError(f"must be a whole number from {least} to {most}")
        return int(text)

    return parse


def _matching(pattern: str, form: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if not re.fullmatch(pattern, text, re.ASCII):
            raise ValueError(f"must be {form}")
        return text

    return parse


def parse_boolean(text: str) -> bool:
    if text.lower() not in ("true", "yes", "on", "1", "false", "no", "off", "0"):
        raise ValueError("must be true or false")
    return text.lower() in ("true", "yes", "on", "1")


def _key_names(text: str) -> frozenset[str]:
    """Read a list with any usual separator, or as JSON, and ignore comments.

    A space may separate two names or be part of one. Both readings count, since a key that is
    missed would be published.
    """
    with suppress(ValueError, TypeError):
        if text.startswith("["):
            names, end = json.JSONDecoder().raw_decode(text)
            text = ",".join([*names, text[end:]])
    text = re.sub(r"(?m)(^|\s)#.*", "", text.lower())
    entries = re.split(r"[,\n]", text)
    phrases = _SEPARATORS.split(text)
    words = [word for phrase in phrases for word in phrase.split()]
    return frozenset(name.strip() for name in (*entries, *phrases, *words)) - {""}


def _algorithm(text: str) -> str:
    if text.upper() not in keys.JWT_ALGORITHMS:
        raise ValueError(f"must be one of {', '.join(keys.JWT_ALGORITHMS)}")
    return text.upper()


def _drupal_url(text: str) -> str:
    if text.lower() == _NO_DRUPAL:
        return _NO_DRUPAL
    try:
        return str(parse_base_url(text)).removesuffix("/api/flowdrop")
    except ValidationError:
        raise ValueError(
            "must be a base URL with its scheme and no login, such as https://www.example.com,"
            " or none"
        ) from None


@dataclass(frozen=True, repr=False)
class Settings:
    database_url: DatabaseUrl = _setting(parse_url, None, "Drupal's database. SELECT is enough.")
    site_file: SiteFile = _setting(
        read_site_file, "", "Path of the site file, which `init` writes."
    )
    drupal_url: str | None = _setting(
        _drupal_url, None, "Where Drupal confirms who may read, or `none`."
    )
    table_prefix: str = _setting(
        _matching(r"\w*", "letters, digits and underscores"), "", "Drupal's table prefix."
    )
    columns: Overrides = _setting(parse_overrides, "", "Columns that the sidecar cannot find.")
    cookie_name: str | None = _setting(
        _matching(r"[\w.-]+", "the cookie's name alone, without its value"),
        None,
        "The session cookie's name, where the host does not imply it.",
    )
    super_user: bool = _setting(parse_boolean, "true", "Whether user 1 passes every check.")
    proxy_hops: int = _setting(_number(0, 10), "1", "Proxies trusted for `X-Forwarded-*`.")
    hidden_metadata_keys: frozenset[str] = _setting(
        _key_names, "", "Further metadata keys that are never published."
    )
    oauth_public_key: RSAPublicKey | None = _setting(
        lambda path: keys.public_key(keys.read_file(path)),
        None,
        "Path of simple_oauth's public key.",
    )
    jwt_key: bytes | None = _setting(
        keys.read_file, None, "Path of the jwt module's secret or public key."
    )
    jwt_algorithm: str = _setting(_algorithm, "HS256", "The jwt module's algorithm.")
    api_keys: Mapping[str, keys.ApiKey] = _setting(
        keys.parse_api_keys, "", "Entries printed by `flowdrop-sidecar key`."
    )
    write_database_url: DatabaseUrl | None = _setting(
        parse_url, None, "Turns deleting on, and is used for nothing else."
    )
    history_pages: bool = _setting(parse_boolean, "false", "Whether to serve the history pages.")
    pool_size: int = _setting(_number(1, 100), "8", "Connections per worker for polls.")
    max_listeners: int = _setting(
        _number(1, 50_000), "5000", "Open streams and long polls per worker."
    )
    max_user_listeners: int = _setting(
        _number(1, 50_000), "100", "Open streams and long polls per user, in each worker."
    )
    max_page_mb: int = _setting(_number(1, 1024), "16", "The most stored text in one page, in MiB.")


def variable(name: str) -> str:
    return f"FLOWDROP_{name.upper()}"


def describe_settings() -> list[tuple[str, str, str]]:
    """Return each variable with its default and meaning."""
    return [
        (variable(setting.name), setting.metadata["default"] or "", setting.metadata["meaning"])
        for setting in fields(Settings)
    ]


def load_settings(environ: Mapping[str, str], serves: bool = True) -> Settings:
    """Read the settings. Only a process that `serves` callers must know where Drupal is."""
    values: dict[str, Any] = {}
    problems = []
    for setting in fields(Settings):
        name = variable(setting.name)
        own = unquoted(environ.get(name, ""))
        # `site_file` is declared before every setting that it can hold.
        from_site = values.get("site_file", SiteFile()).settings.get(name, "")
        text = own or from_site or setting.metadata["default"]
        try:
            values[setting.name] = None if text is None else setting.metadata["parse"](text)
            if setting.name == "columns":  # The environment outranks the file field by field.
                values["columns"] = {**parse_overrides(from_site), **values["columns"]}
        except ValueError as error:
            problems.append(f"{name} {error}." if own else f"The site file's {name} {error}.")

    if values.get("database_url", "") is None:
        problems.insert(
            0, "FLOWDROP_DATABASE_URL is not set. Write mysql://user:password@host/name."
        )
    if values.get("jwt_key") is not None and "jwt_algorithm" in values:
        try:
            keys.verifying_key(values["jwt_key"], values["jwt_algorithm"])
        except ValueError as error:
            problems.append(f"FLOWDROP_JWT_KEY {error}.")
    if values.get("drupal_url", "") is None and "site_file" in values:
        if url := preferred_url(values["site_file"].urls):
            values["drupal_url"] = str(url)
        elif serves:
            problems.append(_DRUPAL_URL_MISSING)
    if problems:
        raise SettingsError(problems)
    if values["drupal_url"] == _NO_DRUPAL:
        values["drupal_url"] = None
    values["table_prefix"] = values["table_prefix"] or table_prefix(values["database_url"])
    if not unquoted(environ.get("FLOWDROP_SUPER_USER", "")):
        values["super_user"] = values["site_file"].super_user
    return Settings(**values)


def unquoted(text: str) -> str:
    """Remove the quotes that `docker run --env-file` keeps, and a shell would remove."""
    quoted = re.fullmatch(r"""(["'])(.*)\1""", text.strip(), re.DOTALL)
    return (quoted[2] if quoted else text).strip()
