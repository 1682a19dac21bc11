"""`init`: asks Drupal for its settings, and writes every file that the sidecar needs."""

import ipaddress
import json
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, TextIO
from urllib.parse import urlsplit

import click
from marshmallow import ValidationError

from app.cli.common import write_files
from app.cli.init import site
from app.cli.init.description import Description, describe_site, parse_description, script
from app.cli.init.environment import database_account, environment_file, key_settings
from app.cli.init.storage import find_columns
from app.cli.init.units import render_units
from app.cli.proxy_config.command import config_path, proxy_options
from app.cli.proxy_config.render import (
    PROXIES,
    ProxyOptions,
    render_proxy_files,
    templates,
    unique_name,
)
from app.settings.site_file import SiteFile, parse_base_url, parse_site_file, read_site_json
from db.drupal.config import language_prefixes
from db.layout.resolve import Overrides, parse_overrides

_ENVIRONMENT_FILE, _ACCOUNT_FILE = "flowdrop-sidecar.env", "account.sql"
# The address from which the PHP script's made-up request comes.
_SCRIPT_ADDRESS = "192.0.2.255"


def _base_url(text: str) -> str:
    try:
        url = parse_base_url(text)
    except ValidationError as error:
        raise click.BadParameter(str(error)) from None
    port = urlsplit(text.strip()).port
    return f"{url.scheme}://{url.host}{f':{port}' if port else ''}{url.path}"


@click.command()
@click.argument("drupal_root", required=False, type=click.Path(path_type=Path))
@click.option(
    "--url",
    "urls",
    multiple=True,
    type=_base_url,
    metavar="URL",
    help="A public base URL of the site. Repeatable.",
)
@click.option(
    "--out", type=config_path, metavar="DIR", help="The folder in which the files will stay."
)
@click.option("--force", is_flag=True, help="Replace the files in DIR, and the account's password.")
@click.option(
    "--columns", type=parse_overrides, default="", metavar="LIST", help="As FLOWDROP_COLUMNS."
)
@click.option(
    "--php-binary", default="php", show_default=True, help="The PHP that can boot the site."
)
@click.option("--print-script", is_flag=True, help="Print the PHP script, to run it elsewhere.")
@click.option(
    "--from",
    "source",
    type=click.File(encoding="utf-8", errors="replace"),
    help="Read the script's output, instead of running it.",
)
@click.option(
    "--check",
    metavar="SITE_FILE",
    help="Report how the site differs from this file. Exits 1 if it does.",
)
@click.option(
    "--report", is_flag=True, help="Print FlowDrop's storage and routes, for a bug report."
)
@click.option("--history-pages", is_flag=True, help="Turn the history pages on, and route them.")
@proxy_options
def init(
    drupal_root: Path | None,
    urls: Sequence[str],
    out: str | None,
    force: bool,
    columns: Overrides,
    php_binary: str,
    print_script: bool,
    source: TextIO | None,
    check: str | None,
    report: bool,
    **options: Any,
) -> None:
    """Ask the Drupal in DRUPAL_ROOT for its settings, and write the sidecar's files."""
    if print_script:
        click.echo(script(), nl=False)
        return
    recorded = _read_recorded(check) if check else None
    urls = urls or (recorded or {}).get("urls", ())
    if not (check or report or (urls and out)):
        raise click.UsageError(
            "Give --url, the site's public URL, and --out, a folder for the files."
        )
    if source:
        description = parse_description(source.read())
    elif drupal_root:
        description = describe_site(
            drupal_root, urls[0] if urls else "http://localhost", php_binary
        )
    else:
        raise click.UsageError("Give DRUPAL_ROOT, or the script's output with --from.")

    if report:
        click.echo(
            json.dumps({k: description[k] for k in ("drupal", "storage", "routes")}, indent=2)
        )
    elif recorded is not None:
        changes = list(_changes(recorded, site.site_file_data(description, urls)))
        click.echo("\n".join(changes) or "The site file is up to date.")
        sys.exit(1 if changes else 0)
    elif out:
        _set_up(description, urls, Path(out), force, columns, ProxyOptions(**options))


