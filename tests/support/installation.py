"""What `init`'s PHP script printed on real Drupal sites, and the folders written from that."""

import json
import re
import shutil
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


def variables_in(out, name="flowdrop-sidecar.env"):
    """The settings in an environment file, as a shell reads them."""
    command = ["env", "-i", "sh", "-c", 'set -a; . "$0"; env -0', out / name]
    pairs = (each.partition("=") for each in subprocess.check_output(command).decode().split("\0"))
    return {k.removeprefix("FLOWDROP_").lower(): v for k, _, v in pairs if "FLOWDROP_" in k}


def settings_in(out):
    """The settings in the site file and, outranking those, in the environment file."""
    derived = json.loads((out / "site.json").read_text()).get("settings", {})
    own = {name: value for name, value in variables_in(out).items() if value}
    return {k.removeprefix("FLOWDROP_").lower(): v for k, v in derived.items()} | own


def password(out, name="flowdrop-sidecar.env"):
    return next(
        parse_url(v).password for k, v in variables_in(out, name).items() if "base_url" in k
    )


def append(path, text):
    path.write_text(path.read_text() + text)


def commands(text):
    """The printed commands, without the program's folder."""
    lines = re.findall(r"^ {5}(\S.*)", text, re.M)
    return [re.sub(r"^\S*/flowdrop-sidecar ", "", line) for line in lines]


def as_systemd_runs(unit, copies):
    """Returns a unit's arguments and environment. Its credentials go into the folder `copies`."""
    text, environment = unit.read_text(), {"CREDENTIALS_DIRECTORY": str(copies)}
    for path in re.findall(r"^EnvironmentFile=(.*)", text, re.M):
        environment |= {f"FLOWDROP_{k.upper()}": v for k, v in variables_in(copies, path).items()}
    copies.mkdir(exist_ok=True)
    for name, path in re.findall(r"^LoadCredential=(.*?):(.*)", text, re.M):
        environment[name] = str(shutil.copy(path, copies / name))
    return re.search(r"^ExecStart=.*/flowdrop-sidecar (.*)", text, re.M)[1].split(), environment


def run_sql(site, path):
    for statement in path.read_text().splitlines():
        site.sql(statement)
        if statement.startswith("CREATE USER"):
            site.drop_later(statement.split("'")[1])


def contents(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}
