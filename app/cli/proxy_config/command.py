"""`proxy-config`: writes the nginx or Apache files for this site."""

import ipaddress
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from app.cli.common import (
    Command,
    absolute_path,
    connected_site,
    host_and_port,
    settings_from_environment,
    write_files,
)
from app.cli.output import warn
from app.cli.proxy_config.render import (
    PROXIES,
    SECRET_FILE,
    ProxyOptions,
    new_secret,
    overlapping_routes,
    render_proxy_files,
)
from db.tools.diagnostics import read_route_paths


def _network(text: str) -> str:
    try:
        return str(ipaddress.ip_network(text.strip(), strict=False))
    except ValueError:
        raise click.BadParameter("write an address or a range, such as 192.0.2.0/24") from None


def config_path(text: str) -> str:
    """Return an absolute path that is safe to write into a configuration file."""
    path = absolute_path(text)
    if not re.fullmatch(r"[\w/.@+=~-]+", path):
        raise click.BadParameter(f"{path} may hold only letters, digits and / . _ - @ + = ~")
    return path


def proxy_options(command: Command) -> Command:
    """Add the options that make up `ProxyOptions`."""
    defaults = ProxyOptions()
    options = (
        click.option(
            "--sidecar",
            "sidecars",
            multiple=True,
            default=defaults.sidecars,
            show_default=True,
            type=host_and_port,
            metavar="HOST:PORT",
            help="Where a sidecar listens. Repeatable.",
        ),
        click.option(
            "--balancer",
            "balancers",
            multiple=True,
            type=_network,
            metavar="CIDR",
            help="A balancer that terminates TLS. Repeatable.",
        ),
    )
    for option in reversed(options):
        command = option(command)
    return command


@click.command("proxy-config")
@click.argument("proxy", type=click.Choice(PROXIES, case_sensitive=False))
@click.option("--out", required=True, type=click.Path(file_okay=False, path_type=Path))
@proxy_options
def proxy_config(proxy: str, out: Path, **options: Any) -> None:
    """Write the proxy's two files, fitted to the settings and the database."""
    settings = settings_from_environment()
    with connected_site(settings) as site:
        store, config = site.current()
        paths = read_route_paths(store)
    if paths is None and not settings.site_file.urls:
        warn(
            "This account cannot read Drupal's router table. If the site has routes of its own"
            " under /api/v1, list them as `other_routes` in the site file."
        )
    other_routes = overlapping_routes([*settings.site_file.other_routes, *(paths or ())])
    site_file = replace(settings.site_file, other_routes=tuple(other_routes))
    chosen = ProxyOptions(**options, secret=new_secret(), history_pages=settings.history_pages)
    files = render_proxy_files(proxy, site_file, config.language_prefixes, chosen)
    write_files(out, files, secret=[SECRET_FILE[proxy]])
    click.echo("\n".join(f"Wrote {out / name}" for name in files))
