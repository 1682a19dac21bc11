"""Options and set-up that several commands share."""

import os
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any, TypeVar

import click

from app.cli.signals import interruptible
from app.factory import open_site
from app.settings import Settings, SettingsError, load_settings
from db.connection.errors import DatabaseError
from db.flowdrop.messages import RowTooLarge
from db.site import Site

_COMMAND_TIMEOUT_SECONDS = 120

Command = TypeVar("Command", bound=Callable[..., Any])


def host_and_port(text: str) -> str:
    address = re.fullmatch(r"(?:[\w.-]+|\[[\w:]+\]):([0-9]{1,5})", text.strip(), re.ASCII)
    if not address or not 0 < int(address[1]) < 65536:
        raise click.BadParameter("write HOST:PORT, such as 127.0.0.1:8000")
    return address[0]


bind_option = click.option(
    "--bind", default="127.0.0.1:8000", show_default=True, metavar="HOST:PORT", type=host_and_port
)


def settings_from_environment(serves: bool = False) -> Settings:
    try:
        return load_settings(os.environ, serves)
    except SettingsError as error:
        raise click.ClickException(str(error)) from None


@contextmanager
def connected_site(settings: Settings) -> Iterator[Site]:
    """Open the site for a command, and turn a database error into a message."""
    site = open_site(settings, timeout=_COMMAND_TIMEOUT_SECONDS)
    try:
        with closing(site.database), interruptible():
            yield site
    except DatabaseError as error:
        raise click.ClickException(f"{error}\nRun `flowdrop-sidecar doctor`.") from None
    except RowTooLarge:
        raise click.ClickException(
            "A message is above the database's max_allowed_packet."
        ) from None


def absolute_path(*parts: str) -> str:
    """Return an absolute path without `..`, which systemd refuses.

    Symbolic links are resolved only if removing `..` would otherwise lead to another file.
    """
    path = Path(*parts).absolute()
    short = Path(os.path.normpath(path))
    return str(short if os.path.realpath(short) == os.path.realpath(path) else path.resolve())


def write_files(
    folder: Path, files: Mapping[str, str | None], secret: Collection[str] = ()
) -> None:
    """Write all the files or, on a failure, none. None removes a file.

    Only the owner can read those in `secret`.
    """
    paths = {name: folder / name for name in files}
    # A secret file may be a symbolic link into a secret store. Keep the link: write its target.
    paths |= {name: paths[name].resolve() for name in files if name in secret}
    try:
        with ExitStack() as leftovers, ExitStack() as undo:
            for name, path in paths.items():
                path.parent.mkdir(parents=True, exist_ok=True)
                for spare in (_spare(path, "new"), _spare(path, "previous")):
                    spare.unlink(missing_ok=True)
                    leftovers.callback(spare.unlink, missing_ok=True)
                if os.path.lexists(path):
                    os.link(path, _spare(path, "previous"), follow_symlinks=False)
                _spare(path, "new").touch(0o600 if name in secret else 0o644, exist_ok=False)
                _spare(path, "new").write_text(files[name] or "", "utf-8", "surrogateescape")
            for name, path in paths.items():
                if os.path.lexists(path):
                    undo.callback(_spare(path, "previous").replace, path)
                else:
                    undo.callback(path.unlink, missing_ok=True)
                if files[name] is None:
                    path.unlink(missing_ok=True)
                else:
                    _spare(path, "new").replace(path)
            undo.pop_all()
    except OSError as error:
        raise click.ClickException(
            f"Cannot write {path}: {error.strerror}. Nothing was changed."
        ) from None


def _spare(path: Path, purpose: str) -> Path:
    return path.with_name(f".{path.name}.{purpose}")
