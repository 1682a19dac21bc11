"""Finds what is behind an installation's folder: the units in systemd, and the running service."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from app.auth.confirm.client import HttpClient, Reply
from app.install import neighbours
from app.install.files import read_text
from app.install.record import ENVIRONMENT, SERVICE, Record, read_environment
from app.install.units import SHARED_PRUNE
from app.settings import SettingsError, load_settings
from app.settings.digest import DIGEST_HEADER, SettingsDigest

_TIMEOUT_SECONDS = 5


class Status(NamedTuple):
    # Whether systemd has the service, or a sidecar answers at its address.
    is_installed: bool
    # For each part, the sentences that say how it is behind.
    service_unit: list[str]
    prune_units: list[str]
    service: list[str]

    @property
    def problems(self) -> list[str]:
        return self.service_unit + self.prune_units + self.service


def read_status(folder: Path, record: Record) -> Status:
    installed = neighbours.installed_unit(f"{record.unit}.service")
    service_unit = []
    if installed and installed != read_text(folder / SERVICE):
        service_unit.append(f"The installed {record.unit}.service differs from the folder's.")
    prune_units = list(_prune_units(folder, record, has_service=bool(installed)))
    replies = {address: ask_health(address) for address in record.options.sidecars}
    is_installed = bool(installed) or any(reply.from_sidecar for reply in replies.values())
    service = list(_services(folder, replies)) if is_installed else []
    return Status(is_installed, service_unit, prune_units, service)


def ask_health(address: str) -> Reply:
    client = HttpClient(f"http://{address}", _TIMEOUT_SECONDS)
    return client.request("/healthz", {"Host": address})


def _prune_units(folder: Path, record: Record, has_service: bool) -> Iterator[str]:
    for name in (f"{record.prune_unit}.service", f"{record.prune_unit}.timer"):
        installed = neighbours.installed_unit(name)
        if installed and not record.options.days:
            yield f"systemd still has {name}, though retention is off."
        elif installed and installed != read_text(folder / name):
            yield f"The installed {name} differs from the folder's."
        elif not installed and record.options.days and has_service:
            yield f"systemd lacks {name}, so nothing is pruned."
    if record.options.retention and neighbours.has_shared_prune_unit(folder):
        yield f"systemd still has {SHARED_PRUNE}.service for this site."


def _services(folder: Path, replies: dict[str, Reply]) -> Iterator[str]:
    try:
        digest = SettingsDigest(load_settings(read_environment(folder / ENVIRONMENT).variables))
    except SettingsError as error:
        yield str(error)
        return
    for address, reply in replies.items():
        if not reply.from_sidecar:
            yield f"No sidecar answers at {address}, where the proxy files send the polls."
        elif reply.header(DIGEST_HEADER) != digest.value:
            yield f"The sidecar at {address} runs with other settings, or is of another release."