def _set_up(
    description: Description,
    urls: Sequence[str],
    out: Path,
    force: bool,
    columns: Overrides,
    options: ProxyOptions,
) -> None:
    columns = find_columns(description, columns)
    account = database_account(description)
    data = site.site_file_data(description, urls)
    site_file = _parse(data, "The site's settings")
    warnings = list(site.warnings(description))
    languages = language_prefixes(description["language_negotiation"])
    if any(url.path.rpartition("/")[2] in languages for url in site_file.urls):
        raise click.ClickException("--url ends in a language prefix. Give the site's base URL.")
    options = options._replace(
        docroot=options.docroot or config_path(description["docroot"]),
        balancers=options.balancers or _balancers(description["balancers"], warnings),
    )

    settings = {
        "FLOWDROP_DATABASE_URL": account.url,
        "FLOWDROP_TABLE_PREFIX": description["database"]["prefix"],
        "FLOWDROP_COLUMNS": ",".join(f"{field}={column}" for field, column in columns.items()),
        "FLOWDROP_SITE_FILE": str(out / "site.json"),
        "FLOWDROP_HISTORY_PAGES": "true" * options.history_pages,
        **key_settings(description),
    }
    program = Path(sys.executable).with_name("flowdrop-sidecar")
    credentials = {
        name: path for name, path in settings.items() if name.endswith(("_KEY", "_FILE"))
    }
    files = {
        _ENVIRONMENT_FILE: environment_file(settings),
        _ACCOUNT_FILE: account.sql,
        "site.json": json.dumps(data, indent=2) + "\n",
        **render_units(
            str(program), str(out / _ENVIRONMENT_FILE), credentials, options.sidecars[0]
        ),
    }
    for proxy in PROXIES:
        rendered = render_proxy_files(proxy, site_file, languages, options)
        files |= {f"{proxy}/{name}": text for name, text in rendered.items()}
    write_files(out, files, force, secret=(_ENVIRONMENT_FILE, _ACCOUNT_FILE))

    for warning in warnings:
        click.echo(f"Warning: {warning}\n")
    # A second site on this machine needs another port, and so gets another unit.
    port = options.sidecars[0].rpartition(":")[2]
    steps = templates(__package__).get_template("steps.txt.j2")
    click.echo(
        steps.render(
            version=description["drupal"],
            out=out,
            program=program,
            url=urls[0],
            name=unique_name(site_file, options),
            unit="flowdrop-sidecar" if port == "8000" else f"flowdrop-sidecar-{port}",
        )
    )


def _balancers(trusted: Sequence[str], warnings: list[str]) -> tuple[str, ...]:
    """Return Drupal's `reverse_proxy_addresses`, if they are all fixed ranges."""
    try:
        if _SCRIPT_ADDRESS not in trusted:
            return tuple(str(ipaddress.ip_network(each, strict=False)) for each in trusted)
    except ValueError:
        pass
    warnings.append(
        "Drupal trusts a reverse proxy without naming its addresses. If a balancer terminates TLS,"
        " run init again with --force and --balancer."
    )
    return ()


def _read_recorded(path: str) -> dict[str, Any]:
    try:
        recorded: dict[str, Any] = read_site_json(path)
    except ValueError as error:
        raise click.ClickException(f"{path} {error}.") from None
    _parse(recorded, path)
    return recorded


def _parse(data: object, source: str) -> SiteFile:
    try:
        return parse_site_file(data)
    except ValueError as error:
        raise click.ClickException(f"{source} {error}.") from None


def _changes(recorded: dict[str, Any], current: dict[str, Any]) -> Iterator[str]:
    before, after = (vars(_parse(data, "The site's settings")) for data in (recorded, current))
    for key in after:
        if before[key] != after[key]:
            yield f"{key} differs."
            yield f"  site file: {json.dumps(recorded.get(key))}"
            yield f"  site:      {json.dumps(current.get(key))}"
