"""Renders the proxy files from their templates."""

import hashlib
import re
import secrets
from collections.abc import Collection, Iterable
from itertools import takewhile
from typing import NamedTuple

import click
from jinja2 import Environment, PackageLoader, StrictUndefined

from app.auth.confirm.request import OVERWRITTEN
from app.http.cors import fixed_origin
from app.settings.site_file import ROUTES, SiteFile

PROXIES = {
    "nginx": ("flowdrop-http.conf", "flowdrop-server.conf"),
    "apache": ("flowdrop-global.conf", "flowdrop-vhost.conf"),
}
APACHE_MODULES = "alias headers proxy_http proxy_balancer lbmethod_byrequests rewrite setenvif"
# The file of each proxy that holds the secret.
SECRET_FILE = {proxy: names[0] for proxy, names in PROXIES.items()}
# The sidecar's 424, and the errors with which its server refuses a request unread.
_FALL_BACK_STATUSES = (400, 414, 424, 431)
_OWN_API_ROUTES = [
    f"api/v1/{path}".split("/")
    for path in ("chatmessage", "chatmessage/{}", "internal-chatmessage/{}", "stats/{}")
]
# Matches a query whose last parameter of this name has this value. As in PHP, only that one counts.
_LAST = "(.*&)?{0}={1}(&(?!{0}(=|&|$))[^&]*)*$"
# The sidecar decodes and trims a switch. A pattern cannot decode, so any escape counts as on.
_SWITCHED_ON = "([+]*(?i:true|1|yes|on)[+]*|[^&]*%[^&]*)"
# An escaped digit or small letter, which could hide any parameter from the patterns.
_NEEDLESS_ESCAPE = "%(?i:3[0-9]|6[1-9a-f]|7[0-9a])"
# The queries that the sidecar holds. In doubt, a query is a plain read, which can fall back.
_LONG_POLL = (
    f"^(?={_LAST.format('wait', '(?=[0-9.]*[1-9])[0-9]*[.]?[0-9]*')})"
    f"(?={_LAST.format('since', '[0-9]+')})"
    f"(?!{_LAST.format('before', '[0-9]+')})"
    f"(?!{_LAST.format('latest', _SWITCHED_ON)})"
    f"(?!.*{_NEEDLESS_ESCAPE})"
)
_IP_ADDRESS = re.compile("[0-9.]+|.*:.*")
_MESSAGE_ID = "[0-9a-fA-F-]{36}"

TEMPLATES = Environment(
    loader=PackageLoader(__package__),
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)


class ProxyOptions(NamedTuple):
    sidecars: tuple[str, ...] = ("127.0.0.1:8000",)
    balancers: tuple[str, ...] = ()
    # Lets a confirmation take on the caller's address.
    secret: str = ""
    history_pages: bool = False
    # The stem of every name in the files, where an installation has fixed it.
    name: str | None = None


def new_secret() -> str:
    return secrets.token_hex(16)


def unique_name(site: SiteFile, options: ProxyOptions) -> str:
    """Return the stem of every name in the files, so that two sites can share one proxy."""
    if not site.urls and options.sidecars == ProxyOptions().sidecars:
        return "flowdrop"
    identity = "".join(site.urls[0][1:3] if site.urls else options.sidecars)
    return f"flowdrop_{hashlib.sha256(identity.encode()).hexdigest()[:6]}"


