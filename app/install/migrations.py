"""Opens the folders of releases 0.2 and 0.3.

Both wrote what they had read from the site into the environment file. A migration takes those
lines out, since they would outrank the site file, and leaves the operator's own.
"""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from app.install import neighbours
from app.install import record as names
from app.install.description import database_in
from app.install.files import read_text
from app.install.options import Options, format_columns, load_options, parse_days
from app.install.record import Installation, Record
from app.settings.environment_file import EnvironmentFile
from db.layout.resolve import parse_overrides

_DRUPAL_URL, _COLUMNS = "FLOWDROP_DRUPAL_URL", "FLOWDROP_COLUMNS"
_PAGES, _PREFIX = "FLOWDROP_HISTORY_PAGES", "FLOWDROP_TABLE_PREFIX"


def has_files_since_0_3(folder: Path) -> bool:
    patterns = (names.UNINSTALL, names.PROXY_SECRET, names.FACTS, "flowdrop-sidecar-*-prune.*")
    has_our_readme = read_text(folder / names.README).startswith("The FlowDrop sidecar of")
    return has_our_readme or any(any(folder.glob(pattern)) for pattern in patterns)


def is_0_2(folder: Path) -> bool:
    written = (names.SITE_FILE, names.SERVICE, "nginx/flowdrop-http.conf")
    return all((folder / name).exists() for name in written) and not has_files_since_0_3(folder)


def from_0_2(folder: Path, environment: EnvironmentFile) -> Installation:
    """That release kept no record, so the options are read from its generated files."""
    nginx = read_text(folder / "nginx/flowdrop-http.conf")
    apache = read_text(folder / "apache/flowdrop-global.conf")
    upstream = re.search(r"(?m)^upstream (\w+)_sidecars\s*\{([^}]*)", nginx)
    if not upstream:
        raise ValueError("nginx/flowdrop-http.conf has no upstream for the sidecars")
    docroots = re.findall(r"<Directory (\S+)>", apache)
    options = {
        # A folder written with --from may name a root on another machine.
        "drupal_root": next((root for root in docroots if Path(root).is_dir()), None),
        "urls": json.loads(read_text(folder / names.SITE_FILE).removeprefix("\ufeff"))["urls"],
        "sidecars": re.findall(r"(?m)^\s*server\s+([^\s;]+)", upstream[2]),
        "balancers": list(dict.fromkeys(re.findall(r"(?m)^ +([0-9a-f.:]+/[0-9]+) 1;", nginx))),
        "history_pages": environment.variables.get(_PAGES) == "true",
    }
    loaded = load_options(options)
    port = loaded.sidecars[0].rpartition(":")[2]
    printed_name = "flowdrop-sidecar" if port == "8000" else f"flowdrop-sidecar-{port}"
    record = Record(
        upstream[1],
        neighbours.service_name(folder, printed_name),
        loaded,
        database_in(environment.variables),
        accounts=_accounts_in(folder / names.ACCOUNT),
    )
    # Only the keys that 0.2 had found are in its unit.
    unit = read_text(folder / names.SERVICE)
    derived = dict(re.findall(r"(?m)^LoadCredential=(FLOWDROP_\w+_KEY):(.*\S)", unit))
    if environment.variables.get("FLOWDROP_JWT_KEY", "") == derived.get("FLOWDROP_JWT_KEY"):
        environment.set("FLOWDROP_JWT_ALGORITHM", "")
    environment.set(_PREFIX, "")
    _remove_lines(environment, derived)
    return Installation(folder, record, environment, "0.2")


def from_0_3(folder: Path, stored: dict[str, Any], environment: EnvironmentFile) -> Installation:
    variables, derived = environment.variables, stored["derived"]
    # The options for reaching PHP are gone, and so is the proxy's listener on `loopback`.
    kept = {name: value for name, value in stored["options"].items() if name in Options._fields}
    options = load_options(kept | {"history_pages": variables.get(_PAGES) == "true"})
    if urlsplit(variables.get(_DRUPAL_URL, "")).netloc == stored["options"].get("loopback"):
        environment.set(_DRUPAL_URL, "")
    record = Record(
        stored["name"],
        neighbours.service_name(folder, stored["unit"]),
        options,
        stored["facts"]["database"],
        stored["facts"]["database server"],
        derived.get(_DRUPAL_URL, ""),
        _accounts_in(folder / names.UNINSTALL),
    )
    record = _with_longest_retention(folder, record)
    # One line held the columns that were found, those of --columns, and the operator's.
    ours = {**parse_overrides(derived.get(_COLUMNS, "")), **parse_overrides(options.columns)}
    columns = environment.parse(_COLUMNS, parse_overrides, "")
    if (own := dict(columns.items() - ours.items())) != columns:
        environment.set(_COLUMNS, format_columns(own))
    derived.pop("FLOWDROP_SITE_FILE", None)
    _remove_lines(environment, derived)
    return Installation(folder, record, environment, "0.3")


def _with_longest_retention(folder: Path, record: Record) -> Record:
    """Keep a period that the operator lengthened in the unit itself."""
    if not record.options.days:
        return record
    name = f"{record.prune_unit}.service"
    units = f"{neighbours.installed_unit(name)}\n{read_text(folder / name)}"
    periods = re.findall(r"(?m)^ExecStart=.* --older-than[ =]([0-9]+[dw]?)", units)
    days = max([record.options.days, *map(parse_days, periods)])
    return record._replace(options=record.options._replace(retention=days))


def _remove_lines(environment: EnvironmentFile, derived: Mapping[str, str]) -> None:
    """Remove the variables that still have the value which the release gave them."""
    for name, value in {**derived, _PAGES: "true"}.items():
        if environment.variables.get(name) == value:
            environment.set(name, "")


def _accounts_in(path: Path) -> tuple[tuple[str, str], ...]:
    return tuple(re.findall(r"EXISTS '(sidecar_\w+)'@'([^']*)'", read_text(path)))
