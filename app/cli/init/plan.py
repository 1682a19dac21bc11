"""Works out every file of an installation from the site, the options and the folder's files."""

import json
import shlex
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import click

import app
from app.cli.init import installation as names
from app.cli.init import neighbours, php_fpm, site
from app.cli.init.accounts import PRUNER_SUFFIX, Accounts, DatabaseAccount
from app.cli.init.description import Description
from app.cli.init.environment import read_variables, update_variables
from app.cli.init.installation import Installation, digest, read_text
from app.cli.init.options import format_columns
from app.cli.init.storage import column_exists, find_columns
from app.cli.init.tls import CA_BUNDLE, database_tls
from app.cli.init.units import Units, key_files
from app.cli.proxy_config.command import config_path
from app.cli.proxy_config.render import (
    APACHE_MODULES,
    PROXIES,
    ProxyOptions,
    render_proxy_files,
    templates,
)
from app.settings.environment import parse_boolean
from db.layout.resolve import parse_overrides

T = TypeVar("T")

_READ_URL, _WRITE_URL = "FLOWDROP_DATABASE_URL", "FLOWDROP_WRITE_DATABASE_URL"
_COLUMNS, _PAGES = "FLOWDROP_COLUMNS", "FLOWDROP_HISTORY_PAGES"
_PROGRAM = str(Path(sys.executable).with_name("flowdrop-sidecar"))
_CODE_FOLDERS = (sys.prefix, sys.base_prefix, str(Path(app.__file__).parents[1]))


class Plan(NamedTuple):
    folder: Path
    installation: Installation
    # The content of each file, or None for one that must go.
    files: dict[str, str | None]
    # The template module with this site's steps.
    steps: Any
    warnings: list[str]


def make_plan(
    folder: Path,
    installation: Installation,
    description: Description,
    history_pages: bool | None = None,
    new_passwords: bool = False,
) -> Plan:
    return _Planner(folder, installation, description, new_passwords).plan(history_pages)


def _parsed(variables: Mapping[str, str], name: str, parse: Callable[[str], T], default: str) -> T:
    try:
        return parse(variables.get(name) or default)
    except ValueError as error:
        raise click.ClickException(f"{name} in {names.ENVIRONMENT} {error}.") from None


