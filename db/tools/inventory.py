"""Lists the tables that can hold a conversation, and what an account may do with each."""

import re

from sqlalchemy import select, text

from db.connection.errors import DatabaseError
from db.drupal.entities import field_tables, recorded_tables
from db.flowdrop.links import traceable
from db.layout.catalog import table_names
from db.layout.resolve import linked_names, read_linked_tables
from db.layout.store import Store
from db.layout.tables import ONE
from db.tools.grants import RequiredGrant, denied

_TEXT_TABLE = (
    r"(flowdrop_\w*(session|message|pipeline|job|interrupt|memory|checkpoint|snapshot)"
    r"|state_checkpoint)\w*"
)


def is_text_table(prefix: str, name: str) -> bool:
    """Return whether a table's name suggests that it holds a part of a conversation."""
    return re.fullmatch(prefix + _TEXT_TABLE, name) is not None


class Inventory:
    def __init__(self, store: Store) -> None:
        self._store = store
        layout, prefix = store.layout, store.layout.prefix
        visible = table_names(store.database)
        recorded = {*recorded_tables(store, "flowdrop_"), *recorded_tables(store, "state_check")}
        # The linked tables that the account can see, and those of them that can be traced.
        self.linked = read_linked_tables(store.database, layout)
        self.traceable = traceable(self.linked)
        # The copies that a schema update of Drupal's leaves behind. Their names may be cut short.
        backup = rf"({prefix})?old_[0-9a-f]{{6}}({prefix})?(flowdrop_|state_checkpoint).*"
        self.backups = sorted(name for name in visible if re.fullmatch(backup, name))
        self._names = {n for n in visible | recorded if is_text_table(prefix, n)}

        own = {table.name: table.columns["id"] for table in (layout.session, layout.message)}
        # A table that the account cannot see may well be traceable.
        hidden = {
            name: "id" for name in linked_names(layout).values() if name in recorded - visible
        }
        linked = {t.name: t.columns.get("id", "id") for t in self.traceable.values()}
        # The tables of sessions and messages, and those of what is linked to them.
        self.own_tables = self._with_field_tables(own)
        self.linked_tables = self._with_field_tables(linked | hidden)

    def other_tables(self) -> list[str]:
        """Return the tables that may hold text, and whose rows cannot be traced."""
        return sorted(self._names - {*self.own_tables, *self.linked_tables})

    def missing_grants(self, tables: list[str], *privileges: str) -> list[RequiredGrant]:
        required = (RequiredGrant(privilege, name) for name in tables for privilege in privileges)
        return denied(self._store.database, required)

    def may_have_rows(self, table: str) -> bool:
        """Return whether a table has rows, or the account may not find out."""
        try:
            return bool(
                self._store.database.rows(select(ONE).select_from(text(f"`{table}`")).limit(1))
            )
        except DatabaseError as error:
            if not (error.not_granted or error.schema_changed):
                raise
            return error.not_granted

    def _with_field_tables(self, id_columns: dict[str, str]) -> list[str]:
        fields = (field_tables(self._store, name, column) for name, column in id_columns.items())
        return sorted(set(id_columns).union(*fields))
