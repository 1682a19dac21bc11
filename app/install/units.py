"""Renders the systemd units."""

import os
import shlex
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

import app
from app.install.files import absolute_path
from app.install.proxy import TEMPLATES
from app.install.record import ENVIRONMENT, PRUNE_ENVIRONMENT, READ_URL, SERVICE, WRITE_URL, Record
from db.connection.url import credential_name, named_files

PROGRAM = str(Path(sys.executable).with_name("flowdrop-sidecar"))
# The name of the prune units in deploy/, which only one site on a machine can use.
SHARED_PRUNE = "flowdrop-sidecar-prune@"
_CODE_FOLDERS = (sys.prefix, sys.base_prefix, str(Path(app.__file__).parents[1]))
# The settings that name a file, and those that are database URLs, which may name several.
_FILE_SETTINGS = ("FLOWDROP_SITE_FILE", "FLOWDROP_OAUTH_PUBLIC_KEY", "FLOWDROP_JWT_KEY")
_URL_SETTINGS = (READ_URL, WRITE_URL)
# The folders that the units' sandbox hides.
_HOMES, _TEMPORARY = ("/home/", "/root/", "/run/user/"), ("/tmp/", "/var/tmp/")


def key_files(settings: Mapping[str, str]) -> dict[str, str]:
    """Return the files that the service reads, by the name under which systemd passes each on."""
    paths = {name: settings.get(name, "") for name in _FILE_SETTINGS}
    for name in _URL_SETTINGS:
        for option, path in named_files(settings.get(name, "")).items():
            if option != "unix_socket":
                paths[credential_name(path)] = path
    # Skip files under /run/credentials: the operator loads those with a LoadCredential line of
    # their own.
    return {
        name: absolute_path(path)
        for name, path in paths.items()
        if path.startswith("/") and not path.startswith("/run/credentials/")
    }


def render(
    folder: Path, record: Record, settings: Mapping[str, str], prune_settings: Mapping[str, str]
) -> dict[str, str]:
    options, unit = record.options, record.prune_unit
    service = Unit(PROGRAM, [str(folder / ENVIRONMENT)], settings, _CODE_FOLDERS)
    files = {
        SERVICE: service.serve(options.sidecars[0]),
        f"{unit}.service": "",
        f"{unit}.timer": "",
    }
    if options.days:
        nightly = service._replace(
            environment_files=[str(folder / ENVIRONMENT), str(folder / PRUNE_ENVIRONMENT)],
            settings={**settings, **prune_settings},
        )
        files |= nightly.prune(unit, str(options.days), options.keep_runs)
    return files


class Unit(NamedTuple):
    program: str
    environment_files: list[str]
    # The settings in those files and in the site file.
    settings: Mapping[str, str] = {}
    # The folders from which the program loads its code.
    code_folders: Iterable[str] = ()

    def serve(self, bind: str | None = None) -> str:
        return self._service(f"serve --bind {bind}" if bind else "serve")

    def prune(self, name: str, days: str, keep_runs: bool = False) -> dict[str, str]:
        arguments = f"prune --older-than {days} --yes" + (" --keep-runs" if keep_runs else "")
        return {
            f"{name}.service": self._service(arguments, days),
            f"{name}.timer": TEMPLATES.get_template("prune.timer.j2").render(days=days),
        }

    def _service(self, arguments: str, days: str | None = None) -> str:
        sockets = (named_files(self.settings.get(n, "")).get("unix_socket") for n in _URL_SETTINGS)
        # Mount the socket's folder, since the server replaces the socket itself when it restarts.
        needed = {*self.code_folders, *map(os.path.dirname, filter(None, sockets))}
        needed = {form(path) for path in needed for form in (absolute_path, os.path.realpath)}
        hidden = sorted(path for path in needed if f"{path}/".startswith(_HOMES + _TEMPORARY))
        return TEMPLATES.get_template("service.j2").render(
            days=days,
            command=f"{_quoted(self.program)} {arguments}",
            environment_files=self.environment_files,
            credentials=key_files(self.settings),
            file_settings=_FILE_SETTINGS,
            hidden=list(map(_quoted, hidden)),
            needs_home=any(path.startswith(_HOMES) for path in hidden),
        )


def _quoted(path: str) -> str:
    return shlex.quote(path).replace("%", "%%")
