"""Writes a command's results, and reports a partial write as an error."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

import click


def standard_output() -> IO[bytes]:
    """Return unbuffered standard output. A buffered write could fail after we report success."""
    if sys.stdout is None:
        raise click.ClickException("Cannot write the output: standard output is closed.")
    return getattr(sys.stdout.buffer, "raw", sys.stdout.buffer)


def write_all(file: IO[bytes], data: bytes) -> None:
    """Write all the data. One unbuffered write may take only a part, as when the disk fills."""
    rest = memoryview(data)
    while rest:
        rest = rest[file.write(rest) :]


def print_receipt(text: str) -> None:
    """Print a receipt. Characters that the terminal lacks are escaped."""
    with explaining_errors("the receipt"):
        write_all(standard_output(), f"{text}\n".encode(sys.stdout.encoding, "backslashreplace"))


def warn(text: str) -> None:
    click.echo(f"Warning: {text}", err=True)


@contextmanager
def explaining_errors(target: object) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise  # click ends quietly, as `head` expects.
    except OSError as error:
        raise click.ClickException(f"Cannot write {target}: {error.strerror}.") from None
