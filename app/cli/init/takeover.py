"""Takes over a folder of release 0.2, which kept no record, by reading its generated files."""

import json
import re
from pathlib import Path
from typing import Any

from app.cli.init import neighbours, site
from app.cli.init.description import Description
from app.cli.init.installation import SERVICE, SITE_FILE, Installation, read_text
from app.cli.init.options import Options, load_options


def recover(folder: Path) -> Installation | None:
    """Return the installation that the files describe, or None if there are none."""
    nginx = read_text(folder / "nginx/flowdrop-http.conf")
    nginx += read_text(folder / "nginx/flowdrop-server.conf")
    apache = read_text(folder / "apache/flowdrop-global.conf")
    site_file, service = read_text(folder / SITE_FILE), read_text(folder / SERVICE)
    if not (nginx and site_file):
        return None

    def find_all(pattern: str, text: str = nginx) -> list[str]:
        return list(dict.fromkeys(re.findall(pattern, text, re.MULTILINE)))

    def first(pattern: str, text: str = nginx) -> str | None:
        return next(iter(find_all(pattern, text)), None)

    docroot = first(r"^ *<Directory (\S+)>", apache) or first(r"SCRIPT_FILENAME (\S+)/index.php")
    options = {
        "drupal_root": docroot,
        "urls": json.loads(site_file)["urls"],
        "sidecars": find_all(r"^ *server (\S+) max_fails"),
        "balancers": find_all(r"^ +([0-9a-f.:]+/[0-9]+) 1;"),
    }
    loaded = load_options(options)
    port = loaded.sidecars[0].rpartition(":")[2]
    name = find_all(r"^upstream (\w+)_sidecars")[0]
    return Installation(
        name,
        "flowdrop-sidecar" if port == "8000" else f"flowdrop-sidecar-{port}",
        port != "8000" and bool(neighbours.addresses_by_name(folder)),
        loaded,
        derived=dict(re.findall(r"^LoadCredential=(FLOWDROP_\w+):(.*)", service, re.MULTILINE)),
    )


def without_findings(
    options: Options, explicit: dict[str, Any], description: Description, was_booted: bool
) -> Options:
    """Reset the recovered options that only repeat what the site says, so that they follow it."""
    is_finding = {
        "drupal_root": not was_booted,
        "balancers": options.balancers == site.balancers(description, []),
    }
    forgotten = (name for name in is_finding if is_finding[name] and name not in explicit)
    return options._replace(**{name: Options._field_defaults[name] for name in forgotten})
