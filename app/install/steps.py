"""Fills in the template with a site's steps, for README.txt and for `init` and `refresh`."""

import re
import shlex
from pathlib import Path
from typing import Any

from app.install import neighbours
from app.install.description import Description
from app.install.proxy import APACHE_MODULES, PROXIES, TEMPLATES
from app.install.record import README, Record
from app.install.storage import flowdrop_tables
from app.install.units import PROGRAM
from db.tools.diagnostics import drop_index_ddl


def load(
    folder: Path, record: Record, description: Description, files: list[str], notes: list[str]
) -> Any:
    """Return the template's module, whose macros give the steps."""
    options, database = record.options, description["database"]
    messages = database["prefix"] + flowdrop_tables(description)["message"]
    installed_prune = neighbours.installed_unit(f"{record.prune_unit}.service")
    prune_command = re.search(r"(?m)^ExecStart=.* (prune .*\S)", installed_prune)
    values = {
        "out": folder,
        "program": shlex.quote(PROGRAM),
        "options": options,
        "name": record.name,
        "unit": record.unit,
        "prune_unit": record.prune_unit,
        "proxies": [options.proxy] if options.proxy else list(PROXIES),
        "apache_modules": APACHE_MODULES,
        "has_prune_unit": bool(installed_prune),
        "installed_prune_command": prune_command and prune_command[1],
        "has_shared_prune_unit": neighbours.has_shared_prune_unit(folder),
        "drop_index": shlex.quote(drop_index_ddl(database["name"], messages)),
        "files": [README, *files],
        "notes": notes,
    }
    return TEMPLATES.get_template("steps.txt.j2").make_module(values)
