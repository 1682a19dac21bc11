"""Takes over a folder of release 0.2, which kept no record, by reading its generated files."""

import json
import re
from pathlib import Path
from typing import Any

import click

from app.cli.init import neighbours, php_fpm, site
from app.cli.init.description import Description
from app.cli.init.installation import SERVICE, SITE_FILE, Installation, read_text
from app.cli.init.options import Options, load_options
from app.cli.proxy_config.render import DEFAULT_PHP, ProxyOptions


def recover(folder: Path) -> Installation | None:
    """Return the installation that the files describe, or None if there are none."""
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
    log_dir = first(r"access_log (\S+)/flowdrop-fallback")
    options = {
        "drupal_root": docroot,
        "urls": json.loads(site_file)["urls"],
        "sidecars": found(r"^ *server (\S+) max_fails"),
        "balancers": found(r"^ +([0-9a-f.:]+/[0-9]+) 1;"),
        "log_dir": None if log_dir == "/var/log/nginx" else log_dir,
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
        port != "8000" and bool(neighbours.addresses_by_name(folder)),
        loaded,
        found_php=None if php_fpm.is_missing(php or "") else php,
        derived=dict(re.findall(r"^LoadCredential=(FLOWDROP_\w+):(.*)", service, re.MULTILINE)),
    )


def without_findings(
    options: Options, given: dict[str, Any], description: Description, was_booted: bool
) -> Options:
    """Forget the recovered options that the site gives anyway, so that they follow the site."""
    old, new = options.docroot, description["docroot"]
    if old and "docroot" not in given and Path(old).resolve() != Path(new).resolve():
        raise click.ClickException(
            f"The proxy files have Drupal in {old}, but the site is in {new}."
            " Give the one that PHP sees as --docroot."
        )
    is_finding = {
        "drupal_root": not was_booted,
        "docroot": True,
        "balancers": options.balancers == site.balancers(description, []),
    }
    forgotten = (name for name in is_finding if is_finding[name] and name not in given)
    return options._replace(**{name: Options._field_defaults[name] for name in forgotten})