def render_proxy_files(
    proxy: str, site: SiteFile, languages: Collection[str], options: ProxyOptions
) -> dict[str, str]:
    base_paths = sorted({url.path for url in site.urls} or {""}, reverse=True)
    prefix = _any_of(map(_literal, base_paths)) + r"(?:/index\.php)?"
    if languages:
        prefix += f"(?:/{_any_of(map(_literal, sorted(languages)))})?"

    def paths(*names: str, first_id: str = r"[\w-]+") -> list[str]:
        listed = (ROUTES[name] for name in names if name in site.routes)
        return [path.replace("{}", first_id, 1).replace("{}", _MESSAGE_ID) for path in listed]

    values = options._asdict() | {
        "name": options.name or unique_name(site, options),
        "sidecar_addresses": _addresses(options.sidecars),
        "prefix": prefix,
        "pages": paths("playground.page", "sessions.page"),
        "messages": paths(
            *(f"{g}.{n}" for g in ("playground", "sessions") for n in ("message", "status"))
        ),
        "runs": paths("pipeline.run", "pipeline.status", first_id="[0-9]+"),
        "other_routes": list(map(_route_pattern, site.other_routes)),
        "fall_back_statuses": _FALL_BACK_STATUSES,
        "long_poll": _LONG_POLL,
        "overwritten": OVERWRITTEN,
        "apache_modules": APACHE_MODULES,
        "forwarded_for": _forwarded_for,
        "cors": site.cors,
        "fixed_origin": site.cors and fixed_origin(site.cors),
    }
    return {
        name: TEMPLATES.get_template(f"{proxy}/{name}.j2").render(values) for name in PROXIES[proxy]
    }


def overlapping_routes(paths: Iterable[str]) -> list[str]:
    """Return those of Drupal's routes that the sidecar's own routes would take from it."""
    overlapping = set()
    for path in paths:
        parts = path.lower().strip("/").split("/")
        # Placeholders at the end may be optional.
        required = len(parts) - len(list(takewhile(_is_placeholder, reversed(parts))))
        is_stream = parts[:2] == ["api", "flowdrop"] and parts[-2:] == ["messages", "stream"]
        is_api = any(
            required <= len(own) <= len(parts) and all(map(_may_match, parts, own))
            for own in _OWN_API_ROUTES
        )
        if is_stream or (is_api and required) or parts[0] == "flowdrop-history":
            overlapping.add(path)
    return sorted(overlapping)


def _addresses(sidecars: Iterable[str]) -> list[str]:
    """Return loopback and the sidecars' IP addresses. A name could keep Apache from starting."""
    hosts = (sidecar.rpartition(":")[0].strip("[]") for sidecar in sidecars)
    return sorted({"127.0.0.1", "::1", *filter(_IP_ADDRESS.fullmatch, hosts)})


def _is_placeholder(part: str) -> bool:
    return "{" in part


def _may_match(part: str, own: str) -> bool:
    return part == own or _is_placeholder(part) or _is_placeholder(own)


def _route_pattern(path: str) -> str:
    """Return a pattern for every path that one of Drupal's routes may match."""
    pattern = ""
    is_optional = True
    for part in reversed(path.strip("/").split("/")):
        is_optional = is_optional and _is_placeholder(part)
        pattern = f"/{'[^/]+' if _is_placeholder(part) else _literal(part)}{pattern}"
        if is_optional:
            pattern = f"(?:{pattern})?"
    return f"{pattern}/?"


def _forwarded_for(skipped: int) -> str:
    """Return a pattern that captures an address, without its port, before the last `skipped`."""
    address = "(?|([0-9.]+)(?::[0-9]+)?|([0-9a-fA-F]*:[0-9a-fA-F.:]+))"
    return f" *{address} *{', *[0-9a-fA-F.:]+ *' * skipped}$"


def _any_of(patterns: Iterable[str]) -> str:
    listed = list(patterns)
    return listed[0] if len(listed) == 1 else f"(?:{'|'.join(listed)})"


def _literal(text: str) -> str:
    """Return a pattern for this text that holds nothing special to either proxy's syntax."""
    escaped = re.sub(rb"[^\w/.-]", lambda match: b"\\x%02x" % match[0][0], text.encode())
    return escaped.decode().replace(".", r"\.")


def _quoted(text: str) -> str:
    if not text.isprintable():
        raise click.ClickException("The site file's CORS settings hold a control character.")
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'


TEMPLATES.filters |= {"literal": _literal, "quoted": _quoted}
