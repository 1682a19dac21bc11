"""`doctor`: a report on the settings and the database, with a remedy for each fault."""

import os
import textwrap
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import fields
from difflib import get_close_matches

import click

from app.auth.authenticator import Authenticator
from app.cli.common import settings_from_environment
from app.cli.config import current_config
from app.cli.doctor import access, storage
from app.cli.doctor.confirmation import check_drupal_url
from app.cli.doctor.installation import check_installation
from app.cli.doctor.public_url import check_language_hosts, check_public_url
from app.cli.site_client import SiteClient, any_address_option, read_login
from app.factory import open_site, open_writer
from app.observability.findings import Finding, Level, fail, ok, warn
from app.settings.environment import Settings, variable
from db.connection.database import Database
from db.connection.errors import DatabaseError, LayoutError
from db.connection.mysql import connection_hints
from db.layout.resolve import read_layout
from db.layout.store import Store
from db.site import Site
from db.tools.diagnostics import is_read_only, server_version
from db.tools.grants import read_grants
from db.tools.write_grants import write_grants


@click.command()
@click.option("--url", help="The site's public URL, to check the cookie, CORS and the proxy.")
@any_address_option
def doctor(url: str | None, any_address: bool) -> None:
    """Check the settings and the database. Exits 1 if the sidecar could not serve.

    With --url, it also checks the proxy. With FLOWDROP_CHECK_COOKIE or FLOWDROP_CHECK_TOKEN set
    too, it compares Drupal's answers with the sidecar's.
    """
    settings = settings_from_environment(serves=True)
    client = SiteClient(settings, url, None, read_login(os.environ)) if url else None
    levels: Counter[Level] = Counter()
    for finding in _findings(settings, os.environ, client, any_address):
        _show(finding)
        levels[finding.level] += 1
    if levels[Level.FAIL]:
        verdict = "Not ready"
    elif not settings.site_file.urls:
        verdict = "No fault found, but without a site file the site's own settings are unchecked"
    elif not client:
        verdict = "No fault found, but the proxy is unchecked without --url"
    else:
        verdict = (
            "Ready to serve, but read the warnings" if levels[Level.WARN] else "Ready to serve"
        )
    click.echo(f"\n{verdict}. Faults: {levels[Level.FAIL]}. Warnings: {levels[Level.WARN]}.")
    raise SystemExit(1 if levels[Level.FAIL] else 0)


def _show(finding: Finding) -> None:
    label = click.style(f"{finding.level.name:<5}", fg=finding.level.value)
    click.echo(f"{label} {finding.text}")
    for line in finding.lines:
        click.echo(textwrap.indent(line, " " * 8))


def _findings(
    settings: Settings, environ: Mapping[str, str], client: SiteClient | None, any_address: bool
) -> Iterator[Finding]:
    yield from _misspelt_settings(environ)
    site = open_site(settings, timeout=10)
    try:
        with closing(site.database):
            yield from _site_findings(settings, site, client, any_address)
    except DatabaseError as error:
        yield fail(
            f"The database does not answer: {error}",
            "Check FLOWDROP_DATABASE_URL, and that the server admits this account from here.",
            *connection_hints(settings.database_url),
        )
    if config := current_config():
        yield from check_installation(config)


def _site_findings(
    settings: Settings, site: Site, client: SiteClient | None, any_address: bool
) -> Iterator[Finding]:
    database = site.database
    yield ok(f"Connected to {database.url.database}, on server version {server_version(database)}.")
    try:
        layout = read_layout(database, settings.table_prefix, settings.columns)
        findings = list(storage.check_columns(layout))
    except LayoutError as error:
        layout = None
        findings = [fail("FlowDrop's tables are not as expected.", str(error))]
    authenticator = Authenticator(settings, site)
    required = read_grants(settings.table_prefix, layout, authenticator.tables())
    findings += storage.check_grants(database, required, "reading")
    yield from findings
    if any(finding.level is Level.FAIL for finding in findings):
        return

    snapshot = site.current()
    yield from storage.check_connections(database, settings.pool_size)
    yield from storage.check_primary(database)
    yield from storage.check_bans(snapshot)
    yield from access.check_site_file(settings, snapshot.config)
    yield from check_language_hosts(settings, snapshot.config)
    yield from storage.check_rows(snapshot.store)
    yield from access.check_roles(settings, snapshot.config)
    for kind in authenticator.kinds:
        yield from kind.diagnose(snapshot)
    for writer in _writers(settings):
        yield from _writer_findings(writer, snapshot.store)
    if not settings.write_database_url:  # The nightly prune may have a write URL of its own.
        yield from storage.check_cluster(database)
    yield from check_drupal_url(settings, snapshot.config, os.environ)
    if client:
        yield from check_public_url(settings, site, client, any_address)


def _writers(settings: Settings) -> Iterator[Database]:
    """Return the commands' deleting account, and the service's if it has another."""
    candidates = [settings]
    config = current_config()
    if config and config.service_write_url:
        environ = {**os.environ, variable("write_database_url"): config.service_write_url}
        candidates.append(settings_from_environment(environ=environ))
    return filter(None, map(open_writer, candidates))


def _writer_findings(writer: Database, store: Store) -> Iterator[Finding]:
    try:
        with closing(writer):
            if is_read_only(writer):
                yield fail(
                    "Deleting would fail: its database is read-only.",
                    "Name the primary server in FLOWDROP_WRITE_DATABASE_URL.",
                )
                return
            yield from storage.check_grants(writer, write_grants(store), "writing")
            yield from storage.check_session_grants(writer, store)
            yield from storage.check_cluster(writer)
    except DatabaseError as error:
        yield fail(f"Deleting would fail: {error}", "Check FLOWDROP_WRITE_DATABASE_URL.")


def _misspelt_settings(environ: Mapping[str, str]) -> Iterator[Finding]:
    known = [setting.name for setting in fields(Settings)]
    for name in environ:
        short = name.removeprefix("FLOWDROP_").lower()
        if name.startswith("FLOWDROP_") and short not in known:
            for meant in get_close_matches(short, known, n=1, cutoff=0.8):
                yield warn(f"{name} is not a setting.", f"Did you mean {variable(meant)}?")
