"""Finds other sites' installations on this machine, so that two sites share no port."""

import errno
import re
import socket
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

UNIT_FOLDER = Path("/etc/systemd/system")


def claimed_addresses(folder: Path, name: str) -> set[str]:
    """Return the addresses of the installations beside `folder`, and of those that systemd has."""
    folders = set(folder.parent.glob("*"))
    for unit in UNIT_FOLDER.glob("flowdrop-sidecar*.service"):
        folders.update(map(Path, re.findall(r"^EnvironmentFile=(.+)/", _text(unit), re.MULTILINE)))
    claimed: set[str] = set()
    for other in folders - {folder}:
        # The one file that has both the sidecars' addresses and the loopback host's.
        text = _text(other / "apache/flowdrop-global.conf")
        if f"balancer://{name}" not in text:
            claimed.update(re.findall(r"(?:BalancerMember http://|Listen )(\S+)", text))
    return claimed


def free_address(default: str, claimed: Collection[str]) -> str:
    host, _, first = default.rpartition(":")
    port = int(first)
    while f"{host}:{port}" in claimed or _is_in_use(host, port):
        port += 1
    return f"{host}:{port}"


def has_shared_prune_unit(folder: Path) -> bool:
    """Return whether the prune unit whose name every site shares is installed for this site."""
    return f"EnvironmentFile={folder}/" in _text(UNIT_FOLDER / "flowdrop-sidecar-prune@.service")


def _is_in_use(host: str, port: int) -> bool:
    try:
        socket.create_server((host, port)).close()
    except OSError as error:
        return error.errno == errno.EADDRINUSE
    return False


def _text(path: Path) -> str:
    with suppress(OSError):
        return path.read_text(errors="replace")
    return ""
