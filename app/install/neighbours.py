"""Finds other sites' installations on this machine, so that two sites share no name or port."""

import errno
import itertools
import re
import socket
from contextlib import suppress
from pathlib import Path

from app.install.proxy import ProxyOptions

ETC = Path("/etc")


def addresses_by_name(folder: Path) -> dict[str, set[str]]:
    """Return the installations beside `folder`, and those that systemd has."""
    folders = set(folder.parent.glob("*"))
    for unit in ETC.glob("systemd/system/flowdrop-sidecar*.service"):
        folders.update(map(Path, re.findall(r"^EnvironmentFile=(.+)/", _text(unit), re.MULTILINE)))
    by_name: dict[str, set[str]] = {}
    for other in folders:
        text = _text(other / "apache/flowdrop-global.conf")
        name = re.search(r"balancer://(flowdrop(?:_[0-9a-f]{6})?)", text)
        if name and other.resolve() != folder.resolve():
            addresses = re.findall(r"BalancerMember http://(\S+)", text)
            by_name.setdefault(name[1], set()).update(addresses)
    return by_name


def claimed_addresses(folder: Path) -> set[str]:
    """Return the addresses of all other installations' sidecars."""
    return set[str]().union(*addresses_by_name(folder).values())


def free_address(folder: Path) -> str:
    claimed = claimed_addresses(folder)
    host, _, first = ProxyOptions().sidecars[0].rpartition(":")
    addresses = (f"{host}:{port}" for port in itertools.count(int(first)))
    return next(each for each in addresses if each not in claimed and not is_in_use(each))


def installed_unit(name: str) -> str:
    """Return the text of the unit that systemd has under this name, if any."""
    return _text(ETC / "systemd/system" / name)


def service_name(folder: Path, printed: str) -> str:
    """Return the name under which this folder's service is installed, or else the printed one."""
    installed = [
        unit.stem
        for unit in sorted(ETC.glob("systemd/system/flowdrop-sidecar*.service"))
        if f"EnvironmentFile={folder}/" in _text(unit)
        and re.search(r"(?m)^ExecStart=.* serve\b", _text(unit))
        and re.fullmatch(r"[\w-]+", unit.stem)
    ]
    return installed[0] if installed and printed not in installed else printed


def has_shared_prune_unit(folder: Path) -> bool:
    """Return whether the prune unit whose name every site shares is installed for this site."""
    return f"EnvironmentFile={folder}/" in installed_unit("flowdrop-sidecar-prune@.service")


def is_in_use(address: str) -> bool:
    host, _, port = address.rpartition(":")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        socket.create_server((host.strip("[]"), int(port)), family=family).close()
    except OSError as error:
        return error.errno == errno.EADDRINUSE
    return False


def _text(path: Path) -> str:
    with suppress(OSError):
        return path.read_text(errors="replace")
    return ""
