"""Works out every file of an installation from its options, its environment and the site."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import click

from app.install import neighbours, site, steps, units, web_server
from app.install import record as names
from app.install.accounts import Accounts, is_ours
from app.install.description import Description, database_name, database_server
from app.install.files import read_text
from app.install.grants import deleting_grants, reading_grants
from app.install.options import Options
from app.install.proxy import PROXIES, ProxyOptions, new_secret, render_proxy_files
from app.install.record import READ_URL, WRITE_URL, Installation, Record, read_environment
from app.install.tls import CA_BUNDLE, database_tls
from app.settings.environment import parse_boolean
from app.settings.environment_file import EnvironmentFile
from app.settings.site_file import SiteFile
from db.connection.url import read_login, without_password
from db.layout.resolve import parse_overrides

_PAGES, _COLUMNS = "FLOWDROP_HISTORY_PAGES", "FLOWDROP_COLUMNS"
_SITE_FILE = "FLOWDROP_SITE_FILE"


class Request(NamedTuple):
    """One run of `init` or `refresh`."""

    # The remembered options, with those of the command line.
    options: Options
    description: Description
    database_moved: bool = False
    new_passwords: bool = False


class Plan(NamedTuple):
    folder: Path
    record: Record
    # The text of each file. It is empty for one that must go.
    files: dict[str, str]
    # The template module with this site's steps.
    steps: Any
    # README.txt lists these, so each is printed only while it is new.
    notes: list[str]
    # What the operator must fix. These are printed every time.
    warnings: list[str]


def make_plan(before: Installation, request: Request) -> Plan:
    folder, environment, description = before.folder, before.environment, request.description
    record = _updated_record(before, request)
    options = record.options
    prune_environment = read_environment(folder / names.PRUNE_ENVIRONMENT)
    _check_login(environment, READ_URL)
    if options.has_deleting_account:
        _check_login(prune_environment, WRITE_URL)

    tls = database_tls(description, folder)
    homes = {READ_URL: environment, WRITE_URL: prune_environment}
    accounts = Accounts(record, description["database"], tls.options, homes)
    reasons = request.new_passwords, request.database_moved
    accounts.add(READ_URL, reading_grants(description), *reasons)
    if options.has_deleting_account:
        accounts.add(WRITE_URL, deleting_grants(description), *reasons)
    else:
        accounts.remove(WRITE_URL)
    _name_site_file(environment, folder / names.SITE_FILE)
    record = record._replace(accounts=accounts.ever_created())

    own_columns = environment.parse(_COLUMNS, parse_overrides, "")
    site_data = site.site_file_data(description, options, record.drupal_url, own_columns)
    site_file = site.parse(site_data)
    settings = {**site_file.settings, **{k: v for k, v in environment.variables.items() if v}}
    pages = environment.parse(_PAGES, parse_boolean, str(options.history_pages))
    files = {
        names.RECORD: record.to_json(),
        names.ENVIRONMENT: environment.text,
        names.PRUNE_ENVIRONMENT: prune_environment.text,
        names.SITE_FILE: json.dumps(site_data, indent=2) + "\n",
        names.FACTS: "".join(f"{line}\n" for line in site.facts(description)),
        CA_BUNDLE: tls.bundle,
        **accounts.render(),
        **units.render(folder, record, settings, prune_environment.variables),
        **_proxy_files(folder, record, description, site_file, pages),
    }
    if before.migrated_from and not neighbours.has_shared_prune_unit(folder):
        files |= dict.fromkeys((f"{units.SHARED_PRUNE}.service", f"{units.SHARED_PRUNE}.timer"), "")
    if before.migrated_from:  # A killed `refresh` of 0.3 left copies, which hold passwords.
        files |= {f".{name}.previous": "" for name in names.PASSWORD_FILES}

    notes = [*site.warnings(description, options), *_notes(environment, site_file, accounts)]
    site_steps = steps.load(folder, record, description, [n for n in files if files[n]], notes)
    files[names.README] = site_steps.readme()
    warnings = list(_warnings(folder, options, settings))
    return Plan(folder, record, files, site_steps, notes, warnings)


def _updated_record(before: Installation, request: Request) -> Record:
    options, description, old = request.options, request.description, before.record
    if (kind := description["database"]["type"]) != "mysql":
        raise click.ClickException(f"The site uses {kind}, not MySQL or MariaDB.")
    _check_database(before, request)
    has_balancer = bool(options.balancers or description["balancers"])
    drupal_url = web_server.find_drupal_url(options.urls, has_balancer, old.drupal_url)
    options = options._replace(
        sidecars=options.sidecars or (neighbours.free_address(before.folder),),
        proxy=options.proxy or web_server.find_proxy(old.name, drupal_url, options.urls),
    )
    return old._replace(
        options=options,
        database=database_name(description["database"]),
        server=database_server(description["database"]),
        drupal_url=drupal_url,
    )


def _check_login(file: EnvironmentFile, variable: str) -> None:
    """Refuse to make up a new login while the operator's may be in a line that systemd skips."""
    if variable not in file.variables and any(file.faults()):
        file.refuse(f"systemd finds no {variable}.")


