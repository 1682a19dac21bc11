"""Reads a folder's files, and replaces a set of them as a whole, even if the process is killed."""

import fcntl
import os
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

import click

# Exists from when all the new files are ready until the operator has been told what to do next.
# While they are being moved into place, it lists them.
JOURNAL = ".unfinished"


def absolute_path(*parts: str) -> str:
    """Return an absolute path without `..`, which systemd refuses.

    Symbolic links are resolved only if removing `..` would otherwise lead to another file.
    """
    path = Path(*parts).absolute()
    short = Path(os.path.normpath(path))
    return str(short if os.path.realpath(short) == os.path.realpath(path) else path.resolve())


def read_text(path: Path) -> str:
    """Return the file's text, or "" if it is missing."""
    try:
        # Even invalid UTF-8 must survive being written back.
        return path.read_bytes().decode(errors="surrogateescape")
    except (FileNotFoundError, NotADirectoryError):
        return ""
    except OSError as error:
        raise click.ClickException(f"Cannot read {path}: {error.strerror}.") from None


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    with ExitStack() as stack:
        try:
            descriptor = os.open(folder, os.O_RDONLY)
            stack.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise click.ClickException(f"Another `refresh` is at work in {folder}.") from None
        except OSError as error:
            raise click.ClickException(f"Cannot open {folder}: {error.strerror}.") from None
        yield


def finish_replacing(folder: Path) -> None:
    """Move into place the files that a killed process had ready."""
    if names := read_text(folder / JOURNAL).splitlines():
        for name in names:
            _move_into_place((folder / name).resolve())
        (folder / JOURNAL).write_text("")


@contextmanager
def replacing(folder: Path, files: Mapping[str, str], private: Collection[str]) -> Iterator[None]:
    """Write all the files or, on a failure, none. An empty text removes its file.

    Only the owner can read those in `private`. The journal stays until the block has ended.
    """
    try:
        _replace(folder, files, private)
    except OSError as error:
        raise click.ClickException(
            f"Cannot write {error.filename or folder}: {error.strerror}. Nothing was changed."
        ) from None
    yield
    (folder / JOURNAL).unlink(missing_ok=True)


def _replace(folder: Path, files: Mapping[str, str], private: Collection[str]) -> None:
    # A file may be a symbolic link into a secret store. Keep the link, and write its target.
    paths = {name: (folder / name).resolve() for name in files}
    old = {name: read_text(path) for name, path in paths.items()}
    changed = [name for name in files if files[name] != old[name]]
    journal = folder / JOURNAL
    for path in (*paths.values(), journal):
        _staged(path).unlink(missing_ok=True)  # A killed process may have left it.
    if not changed:
        return

    def restore(name: str) -> None:
        _stage(paths[name], old[name], name in private)
        _move_into_place(paths[name])

    with ExitStack() as undo:
        for name in changed:
            undo.callback(_staged(paths[name]).unlink, missing_ok=True)
            _stage(paths[name], files[name], name in private)
        if not journal.exists():
            undo.callback(journal.unlink, missing_ok=True)
        _stage(journal, "\n".join(changed), is_private=False)
        _move_into_place(journal)
        undo.callback(journal.write_text, "")
        for name in changed:
            _move_into_place(paths[name])
            undo.callback(restore, name)
        journal.write_text("")
        undo.pop_all()


def _staged(path: Path) -> Path:
    return path.with_name(f".{path.name}.new")


def _stage(path: Path, text: str, is_private: bool) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    _staged(path).unlink(missing_ok=True)
    _staged(path).touch(0o600 if is_private else 0o644, exist_ok=False)
    _staged(path).write_bytes(text.encode(errors="surrogateescape"))


def _move_into_place(path: Path) -> None:
    """Do nothing if that has been done already."""
    staged = _staged(path)
    if not staged.exists():
        return
    if staged.stat().st_size:
        staged.replace(path)
    else:
        path.unlink(missing_ok=True)
        staged.unlink()
