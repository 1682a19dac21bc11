"""The `export` command."""

import json
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import click

from app.cli.history import every_filter_option, json_option, open_history, progress, select
from app.services.history.audit import audited_export
from app.services.history.export import FORMATS, exported_rows


@click.command()
@every_filter_option
@click.option(
    "--format",
    "format_name",
    type=click.Choice(FORMATS, case_sensitive=False),
    help="[default: jsonl, or csv for a .csv file]",
)
@click.option(
    "--output", type=click.Path(dir_okay=False, path_type=Path), help="[default: standard output]"
)
@json_option
def export(
    format_name: str | None, output: Path | None, as_json: bool, **typed: str | None
) -> None:
    """Write messages of every role, session by session."""
    is_csv = output is not None and output.suffix.lower() == ".csv"
    chosen = FORMATS[format_name or ("csv" if is_csv else "jsonl")]
    output = None if output == Path("-") else output
    messages, sessions, last_session = 0, 0, None
    with open_history("export") as history:
        selection = select(history, typed)
        encode = chosen.encoder(history.actor.zone, selection.hidden)
        with _destination(output) as file, progress(selection) as advance:
            file.write(chosen.header)
            for row in audited_export(exported_rows(selection, advance), selection.audit):
                file.write(encode(row))
                messages += 1
                sessions += row.session.id != last_session
                last_session = row.session.id
    receipt = {"command": "export", "sessions": sessions, "messages": messages}
    summary = f"Exported {messages:,} messages of {sessions:,} sessions."
    click.echo(json.dumps(receipt) if as_json else summary, err=output is None)


@contextmanager
def _destination(path: Path | None) -> Iterator[IO[bytes]]:
    """A file gets its name only once it is complete, and only its owner can read it."""
    try:
        if path is None:
            yield sys.stdout.buffer
            sys.stdout.buffer.flush()
        elif path.exists() and not path.is_file():  # A pipe or a device cannot be replaced.
            with path.open("wb") as file:
                yield file
        else:
            target = path.resolve()
            with tempfile.TemporaryDirectory(
                ".partial", f".{target.name}.", target.parent
            ) as folder:
                partial = Path(folder, "incomplete")
                partial.touch(0o600)
                with partial.open("wb") as file:
                    yield file
                partial.replace(target)
    except BrokenPipeError:
        raise  # click ends quietly, as `head` expects.
    except OSError as error:
        raise click.ClickException(
            f"Cannot write {path or 'the output'}: {error.strerror}."
        ) from None
