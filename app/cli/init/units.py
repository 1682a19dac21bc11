"""Renders the systemd units."""

import os
import shlex
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from app.cli.common import absolute_path
from app.cli.init.installation import SERVICE
from app.cli.proxy_config.render import templates
from db.connection.url import credential_name, named_files

# The settings that name a file, and those that are database URLs, which may name several.
_FILE_SETTINGS = ("FLOWDROP_SITE_FILE", "FLOWDROP_OAUTH_PUBLIC_KEY", "FLOWDROP_JWT_KEY")
_URL_SETTINGS = ("FLOWDROP_DATABASE_URL", "FLOWDROP_WRITE_DATABASE_URL")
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


class Units(NamedTuple):
    program: str
    environment_file: str
    # What the environment file holds.
    settings: Mapping[str, str] = {}
    # The folders from which the program loads its code.
    code_folders: Iterable[str] = ()

    def render(self, bind: str | None = None, is_further_site: bool = False) -> dict[str, str]:
        """Return the service, and the pair that prunes with the service's own write URL."""
        return {
            SERVICE: self._service("serve" + (f" --bind {bind}" if bind else "")),
            **self._prune("flowdrop-sidecar-prune@", "%i", refuses_shared_name=is_further_site),
        }

    def render_retention(self, unit: str, days: int, environment_file: str) -> dict[str, str]:
        return self._prune(unit, str(days), prune_environment_file=environment_file)

    def _prune(self, unit: str, days: str, **values: object) -> dict[str, str]:
        timer = templates(__package__).get_template("prune.timer.j2")
        return {
            f"{unit}.service": self._service(f"prune --older-than {days} --yes", days, **values),
            f"{unit}.timer": timer.render(days=days),
        }

    def _service(self, arguments: str, days: str | None = None, **values: object) -> str:
        sockets = (named_files(self.settings.get(n, "")).get("unix_socket") for n in _URL_SETTINGS)
        # Mount the socket's folder, since the server replaces the socket itself when it restarts.
        needed = {*self.code_folders, *map(os.path.dirname, filter(None, sockets))}
        needed = {form(path) for path in needed for form in (absolute_path, os.path.realpath)}
        hidden = sorted(path for path in needed if f"{path}/".startswith(_HOMES + _TEMPORARY))
        return (
            templates(__package__)
            .get_template("service.j2")
            .render(
                {"refuses_shared_name": False, "prune_environment_file": None} | values,
                days=days,
                command=f"{_quoted(self.program)} {arguments}",
                environment_file=self.environment_file,
                credentials=key_files(self.settings),
                file_settings=_FILE_SETTINGS,
                hidden=list(map(_quoted, hidden)),
                needs_home=any(path.startswith(_HOMES) for path in hidden),
            )
        )


def _quoted(path: str) -> str:
    return shlex.quote(path).replace("%", "%%")
