"""Finds what is behind an installation's folder: the units in systemd, and the running service."""

from collections.abc import Iterator
from enum import Enum
from pathlib import Path
from typing import NamedTuple

from app.auth.confirm.client import DrupalClient, Reply
from app.install import neighbours
from app.install.files import read_text
from app.install.record import ENVIRONMENT, SERVICE, Record, read_environment
from app.install.units import SHARED_PRUNE
from app.settings import SettingsError, load_settings
from app.settings.digest import DIGEST_HEADER, SettingsDigest

_TIMEOUT_SECONDS = 5


class Part(Enum):
    SERVICE_UNIT = "service unit"
    PRUNE_UNITS = "prune units"
    SERVICE = "service"


class Status(NamedTuple):
    # Whether systemd has the service, or a sidecar answers at its address.
    is_installed: bool
    # Each part that is behind, with a sentence that says how.
    behind: list[tuple[Part, str]]

    def is_behind(self, part: str) -> bool:
        return any(each is Part(part) for each, _ in self.behind)


def read_status(folder: Path, record: Record) -> Status:
    unit = f"{record.unit}.service"
    installed = neighbours.installed_unit(unit)
    behind = [(Part.PRUNE_UNITS, text) for text in _prune_units(folder, record, bool(installed))]
    if installed and installed != read_text(folder / SERVICE):
        behind.append((Part.SERVICE_UNIT, f"systemd has another {unit} than the folder."))
    replies = {address: ask_health(address) for address in record.options.sidecars}
    is_installed = bool(installed) or any(reply.from_sidecar for reply in replies.values())
    if is_installed:
        behind += ((Part.SERVICE, text) for text in _services(folder, replies))
    return Status(is_installed, behind)


def ask_health(address: str) -> Reply:
    client = DrupalClient(f"http://{address}", _TIMEOUT_SECONDS)
    return client.request("/healthz", {"Host": address})


def _prune_units(folder: Path, record: Record, has_service: bool) -> Iterator[str]:
    for name in (f"{record.prune_unit}.service", f"{record.prune_unit}.timer"):
        installed = neighbours.installed_unit(name)
        if installed and not record.options.days:
            yield f"systemd still has {name}, though retention is off."
        elif installed and installed != read_text(folder / name):
            yield f"systemd has another {name} than the folder."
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
