"""`proxy-config`: writes the nginx or Apache files for this site."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from app.cli.common import connected_site, settings_from_environment
from app.cli.output import warn
from app.cli.site_options import proxy_options
from app.install.files import replacing
from app.install.options import PROXY_CHOICE
from app.install.proxy import (
    SECRET_FILE,
    ProxyOptions,
    new_secret,
    overlapping_routes,
    render_proxy_files,
)
from db.tools.diagnostics import read_route_paths


@click.command("proxy-config")
@click.argument("proxy", type=PROXY_CHOICE)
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
    with replacing(out, files, private=[SECRET_FILE[proxy]]):
        click.echo("\n".join(f"Wrote {out / name}" for name in files))
