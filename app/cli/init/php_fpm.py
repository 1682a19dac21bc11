"""Finds the PHP-FPM pool to which nginx should fall back."""

import configparser
import os
from contextlib import suppress
from pathlib import Path

from app.cli.proxy_config.render import DEFAULT_PHP

ROOT = Path("/")
_POOL_FILES = ("etc/php/*/fpm/pool.d/*.conf", "etc/php-fpm.d/*.conf")
_SOCKETS = ("run/php/*.sock", "run/php-fpm/*.sock")


def find_pool(site_user: str | None) -> str | None:
    """Return the only pool that listens, or the only one that runs as the site's user."""
    users = {_address(str(path)): "" for pattern in _SOCKETS for path in ROOT.glob(pattern)}
    for path in (path for pattern in _POOL_FILES for path in ROOT.glob(pattern)):
        pools = configparser.ConfigParser(
            inline_comment_prefixes=(";",), strict=False, interpolation=None
        )
        with suppress(configparser.Error, UnicodeError):
            pools.read(path)
        for name in pools.sections():
            listen, user = (
                pools[name].get(key, "").strip("'\"").replace("$pool", name)
                for key in ("listen", "user")
            )
            if listen:
                users[_address(listen)] = user
    listening = [address for address in users if not is_missing(address)]
    if len(listening) > 1:
        listening = [address for address in listening if users[address] == site_user]
    if len(listening) != 1:
        return None
    # Debian's link outlasts an upgrade of PHP, where the socket's own name does not.
    is_default = listening[0] == _address(DEFAULT_PHP.removeprefix("unix:"))
    return DEFAULT_PHP if is_default else listening[0]


def is_missing(address: str) -> bool:
    """Return whether this is the address of a socket that is not there."""
    with suppress(PermissionError):
        return address.startswith("unix:") and not Path(address[5:]).is_socket()
    return False


def _address(listen: str) -> str:
    """Turn a pool's `listen` into a target for `fastcgi_pass`."""
    if "/" in listen:
        return "unix:" + os.path.realpath(listen)
    host, _, port = listen.rpartition(":")
    return f"{'127.0.0.1' if host in ('', '*', '0.0.0.0', '[::]') else host}:{port}"
