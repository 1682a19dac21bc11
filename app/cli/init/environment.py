"""Turns a site's description into the sidecar's settings and its database account."""

import hashlib
import re
import secrets
from collections.abc import Mapping
from typing import Any, NamedTuple

import click

from app.cli.init.description import Description
from app.cli.init.storage import flowdrop_tables
from db.connection.url import format_url
from db.drupal.config import SCOPE_PREFIX
from db.layout.tables import OAUTH_COLUMNS
from db.tools.grants import account_statements, select_grant


class DatabaseAccount(NamedTuple):
    url: str
    sql: str


def key_settings(description: Description) -> dict[str, str]:
    settings = {}
    scopes_overridden = any(name.startswith(SCOPE_PREFIX) for name in description["overrides"])
    if description["oauth_public_key"] and not scopes_overridden:
        settings["FLOWDROP_OAUTH_PUBLIC_KEY"] = description["oauth_public_key"]
    if (jwt := description["jwt"]) and jwt["file"]:
        settings["FLOWDROP_JWT_KEY"] = jwt["file"]
        settings["FLOWDROP_JWT_ALGORITHM"] = jwt["algorithm"] or "HS256"
    return settings


def database_account(description: Description) -> DatabaseAccount:
    """Return a new account with a new password, and the least grants on the tables that exist."""
    database = description["database"]
    if database["type"] != "mysql":
        raise click.ClickException(f"The site uses {database['type']}, not MySQL or MariaDB.")
    prefix, socket = database["prefix"], database["socket"]
    user = "sidecar_" + hashlib.sha256(f"{database['name']}.{prefix}".encode()).hexdigest()[:8]
    # The ending satisfies a server's password policy.
    password = secrets.token_urlsafe(24) + "-aA1"
    options = {"unix_socket": socket} if socket else _tls_options(database["tls"])
    host, port = ("localhost", None) if socket else (database["host"], database["port"])
    if address := re.fullmatch(r"([^:]+):([0-9]+)", host):  # PDO accepts this too.
        host, port = address[1], int(address[2])

    tables = ["config", "key_value", "sessions", "users", "users_field_data", "user__roles"]
    tables += "ban_ip", *OAUTH_COLUMNS, *flowdrop_tables(description).values()
    grants = [select_grant(prefix, name) for name in tables if prefix + name in database["tables"]]
    statements = account_statements(
        database["name"], user, database["client_host"], password, grants
    )
    url = format_url(user, password, host.strip("[]"), port, database["name"], **options)
    return DatabaseAccount(url, "\n".join(statements) + "\n")


def environment_file(settings: Mapping[str, str]) -> str:
    """Return lines that a shell, systemd and Docker all read alike."""
    for name, value in settings.items():
        if "'" in value or not value.isprintable():
            raise click.ClickException(f"{name} would hold a quote or a control character.")
    return "".join(f"{name}='{value}'\n" for name, value in settings.items() if value)


def _tls_options(tls: Mapping[str, Any]) -> dict[str, str]:
    if not tls.keys() - {"verify_server_cert"}:
        return {}
    verifies = tls.get("verify_server_cert", bool(tls.get("ca") or tls.get("capath")))
    names = ("ca", "cert", "key") if verifies else ("cert", "key")
    files = {f"ssl_{name}": tls[name] for name in names if isinstance(tls.get(name), str)}
    return {"ssl_mode": "VERIFY_IDENTITY" if verifies else "REQUIRED", **files}
