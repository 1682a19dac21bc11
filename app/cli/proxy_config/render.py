"""Renders the proxy files from their templates."""

import hashlib
import re
from collections.abc import Collection, Iterable
from typing import NamedTuple

import click
from jinja2 import Environment, PackageLoader, StrictUndefined

from app.http.cors import fixed_origin
from app.settings.site_file import ROUTES, SiteFile

PROXIES = {
    "nginx": ("flowdrop-http.conf", "flowdrop-server.conf"),
    "apache": ("flowdrop-global.conf", "flowdrop-vhost.conf"),
}
APACHE_MODULES = "alias headers proxy_http proxy_balancer lbmethod_byrequests rewrite setenvif"
DEFAULT_PHP = "unix:/run/php/php-fpm.sock"
_MESSAGE_ID = "[0-9a-fA-F-]{36}"


class ProxyOptions(NamedTuple):
    sidecars: tuple[str, ...] = ("127.0.0.1:8000",)
    balancers: tuple[str, ...] = ()
    log_dir: str | None = None
    php: str | None = None
    docroot: str | None = None
    loopback: str = "127.0.0.1:8081"
    history_pages: bool = False
    # The stem of every name in the files, where an installation has fixed it.
    name: str | None = None


def templates(package: str) -> Environment:
    """Return the templates of a command that writes configuration files."""
    return Environment(
        loader=PackageLoader(package),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )


def unique_name(site: SiteFile, options: ProxyOptions) -> str:
    """Return the stem of every name in the files, so that two sites can share one proxy."""
    if not site.urls and options.sidecars == ProxyOptions().sidecars:
        return "flowdrop"
    identity = "".join(site.urls[0][1:] if site.urls else options.sidecars)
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
        "base_paths": base_paths,
        "prefix": prefix,
        "pages": paths("playground.page", "sessions.page"),
        "messages": paths(
            *(f"{g}.{n}" for g in ("playground", "sessions") for n in ("message", "status"))
        ),
        "runs": paths("pipeline.run", "pipeline.status", first_id="[0-9]+"),
        "fall_back_statuses": (
            400,
            401,
            403,
            404,
            409,
            413,
            414,
            421,
            424,
            431,
            500,
            502,
            503,
            504,
        ),
        "apache_modules": APACHE_MODULES,
        "default_php": DEFAULT_PHP,
        "forwarded_for": _forwarded_for,
        "cors": site.cors,
        "fixed_origin": site.cors and fixed_origin(site.cors),
    }
    environment = templates(__package__)
    environment.filters |= {"literal": _literal, "quoted": _quoted}
    return {
        name: environment.get_template(f"{proxy}/{name}.j2").render(values)
        for name in PROXIES[proxy]
    }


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
