"""Works out every file of an installation from the site, the options and the folder's files."""

import json
import re
import shlex
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import click

import app
from app.cli.init import installation as names
from app.cli.init import neighbours, site
from app.cli.init.accounts import Accounts, DatabaseAccount
from app.cli.init.description import Description
from app.cli.init.environment import read_variables, update_variables
from app.cli.init.installation import Installation, digest, read_text
from app.cli.init.options import Request
from app.cli.init.settings import (
    PAGES,
    READ_URL,
    WRITE_URL,
    has_history_pages,
    site_variables,
    url_variables,
)
from app.cli.init.tls import CA_BUNDLE, database_tls
from app.cli.init.units import Units, key_files
from app.cli.proxy_config.render import (
    APACHE_MODULES,
    PROXIES,
    ProxyOptions,
    new_secret,
    render_proxy_files,
    templates,
)
from db.connection.url import read_login

_PROGRAM = str(Path(sys.executable).with_name("flowdrop-sidecar"))
_CODE_FOLDERS = (sys.prefix, sys.base_prefix, str(Path(app.__file__).parents[1]))


class Plan(NamedTuple):
    folder: Path
    description: Description
    installation: Installation
    # The content of each file, or None for one that must go.
    files: dict[str, str | None]
    # The template module with this site's steps.
    steps: Any
    warnings: list[str]


