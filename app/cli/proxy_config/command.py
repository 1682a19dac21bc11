"""`proxy-config`: writes the nginx or Apache files for this site."""

import ipaddress
import re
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
from app.cli.proxy_config.render import PROXIES, ProxyOptions, render_proxy_files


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


def _php_address(text: str) -> str:
    text = text.strip()
    if text.startswith(("unix:", "/")):
        return "unix:" + config_path(text.removeprefix("unix:"))
    if not re.fullmatch(r"(https?://)?([\w.-]+|\[[\w:]+\])(:[0-9]{1,5})?/?", text, re.ASCII):
        raise click.BadParameter("write unix:PATH, HOST:PORT, or http://HOST:PORT")
    return text.rstrip("/")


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
        click.option(
            "--log-dir", type=config_path, metavar="DIR", help="Where the fall-back log goes."
        ),
        click.option(
            "--php",
            type=_php_address,
            metavar="ADDRESS",
            help="PHP-FPM's address, or http://HOST:PORT where nginx proxies to Drupal.",
        ),
        click.option(
            "--docroot", type=config_path, metavar="DIR", help="The folder of Drupal's index.php."
        ),
        click.option(
            "--loopback",
            default=defaults.loopback,
            show_default=True,
            type=host_and_port,
            metavar="HOST:PORT",
            help="Apache: a virtual host that reaches Drupal directly. Each site needs its own.",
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
        languages = site.current().config.language_prefixes
    chosen = ProxyOptions(**options, history_pages=settings.history_pages)
    files = render_proxy_files(proxy, settings.site_file, languages, chosen)
    write_files(out, files)
    click.echo("\n".join(f"Wrote {out / name}" for name in files))
