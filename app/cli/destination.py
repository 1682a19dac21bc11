"""Opens what `--output` names: a file to replace, a device, or a descriptor that the shell gave."""

import fcntl
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from app.cli.output import explaining_errors, standard_output

_STDOUT = 1


def is_standard_output(path: Path | None) -> bool:
    return path is None or _open_descriptor(path) == _STDOUT


@contextmanager
def destination(path: Path | None) -> Iterator[IO[bytes]]:
    """Yield an unbuffered file. None is standard output."""
    with explaining_errors(path or "the output"):
        if path is None:
            yield standard_output()
        elif (descriptor := _open_descriptor(path)) is not None:
            # Such as /dev/stdout. Opening the path anew would lose the shell's >>.
            with os.fdopen(descriptor, "wb", buffering=0, closefd=False) as file:
                yield file
        elif path.exists() and not path.is_file():  # A pipe or a device cannot be replaced.
            with path.open("wb", buffering=0) as file:
                yield file
        else:
            with _replacing(Path(os.path.realpath(path))) as file:
                yield file


def _open_descriptor(path: Path) -> int | None:
    """Return a descriptor on which this process has the file open for writing."""
    for descriptor in (_STDOUT, *(int(entry.name) for entry in Path("/dev/fd").iterdir())):
        with suppress(OSError):
            is_writable = fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE != os.O_RDONLY
            if is_writable and os.path.samestat(os.fstat(descriptor), path.stat()):
                return descriptor
    return None


@contextmanager
def _replacing(target: Path) -> Iterator[IO[bytes]]:
    """Yield a file that gets its name only once it is complete. Only its owner can read it."""
    partial = target.with_name(f".export-{secrets.token_hex(6)}.partial")
    try:
        try:
            # A file without a name leaves nothing behind, even after SIGKILL.
            descriptor = os.open(target.parent, os.O_WRONLY | os.O_TMPFILE, 0o600)
        except (AttributeError, OSError):  # Not Linux, or a file system such as NFS.
            descriptor = os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        with os.fdopen(descriptor, "wb", buffering=0) as file:
            yield file
            os.fsync(descriptor)
            if not partial.exists():
                # Any src_dir_fd makes Python call linkat, which follows the link in /proc.
                os.link(f"/proc/self/fd/{descriptor}", partial, src_dir_fd=descriptor)
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)
