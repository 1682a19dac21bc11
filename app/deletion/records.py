"""Exports the stored rows that an erasure would remove, for a person who asks for their data."""

import base64
from collections import Counter
from collections.abc import Callable, Iterator

from app.deletion.batches import session_batches
from app.deletion.policy import Policy
from app.deletion.reach import Reach
from app.deletion.sources import open_sources
from app.history.formats import in_chunks
from app.history.selection import Selection
from db.connection.errors import DatabaseError
from db.flowdrop.stored_rows import StoredRows
from db.tools.grants import grant_statements
from db.tools.inventory import Inventory
from schemas.common.lines import json_line


class RecordExport:
    """Raises DatabaseError if the account may not read every table, so that none is left out."""

    def __init__(self, selection: Selection) -> None:
        self._selection = selection
        store = selection.store
        inventory = Inventory(store)
        tables = inventory.own_tables + inventory.linked_tables
        if missing := inventory.missing_grants(tables, "SELECT"):
            grants = grant_statements(store.database, missing)
            raise DatabaseError("\n".join(["The reading account needs these grants:", *grants]))
        self.reach = Reach(store, Policy(), is_writer=False)

    def chunks(self, counts: Counter[str], on_sessions: Callable[[int], object]) -> Iterator[bytes]:
        """Yield the export, and count its `records`, its `sessions`, and its messages as `rows`."""
        return in_chunks(self._lines(counts, on_sessions))

    def _lines(self, counts: Counter[str], on_sessions: Callable[[int], object]) -> Iterator[bytes]:
        with open_sources(self._selection, self.reach.linked) as sources:
            for source in sources:
                tracer = source.tracer
                stored = StoredRows(tracer.store, tracer.tables)
                groups = source.due_sessions(Policy(), self._selection.store, on_sessions)
                for batch in (b for group in groups for b in session_batches(tracer, group)):
                    for table, values in stored.read(batch.rows):
                        row = {name: _as_json(value) for name, value in values.items()}
                        counts["records"] += 1
                        yield json_line({"table": table, "row": row})
                    counts["sessions"] += len(batch.rows.get("session", ()))
                    counts["rows"] += len(batch.rows.get("message", ()))
                    tracer.forget(batch.rows)
                self.reach.add_leftovers(tracer)


def _as_json(value: int | bytes | None) -> object:
    if not isinstance(value, bytes):
        return value
    try:
        return value.decode()
    except UnicodeDecodeError:
        return {"base64": base64.b64encode(value).decode()}