class Planner:
    def __init__(
        self, folder: Path, before: Installation, description: Description, request: Request
    ) -> None:
        if (kind := description["database"]["type"]) != "mysql":
            raise click.ClickException(f"The site uses {kind}, not MySQL or MariaDB.")
        self._folder, self._before, self._description = folder, before, description
        self._options = before.options
        self._tls = database_tls(description, folder)
        self._accounts = Accounts(
            description, before.name, self._tls.options, request.new_passwords, before.database_urls
        )
        self._history_pages = request.history_pages
        self._warnings = list(site.warnings(description, self._options.urls))

    def plan(self) -> Plan:
        text = read_text(self._folder / names.ENVIRONMENT)
        current = read_variables(text)
        reader = self._accounts.reader(current.get(READ_URL, ""))
        derived, values = site_variables(self._folder, self._before, self._description, current)
        values = url_variables(reader, current, self._warnings) | values
        if self._history_pages is not None:
            values[PAGES] = "true" if self._history_pages else ""
        text = update_variables(text, values)
        settings = read_variables(text)

        site_data = site.site_file_data(self._description, self._options.urls)
        units = Units(_PROGRAM, str(self._folder / names.ENVIRONMENT), settings, _CODE_FOLDERS)
        pruner, retention = self._retention(units)
        accounts = list(filter(None, (reader, pruner)))
        files: dict[str, str | None] = {
            names.ENVIRONMENT: text,
            names.SITE_FILE: json.dumps(site_data, indent=2) + "\n",
            CA_BUNDLE: self._tls.bundle or None,
            **units.render(self._options.sidecars[0], self._before.is_further_site),
            **retention,
            **self._account_files(accounts),
            **self._proxy_files(site_data, has_history_pages(settings)),
        }
        steps = self._steps(files)
        files[names.README] = steps.readme()
        generated = {n: text for n, text in files.items() if text and n not in names.SECRET_FILES}
        installation = self._before._replace(
            derived=derived,
            database_urls={read_login(each.url).user: each.derived_url for each in accounts},
            facts=site.facts(self._description) | dict(self._key_digests(settings)),
            digests={name: digest(text) for name, text in generated.items()},
        )
        # Write the environment file first and the record second. The record says which variables
        # are derived, so an interrupted run must not leave the two far apart.
        first = {names.ENVIRONMENT: text, names.RECORD: installation.to_json()}
        return Plan(
            self._folder, self._description, installation, first | files, steps, self._warnings
        )

    def _retention(self, units: Units) -> tuple[DatabaseAccount | None, dict[str, str | None]]:
        path, unit = self._folder / names.PRUNE_ENVIRONMENT, self._before.prune_unit
        text = read_text(path)
        pruner = self._accounts.pruner(read_variables(text).get(WRITE_URL, ""))
        days = self._options.retention
        if pruner:
            text = update_variables(text, {WRITE_URL: pruner.url if days else ""})
        if not days:
            gone = dict.fromkeys((f"{unit}.service", f"{unit}.timer"))
            return None, {names.PRUNE_ENVIRONMENT: text or None, **gone}
        units = units._replace(settings={**units.settings, **read_variables(text)})
        rendered = units.render_retention(unit, days, str(path))
        return pruner, {names.PRUNE_ENVIRONMENT: text, **rendered}

    def _account_files(self, accounts: list[DatabaseAccount]) -> dict[str, str]:
        # uninstall.sql keeps the accounts of earlier runs, such as one for a host that has changed.
        dropped = read_text(self._folder / names.UNINSTALL).splitlines()
        dropped = list(dict.fromkeys(dropped + [account.drop for account in accounts]))
        created = [line for account in accounts for line in account.create]
        if accounts:
            # account.sql drops the accounts that are no longer used, as after the database has
            # moved or retention was turned off.
            in_use = [account.drop.partition("@")[0] for account in accounts]
            created += (x for x in dropped if "@" in x and x.partition("@")[0] not in in_use)
        nothing = ["-- The sidecar uses an account of your own."]
        return {
            names.ACCOUNT: "\n".join(created or nothing) + "\n",
            names.UNINSTALL: "\n".join(dropped or nothing) + "\n",
        }

    def _proxy_files(self, site_data: object, pages: bool) -> dict[str, str]:
        chosen, description = self._options, self._description
        secret = read_text(self._folder / names.PROXY_SECRET).strip()
        options = ProxyOptions(
            sidecars=chosen.sidecars,
            balancers=chosen.balancers or site.balancers(description, self._warnings),
            secret=secret if re.fullmatch(r"[0-9a-f]{32}", secret) else new_secret(),
            history_pages=pages,
            name=self._before.name,
        )
        site_file = site.parse(site_data)
        files = {names.PROXY_SECRET: f"{options.secret}\n"}
        for proxy in PROXIES:
            rendered = render_proxy_files(proxy, site_file, site.languages(description), options)
            files |= {f"{proxy}/{name}": text for name, text in rendered.items()}
        return files

    def _key_digests(self, settings: Mapping[str, str]) -> Iterator[tuple[str, str]]:
        for path in key_files(settings).values():
            if Path(path) not in (self._folder / names.SITE_FILE, self._folder / CA_BUNDLE):
                content = None
                with suppress(OSError):
                    content = Path(path).read_bytes()
                if content is None:
                    self._warnings.append(f"Cannot read {path}. The service needs it to start.")
                yield f"{site.KEY_FILE} {path}", digest(content)[:12] if content else "unreadable"

    def _steps(self, files: Mapping[str, str | None]) -> Any:
        has_shared_prune_unit = neighbours.has_shared_prune_unit(self._folder)
        if has_shared_prune_unit:
            self._warnings.append(
                "This site is pruned by flowdrop-sidecar-prune@, a name that every site shares."
                " Use --retention instead; README.txt says how to remove that unit."
            )
        values = {
            "out": self._folder,
            "program": shlex.quote(_PROGRAM),
            "url": self._options.urls[0],
            "name": self._before.name,
            "unit": self._before.unit,
            "prune_unit": self._before.prune_unit,
            "days": self._options.retention,
            "has_prune_unit": bool(neighbours.installed_unit(f"{self._before.prune_unit}.service")),
            "apache_modules": APACHE_MODULES,
            "has_shared_prune_unit": has_shared_prune_unit,
            "refresh_arguments": "" if self._options.drupal_root else " --from FILE",
            "files": [names.RECORD, names.README, *(n for n, text in files.items() if text)],
        }
        return templates(__package__).get_template("steps.txt.j2").make_module(values)