class _Planner:
    def __init__(
        self, folder: Path, before: Installation, description: Description, new_passwords: bool
    ) -> None:
        if (kind := description["database"]["type"]) != "mysql":
            raise click.ClickException(f"The site uses {kind}, not MySQL or MariaDB.")
        self._folder, self._before, self._description = folder, before, description
        self._options = before.options
        self._tls = database_tls(description, folder)
        self._accounts = Accounts(description, before.name, self._tls.options, new_passwords)
        self._warnings = list(site.warnings(description, self._options.urls))

    def plan(self, history_pages: bool | None) -> Plan:
        text = read_text(self._folder / names.ENVIRONMENT)
        current = read_variables(text)
        reader = self._accounts.reader(current.get(_READ_URL, ""))
        derived, values = self._variables(current, reader)
        if history_pages is not None:
            values[_PAGES] = "true" * history_pages
        text = update_variables(text, values)
        settings = read_variables(text)

        site_data = site.site_file_data(self._description, self._options.urls)
        units = Units(_PROGRAM, str(self._folder / names.ENVIRONMENT), settings, _CODE_FOLDERS)
        php = self._options.php or self._find_php()
        pruner, retention = self._retention(units)
        files: dict[str, str | None] = {
            names.ENVIRONMENT: text,
            names.SITE_FILE: json.dumps(site_data, indent=2) + "\n",
            CA_BUNDLE: self._tls.bundle or None,
            **units.render(self._options.sidecars[0], self._before.is_further_site),
            **retention,
            **self._account_files(list(filter(None, (reader, pruner)))),
            **self._proxy_files(site_data, php, _parsed(settings, _PAGES, parse_boolean, "no")),
        }
        steps = self._steps(files, php)
        files[names.README] = steps.readme()
        generated = {n: text for n, text in files.items() if text and n not in names.SECRET_FILES}
        installation = self._before._replace(
            found_php=None if self._options.php else php,
            derived=derived,
            facts=site.facts(self._description) | dict(self._key_digests(settings)),
            digests={name: digest(text) for name, text in generated.items()},
        )
        # Right after the environment file, whose lines it tells apart.
        first = {names.ENVIRONMENT: text, names.RECORD: installation.to_json()}
        return Plan(self._folder, installation, first | files, steps, self._warnings)

    def _variables(
        self, current: Mapping[str, str], reader: DatabaseAccount | None
    ) -> tuple[dict[str, str], dict[str, str]]:
        """Return what is derived from the site, and the variables to set or remove."""
        description = self._description
        chosen = dict(self._own_columns(current)) | dict(parse_overrides(self._options.columns))
        columns = find_columns(description, chosen)
        derived = {
            "FLOWDROP_TABLE_PREFIX": description["database"]["prefix"],
            _COLUMNS: format_columns({f: c for f, c in columns.items() if f not in chosen}),
            "FLOWDROP_SITE_FILE": str(self._folder / names.SITE_FILE),
            **site.key_settings(description),
        }
        values = {_READ_URL: reader.url} if reader else {}
        # What is no longer derived goes, unless the operator has since set it.
        values |= {
            name: "" for name, old in self._before.derived.items() if current.get(name) == old
        }
        values |= derived
        values[_COLUMNS] = format_columns(dict(sorted(columns.items())))
        if not reader:
            self._warnings.append(
                f"{_READ_URL} has an account of your own, so it is left as it is."
            )
        return derived, values

    def _own_columns(self, current: Mapping[str, str]) -> Iterator[tuple[str, str]]:
        """Yield the entries of FLOWDROP_COLUMNS that the operator wrote."""
        recorded = self._before.derived.get(_COLUMNS)
        for field, column in _parsed(current, _COLUMNS, parse_overrides, "").items():
            if recorded is not None:
                if f"{field}={column}" not in recorded.split(","):
                    yield field, column
            elif column == "none" or column_exists(self._description, field, column):
                yield field, column

    def _retention(self, units: Units) -> tuple[DatabaseAccount | None, dict[str, str | None]]:
        path, unit = self._folder / names.PRUNE_ENVIRONMENT, self._before.prune_unit
        text = read_text(path)
        pruner = self._accounts.pruner(read_variables(text).get(_WRITE_URL, ""))
        days = self._options.retention
        if pruner:
            text = update_variables(text, {_WRITE_URL: pruner.url if days else ""})
        if not days:
            gone = dict.fromkeys((f"{unit}.service", f"{unit}.timer"))
            return None, {names.PRUNE_ENVIRONMENT: text or None, **gone}
        units = units._replace(settings={**units.settings, **read_variables(text)})
        rendered = units.render_retention(unit, days, str(path))
        return pruner, {names.PRUNE_ENVIRONMENT: text, **rendered}

    def _account_files(self, accounts: list[DatabaseAccount]) -> dict[str, str]:
        # Accounts of earlier runs stay listed, such as one for a host that has since changed.
        dropped = read_text(self._folder / names.UNINSTALL).splitlines()
        dropped = list(dict.fromkeys(dropped + [account.drop for account in accounts]))
        created = [line for account in accounts for line in account.create]
        if not self._options.retention:
            created += (line for line in dropped if f"{PRUNER_SUFFIX}'@" in line)
        nothing = ["-- The sidecar uses an account of your own."]
        return {
            names.ACCOUNT: "\n".join(created or nothing) + "\n",
            names.UNINSTALL: "\n".join(dropped or nothing) + "\n",
        }

    def _find_php(self) -> str | None:
        """Keep the last finding while no pool can be made out, as when PHP-FPM is stopped."""
        last = self._before.found_php
        if last and not php_fpm.is_missing(last):
            return last
        return php_fpm.find_pool(self._description.get("user")) or last

    def _proxy_files(self, site_data: object, php: str | None, pages: bool) -> dict[str, str]:
        chosen, description = self._options, self._description
        balancers = chosen.balancers or site.balancers(description, self._warnings)
        options = ProxyOptions(
            sidecars=chosen.sidecars,
            balancers=balancers,
            log_dir=chosen.log_dir,
            docroot=chosen.docroot or config_path(description["docroot"]),
            loopback=chosen.loopback or ProxyOptions().loopback,
            history_pages=pages,
            name=self._before.name,
        )
        if php and php_fpm.is_missing(php):
            self._warnings.append(f"There is no socket at {php}. Start PHP-FPM, or change --php.")
        claimed = neighbours.claimed_addresses(self._folder, self._before.name)
        for address in sorted(claimed.intersection((*options.sidecars, options.loopback))):
            self._warnings.append(f"Another site uses {address}. Change --sidecar or --loopback.")
        site_file = site.parse(site_data)
        files: dict[str, str] = {}
        for proxy in PROXIES:
            # Apache may run PHP itself, beside a pool that it does not use.
            fitted = options._replace(php=php if proxy == "nginx" else chosen.php)
            rendered = render_proxy_files(proxy, site_file, site.languages(description), fitted)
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

    def _steps(self, files: Mapping[str, str | None], php: str | None) -> Any:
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
            "php": php,
            "apache_modules": APACHE_MODULES,
            "has_shared_prune_unit": has_shared_prune_unit,
            "refresh_arguments": "" if self._options.drupal_root else " --from FILE",
            "files": [names.RECORD, names.README, *(n for n, text in files.items() if text)],
        }
        return templates(__package__).get_template("steps.txt.j2").make_module(values)
