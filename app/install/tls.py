"""Converts Drupal's TLS options for the database into options of our database URL."""

import re
from pathlib import Path
from typing import NamedTuple

import click

from app.install.description import Description
from app.install.files import absolute_path

CA_BUNDLE = "database-ca.pem"


class DatabaseTls(NamedTuple):
    # For the database URL.
    options: dict[str, str]
    # The content of CA_BUNDLE, where the options name it.
    bundle: str = ""


def database_tls(description: Description, folder: Path) -> DatabaseTls:
    database = description["database"]
    tls = {name: value for name, value in dict(database["tls"]).items() if value != ""}
    # PHP uses TLS once any other option is set, and then verifies unless it is told not to.
    verifies = tls.pop("verify_server_cert", True)
    if database["socket"] or not tls:
        return DatabaseTls({})
    options = {"ssl_mode": "VERIFY_IDENTITY" if verifies else "REQUIRED"}
    if "cipher" in tls:
        options["ssl_cipher"] = tls["cipher"]
    # PHP resolves a relative path from the folder of index.php.
    names = ("cert", "key", "ca", "capath") if verifies else ("cert", "key")
    paths = {
        name: Path(absolute_path(description["docroot"], tls[name]))
        for name in names
        if name in tls
    }
    bundle = ""
    if "capath" in paths:
        # systemd can hand the service a file, but not a folder that OpenSSL could search.
        bundle = _bundle(paths.pop("capath"), paths.get("ca"))
        paths["ca"] = folder / CA_BUNDLE
    return DatabaseTls(options | {f"ssl_{name}": str(p) for name, p in paths.items()}, bundle)


def _bundle(capath: Path, ca: Path | None) -> str:
    """Return the certificates that OpenSSL would trust: in a folder, only those named by hash."""
    try:
        hashed = [p for p in sorted(capath.iterdir()) if re.fullmatch(r"[0-9a-f]{8}\.\d+", p.name)]
        text = "".join(p.read_text(errors="replace") for p in (ca, *hashed) if p and p.exists())
    except OSError as error:
        raise click.ClickException(
            f"Cannot read {error.filename}, from the database's capath: {error.strerror}."
        ) from None
    certificates = re.findall(r"-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----", text)
    if not certificates:
        raise click.ClickException(f"The database's capath, {capath}, holds no certificate.")
    return "\n".join(certificates) + "\n"
