"""`export --by record`."""

import json
from collections.abc import Mapping
from pathlib import Path

import click

from app.cli.destination import destination, is_standard_output
from app.cli.history import open_history, progress
from app.cli.output import print_receipt, warn, write_all
from app.cli.remove import select_sessions
from app.deletion.records import RecordExport
from app.history.audit import audited_export
from app.history.formats import in_chunks

_SESSION_FILTERS = ("user", "session", "workflow")


def export_records(filters: Mapping[str, str | None], output: Path | None, as_json: bool) -> None:
    for name, value in filters.items():
        if value is not None and name not in _SESSION_FILTERS:
            raise click.UsageError(
                f"--by record writes whole sessions, so --{name.replace('_', '-')} does not apply."
                " Use --user, --session or --workflow."
            )
    with open_history("export") as history:
        selection = select_sessions(history, filters)
        export = RecordExport(selection)
        with (
            audited_export(selection.audit) as counts,
            destination(output) as file,
            progress(selection) as advance,
        ):
            for chunk in in_chunks(export.lines(counts, advance)):
                write_all(file, chunk)
    for table, advice in export.reach.remains.items():
        warn(f"The table {table} may hold more. {advice}")
    written = {"sessions": counts["sessions"], "messages": counts["rows"]}
    receipt = f"Exported {counts['records']:,} records of {counts['sessions']:,} sessions."
    if as_json:
        receipt = json.dumps({"command": "export", **written, "records": counts["records"]})
    if is_standard_output(output):
        click.echo(receipt, err=True)
    else:
        print_receipt(receipt)
