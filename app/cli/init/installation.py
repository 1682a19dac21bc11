"""What an installation remembers, in `installation.json`. It is the folder that `init` wrote."""

import hashlib
import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import click

from app.cli.init import neighbours, php_fpm
from app.cli.init.options import Options, load_options
from app.cli.proxy_config.render import DEFAULT_PHP, ProxyOptions

FORMAT = 1
RECORD = "installation.json"
ENVIRONMENT, PRUNE_ENVIRONMENT = "flowdrop-sidecar.env", "prune.env"
ACCOUNT, UNINSTALL = "account.sql", "uninstall.sql"
SITE_FILE, SERVICE, README = "site.json", "flowdrop-sidecar.service", "README.txt"
# The record holds digests of secret keys.
SECRET_FILES = (RECORD, ENVIRONMENT, PRUNE_ENVIRONMENT, ACCOUNT)


class Installation(NamedTuple):
    # The stem of the names in the proxy files. It stays when the site's URL changes.
    name: str
    # The name under which the service is installed.
    unit: str
    # Whether another site's sidecar was on this machine first.
    is_further_site: bool
    options: Options
    found_php: str | None = None
    # The variables that `init` derived. All others in the environment file are the operator's.
    derived: Mapping[str, str] = {}
    # What was read from the site, beyond the site file.
    facts: Mapping[str, str] = {}
    # A digest of each generated file, to notice edits.
    digests: Mapping[str, str] = {}

    @property
    def prune_unit(self) -> str:
        return self.name.replace("flowdrop_", "flowdrop-sidecar-") + "-prune"

    def to_json(self) -> str:
        options = {name: value for name, value in self.options._asdict().items() if value}
        record = {"format": FORMAT, **self._asdict(), "options": options}
        return json.dumps(record, indent=2) + "\n"


def digest(content: str | bytes) -> str:
    return hashlib.sha256(os.fsencode(content)).hexdigest()


def read_text(path: Path) -> str:
    """Return the file's text, or none if it is missing. Any bytes survive being written back."""
    try:
        return path.read_text("utf-8-sig", "surrogateescape")
    except (FileNotFoundError, NotADirectoryError):
        return ""
    except OSError as error:
        raise click.ClickException(f"Cannot read {path}: {error.strerror}.") from None


def new_installation(folder: Path, options: Options) -> Installation:
    """Name a site, and give it the default ports, or the next that no other site has."""
    site_id = digest(options.urls[0].partition("://")[2])[:6]
    name, defaults = f"flowdrop_{site_id}", ProxyOptions()
    taken = neighbours.claimed_addresses(folder, name)
    sidecar = neighbours.free_address(defaults.sidecars[0], taken)
    options = options._replace(
        sidecars=options.sidecars or (sidecar,),
        loopback=options.loopback or neighbours.free_address(defaults.loopback, taken),
    )
    return Installation(name, f"flowdrop-sidecar-{site_id}", bool(taken), options)


def read_installation(folder: Path) -> Installation | None:
    """Return what the folder remembers, or None if `init` has not written it."""
    try:
        if text := read_text(folder / RECORD):
            record = json.loads(text)
            if record.pop("format") != FORMAT:
                raise click.ClickException(f"{folder / RECORD} is from a later release.")
            return Installation(**record | {"options": load_options(record["options"])})
        return _recover(folder)
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise click.ClickException(f"The installation in {folder} is damaged: {error}") from None


def _recover(folder: Path) -> Installation | None:
    """Read the options back from the files of release 0.2, which kept no record."""
    nginx = read_text(folder / "nginx/flowdrop-http.conf")
    nginx += read_text(folder / "nginx/flowdrop-server.conf")
    apache = read_text(folder / "apache/flowdrop-global.conf")
    site_file, service = read_text(folder / SITE_FILE), read_text(folder / SERVICE)
    if not (nginx and site_file):
        return None

    def found(pattern: str, text: str = nginx) -> list[str]:
        return list(dict.fromkeys(re.findall(pattern, text, re.MULTILINE)))

    def first(pattern: str, text: str = nginx) -> str | None:
        return next(iter(found(pattern, text)), None)

    php = first(r"^ *fastcgi_pass (\S+);")
    if scheme := first(r"^ *proxy_pass (https?)://\w+_drupal"):
        php = scheme + "://" + found(r"_drupal \{\s+server (\S+);")[0]
    docroot = first(r"^ *<Directory (\S+)>", apache) or first(r"SCRIPT_FILENAME (\S+)/index.php")
    options = {
        "drupal_root": docroot,
        "urls": json.loads(site_file)["urls"],
        "sidecars": found(r"^ *server (\S+) max_fails"),
        "balancers": found(r"^ +([0-9a-f.:]+/[0-9]+) 1;"),
        "log_dir": first(r"access_log (?!/var/log/nginx/flowdrop)(\S+)/flowdrop-fallback"),
        "php": None if php == DEFAULT_PHP else php,
        "docroot": docroot,
        "loopback": first(r"^Listen (\S+)", apache) or ProxyOptions().loopback,
    }
    loaded = load_options(options)
    port = loaded.sidecars[0].rpartition(":")[2]
    name = found(r"^upstream (\w+)_sidecars")[0]
    return Installation(
        name,
        "flowdrop-sidecar" if port == "8000" else f"flowdrop-sidecar-{port}",
        port != "8000" and bool(neighbours.claimed_addresses(folder, name)),
        loaded,
        found_php=None if php_fpm.is_missing(php or "") else php,
        derived=dict(re.findall(r"^LoadCredential=(FLOWDROP_\w+):(.*)", service, re.MULTILINE)),
    )
