"""The `export` command."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import click

from app.cli.destination import destination, is_standard_output
from app.cli.history import every_filter_option, json_option, open_history, progress, select
from app.cli.output import print_receipt, warn, write_all
from app.cli.remove import select_sessions
from app.deletion.records import RecordExport
from app.history.audit import audited_export
from app.history.empty import why_empty
from app.history.export import EXPORTS, Export
from app.history.formats import EXCEL_CELL_LENGTH, EXCEL_ROWS, FORMATS, counted
from app.history.selection import Selection
from app.history.service import History
from schemas.common.limits import IncompleteRow, whole_rows
from schemas.common.stored import MAX_DEPTH

# Not among EXPORTS, which downloads offer too, since it withholds nothing.
_RECORD = "record"
_SESSION_FILTERS = ("user", "session", "workflow")
# Names that promise a format which we do not write.
_OTHER_SUFFIXES = (
    *(".xlsx", ".xlsm", ".xlsb", ".xls", ".ods", ".numbers", ".tsv"),
    *(".pdf", ".doc", ".docx", ".odt", ".rtf", ".md", ".htm", ".html", ".xml", ".yaml", ".yml"),
    *(".parquet", ".avro", ".orc", ".arrow", ".feather", ".sql", ".sqlite", ".sqlite3", ".db"),
    *(".zip", ".gz", ".tgz", ".bz2", ".xz", ".zst", ".7z", ".tar", ".gpg"),
)


@click.command()
@every_filter_option
@click.option(
    "--by",
    type=click.Choice([*EXPORTS, _RECORD], case_sensitive=False),
    default="message",
    show_default=True,
    help="What a line holds.",
)
@click.option(
    "--format",
    "format_name",
    type=click.Choice(FORMATS, case_sensitive=False),
    help="[default: jsonl, or csv for a .csv file]",
)
@click.option(
    "--output",
    "name",
    type=click.Path(dir_okay=False, readable=False),
    help="[default: standard output]",
)
@json_option
def export(
    by: str, format_name: str | None, name: str | None, as_json: bool, **options: str | None
) -> None:
    """Write messages, turns, conversations or stored rows, session by session."""
    if name and name.endswith("/"):
        raise click.UsageError("--output names a folder. Add the file's name.")
    output = None if name in (None, "-") else Path(name or "")
    format_name = _format_for(output, format_name)
    if format_name not in (("jsonl",) if by == _RECORD else EXPORTS[by].formats):
        raise click.UsageError(f"--by {by} is written only as JSON Lines. For CSV, use --by turn.")
    if by == _RECORD:
        _refuse_message_filters(options)
    with open_history("export") as history, _whole_rows():
        if by == _RECORD:
            counts = _export_records(history, options, output)
            reason = ""
        else:
            selection = select(history, options)
            counts = _write(EXPORTS[by](selection, format_name), selection, output)
            reason = "" if counts["sessions"] else why_empty(selection, by)
    if format_name == "csv":
        _warn_of_excels_limits(counts, by)
    written = {"sessions": counts["sessions"], "messages": counts["rows"]}
    lines = counted(counts["rows"], "message")
    if by in ("turn", _RECORD):
        written[f"{by}s"] = counts[f"{by}s"]
        lines = counted(counts[f"{by}s"], by)
    summary = f"Exported {lines} of {counted(counts['sessions'], 'session')}. {reason}"
    receipt = json.dumps({"command": "export", **written}) if as_json else summary.strip()
    if is_standard_output(output):
        click.echo(receipt, err=True)
    else:
        print_receipt(receipt)


def _write(
    export: Export | RecordExport, selection: Selection, output: Path | None
) -> Counter[str]:
    with (
        audited_export(selection.audit) as counts,
        destination(output) as file,
        progress(selection) as advance,
    ):
        for chunk in export.chunks(counts, advance):
            write_all(file, chunk)
    return counts


def _refuse_message_filters(filters: Mapping[str, str | None]) -> None:
    for name, value in filters.items():
        if value is not None and name not in _SESSION_FILTERS:
            raise click.UsageError(
                f"--by record writes whole sessions, so --{name.replace('_', '-')} does not apply."
                " Use --user, --session or --workflow."
            )


def _export_records(
    history: History, filters: Mapping[str, str | None], output: Path | None
) -> Counter[str]:
    selection = select_sessions(history, filters)
    records = RecordExport(selection)
    counts = _write(records, selection, output)
    for table, advice in records.reach.remains.items():
        warn(f"The table {table} may hold more. {advice}")
    return counts


@contextmanager
def _whole_rows() -> Iterator[None]:
    try:
        with whole_rows():
            yield
    except IncompleteRow as error:
        raise click.ClickException(
            f"{error}. The JSON there has over {MAX_DEPTH} levels, or a number out of range."
            " Leave its session out with a filter."
        ) from None


def _format_for(output: Path | None, chosen: str | None) -> str:
    suffix = output.suffix.lower() if output else ""
    if suffix in _OTHER_SUFFIXES and not chosen:
        raise click.UsageError(
            f"--output ends in {suffix}, but the formats are {' and '.join(FORMATS)}."
            " Name a .jsonl file, or a .csv file for a spreadsheet."
        )
    if suffix in _OTHER_SUFFIXES:
        warn(f"--output ends in {suffix}, but the file gets plain {chosen}, as --format says.")
    elif suffix == ".json" and not chosen:
        warn("This file gets JSON Lines (jsonl): one object a line, and no array around them.")
    return chosen or ("csv" if suffix == ".csv" else "jsonl")


def _warn_of_excels_limits(counts: Counter[str], by: str) -> None:
    if counts["long_cells"]:
        warn(
            f"Excel shows at most {EXCEL_CELL_LENGTH:,} characters of a cell."
            f" Longer cells in this export: {counts['long_cells']:,}. The file has them whole."
        )
    if counts["turns" if by == "turn" else "rows"] > EXCEL_ROWS:
        warn(f"Excel shows only the first {EXCEL_ROWS:,} {by}s. The file has them all.")
