"""What `init`'s PHP script printed on real Drupal sites, and the folders written from that."""

import json
import subprocess

from db.connection.url import parse_url
from tests.support.drupal import SITE

URL = "https://www.example.com"


def described(name="plain", **changes):
    return json.loads((SITE / "described" / f"{name}.json").read_text()) | changes


def described_on(site, name="plain"):
    """The description of a site whose database is the test's."""
    description, url = described(name), parse_url(site.url)
    database = description["database"]
    database |= {"host": url.host, "port": url.port, "name": site.name, "client_host": "%"}
    database["tables"] = [row[0] for row in site.sql("SHOW TABLES")]
    return description


def settings_in(out, name="flowdrop-sidecar.env"):
    """The settings in an environment file, as a shell reads them."""
    command = ["env", "-i", "sh", "-c", 'set -a; . "$0"; env -0', out / name]
    pairs = (each.partition("=") for each in subprocess.check_output(command).decode().split("\0"))
    return {k.removeprefix("FLOWDROP_").lower(): v for k, _, v in pairs if "FLOWDROP_" in k}


def run_sql(site, path):
    for statement in path.read_text().splitlines():
        site.sql(statement)
        if statement.startswith("CREATE USER"):
            site.drop_later(statement.split("'")[1])


def contents(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}
