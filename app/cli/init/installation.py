"""Reads and writes `installation.json`, the record in an installation's folder."""

import hashlib
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import click

from app.cli.init import neighbours
from app.cli.init.environment import DRUPAL_URL, read_variables
from app.cli.init.options import Options, load_options
from app.cli.proxy_config.render import ProxyOptions

FORMAT = 1
RECORD = "installation.json"
ENVIRONMENT, PRUNE_ENVIRONMENT = "flowdrop-sidecar.env", "prune.env"
ACCOUNT, UNINSTALL = "account.sql", "uninstall.sql"
SITE_FILE, SERVICE, README = "site.json", "flowdrop-sidecar.service", "README.txt"
PROXY_SECRET = "proxy-secret"
# Only their owner may read these. The record is among them, since it has digests of secret keys.
SECRET_FILES = (RECORD, ENVIRONMENT, PRUNE_ENVIRONMENT, ACCOUNT, PROXY_SECRET)


class Installation(NamedTuple):
    # The stem of the names in the proxy files. It stays when the site's URL changes.
    name: str
    # The name under which the service is installed.
    unit: str
    # Whether another site's sidecar was on this machine first.
    is_further_site: bool
    options: Options
    # The variables that `init` derived. All others in the environment file are the operator's.
    derived: Mapping[str, str] = {}
    # Each database URL as `init` derived it, without its password, to notice edits.
    database_urls: Mapping[str, str] = {}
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
    """Return the file's text, or "" if it is missing. Invalid UTF-8 survives being written back."""
    try:
        return path.read_text("utf-8-sig", "surrogateescape")
    except (FileNotFoundError, NotADirectoryError):
        return ""
    except OSError as error:
        raise click.ClickException(f"Cannot read {path}: {error.strerror}.") from None


def new_installation(folder: Path, options: Options) -> Installation:
    """Return a new installation, with a name and a port that no other on this machine has."""
    others = neighbours.addresses_by_name(folder)
    site_id = digest(options.urls[0].partition("://")[2])[:6]
    while f"flowdrop_{site_id}" in others:  # Such as a site that once had this URL.
        site_id = digest(site_id)[:6]
    name, unit = f"flowdrop_{site_id}", f"flowdrop-sidecar-{site_id}"
    return Installation(name, unit, bool(others), with_port(folder, options))


def with_port(folder: Path, options: Options) -> Options:
    if options.sidecars:
        return options
    default, claimed = ProxyOptions().sidecars[0], neighbours.claimed_addresses(folder)
    return options._replace(sidecars=(neighbours.free_address(default, claimed),))


def read_record(folder: Path) -> Installation | None:
    """Return what the folder remembers, if it has a record."""
    if not (text := read_text(folder / RECORD)):
        return None
    record = json.loads(text)
    if record.pop("format") != FORMAT:
        raise click.ClickException(f"{folder / RECORD} is from a later release.")
    _migrate_from_0_3(folder, record)
    options = load_options(record["options"])
    if not options.urls:
        raise ValueError(f"{RECORD} has no urls")
    return Installation(**record | {"options": with_port(folder, options)})


def _migrate_from_0_3(folder: Path, record: dict[str, Any]) -> None:
    """Drop release 0.3's options for reaching PHP, which the proxy files no longer use."""
    record.pop("found_php", None)
    loopback = record["options"].get("loopback")
    for name in ("php", "docroot", "loopback", "log_dir"):
        record["options"].pop(name, None)
    # If FLOWDROP_DRUPAL_URL names 0.3's loopback listener, which is gone, mark it as derived.
    # `refresh` then finds a new address.
    url = read_variables(read_text(folder / ENVIRONMENT)).get(DRUPAL_URL, "")
    if loopback and urlsplit(url).netloc == loopback:
        record["derived"][DRUPAL_URL] = url
