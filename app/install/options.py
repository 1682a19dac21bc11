"""The options that an installation remembers, and their parsers, which raise BadParameter."""

import ipaddress
import re
from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple

import click
from marshmallow import ValidationError

from app.install.files import absolute_path
from app.install.proxy import PROXIES
from app.settings.site_file import parse_base_url
from db.layout.resolve import Overrides, parse_overrides

_MAX_DAYS = 36500


class Options(NamedTuple):
    """An empty option is detected from the site, or takes its default."""

    drupal_root: str | None = None
    urls: tuple[str, ...] = ()
    columns: str = ""
    php_binary: str = "php"
    php_user: str | None = None
    proxy: str | None = None
    sidecars: tuple[str, ...] = ()
    balancers: tuple[str, ...] = ()
    history_pages: bool = False
    deleting: bool = False
    retention: int | Literal["off"] | None = None
    keep_runs: bool = False

    @property
    def days(self) -> int | None:
        return None if self.retention == "off" else self.retention

    @property
    def has_deleting_account(self) -> bool:
        return self.deleting or bool(self.days)

    def without_defaults(self) -> dict[str, Any]:
        values = self._asdict().items()
        return {name: value for name, value in values if value != self._field_defaults[name]}


def format_columns(columns: Overrides) -> str:
    return ",".join(f"{field}={column}" for field, column in sorted(columns.items()))


def parse_columns(text: str) -> str:
    return format_columns(parse_overrides(text))


def parse_url(text: str) -> str:
    try:
        return str(parse_base_url(text))
    except ValidationError as error:
        raise click.BadParameter(str(error)) from None


def parse_days(text: str) -> int:
    match = re.fullmatch(r"([0-9]{1,9})\s*(?:d|days?|(w|weeks?))?", text.strip().lower())
    if not match:
        raise click.BadParameter("write a whole number of days or weeks, such as 90, 90d or 12w.")
    days = int(match[1]) * (7 if match[2] else 1)
    if not 1 <= days <= _MAX_DAYS:
        raise click.BadParameter(f"{days} is not in the range of 1 to {_MAX_DAYS} days.")
    return days


def parse_retention(text: str) -> int | Literal["off"]:
    return "off" if text.strip().lower() == "off" else parse_days(text)


def host_and_port(text: str) -> str:
    address = re.fullmatch(r"(?:[\w.-]+|\[[\w:]+\]):([0-9]{1,5})", text.strip(), re.ASCII)
    if not address or not 0 < int(address[1]) < 65536:
        raise click.BadParameter("write HOST:PORT, such as 127.0.0.1:8000")
    return address[0]


def parse_network(text: str) -> str:
    try:
        return str(ipaddress.ip_network(text.strip(), strict=False))
    except ValueError:
        raise click.BadParameter("write an address or a range, such as 192.0.2.0/24") from None


PROXY_CHOICE = click.Choice(PROXIES, case_sensitive=False)
_PARSERS: dict[str, Callable[[str], Any]] = {
    "drupal_root": absolute_path,
    "urls": parse_url,
    "columns": parse_columns,
    "php_binary": str,
    "php_user": str,
    "proxy": PROXY_CHOICE,
    "sidecars": host_and_port,
    "balancers": parse_network,
    "retention": parse_retention,
    **dict.fromkeys(("history_pages", "deleting", "keep_runs"), click.BOOL),
}


def load_options(stored: Mapping[str, Any]) -> Options:
    """Validate stored options as the command line's are. Raises ValueError."""
    values: dict[str, Any] = {}
    for name, value in stored.items():
        if name not in _PARSERS:
            raise ValueError(f"there is no option {name}")
        try:
            if Options._field_defaults[name] == ():
                listed = value if isinstance(value, list) else [value]
                values[name] = tuple(_PARSERS[name](str(each)) for each in listed)
            elif value is not None:
                values[name] = _PARSERS[name](str(value))
        except click.BadParameter as error:
            raise ValueError(f"{name}: {error.message}") from None
    if not values.get("urls"):
        raise ValueError("it has no urls")
    return Options(**values)