def _name_site_file(environment: EnvironmentFile, ours: Path) -> None:
    """Follow a folder that was moved or copied, but never drop a site file of the operator's."""
    named = Path(environment.variables.get(_SITE_FILE, ""))
    is_generated = named.name == names.SITE_FILE and named.with_name(names.SERVICE).exists()
    if named != ours and named.is_file() and not is_generated:
        environment.refuse(
            f"Your {_SITE_FILE} in {environment.path} names {named}, but the service needs {ours}."
            " Remove that line. To depart from the site's settings, set their variables there."
        )
    environment.set(_SITE_FILE, str(ours))


def _check_database(before: Installation, request: Request) -> None:
    """Refuse another database, whose chats this folder's retention would delete.

    The site must keep one of its URLs, and the operator must confirm the move.
    """
    old, database = before.record, request.description["database"]
    name, server = database_name(database), database_server(database)
    if old.database in ("", name) and old.server in ("", server):
        return
    old_urls = {url.partition("://")[2] for url in old.options.urls}
    if old_urls.isdisjoint(url.partition("://")[2] for url in request.options.urls):
        raise click.ClickException(
            f"{before.folder} belongs to {old.options.urls[0]}, and this is another site. It would"
            " get that site's settings and retention. Give it a folder of its own."
        )
    if not request.database_moved:
        raise click.ClickException(
            f"The database differs.\n  was: {old.database} at {old.server or 'some server'}\n"
            f"  now: {name} at {server}\n"
            "This may be another site: check DRUPAL_ROOT, --from and any exported variables."
            " If this site's database has really moved, add --database-moved."
        )


def _proxy_files(
    folder: Path, record: Record, description: Description, site_file: SiteFile, pages: bool
) -> dict[str, str]:
    secret = read_text(folder / names.PROXY_SECRET).strip()
    options = ProxyOptions(
        sidecars=record.options.sidecars,
        balancers=record.options.balancers or site.balancers(description) or (),
        secret=secret if re.fullmatch(r"[0-9a-f]{32}", secret) else new_secret(),
        history_pages=pages,
        name=record.name,
    )
    files = {names.PROXY_SECRET: f"{options.secret}\n"}
    for proxy in PROXIES:
        rendered = render_proxy_files(proxy, site_file, site.languages(description), options)
        files |= {f"{proxy}/{name}": text for name, text in rendered.items()}
    return files


def _notes(environment: EnvironmentFile, site_file: SiteFile, accounts: Accounts) -> Iterator[str]:
    """Say where the operator's settings depart from the site's."""
    variables = environment.variables
    url = variables[READ_URL]
    drupals = without_password(accounts.drupals_url(read_login(url).user, "password"))
    if not is_ours(url):
        yield f"{READ_URL} has a login of your own, so it is left as it is."
    elif without_password(url) != drupals:
        yield f"{READ_URL} keeps your address and options. --database-moved would write {drupals}"
    for name, value in site_file.settings.items():
        if name != _COLUMNS and variables.get(name, "") not in ("", value):
            yield f"Your {name} in {names.ENVIRONMENT} outranks the site's, which is {value}"
    if neighbours.has_shared_prune_unit(environment.path.parent):
        yield (
            f"This site is pruned by {units.SHARED_PRUNE}, a name that every site shares."
            " Run `refresh` with --retention DAYS, and follow its steps."
        )


def _warnings(folder: Path, options: Options, settings: Mapping[str, str]) -> Iterator[str]:
    for address in sorted(neighbours.claimed_addresses(folder).intersection(options.sidecars)):
        yield f"Another site uses {address}. Change --sidecar."
    for path in units.key_files(settings).values():
        if Path(path).parent != folder and not os.access(path, os.R_OK):
            yield f"Cannot read {path}. The service needs it to start."
