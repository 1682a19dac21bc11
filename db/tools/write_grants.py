"""The least privileges that deleting needs."""

from db.drupal.entities import field_tables
from db.layout.resolve import TableLayout
from db.layout.store import Store
from db.tools.grants import RequiredGrant, entity_delete_grants


def write_grants(store: Store) -> list[RequiredGrant]:
    """Return the least grants for deleting messages, and so for selecting what to delete."""
    layout = store.layout
    read = [layout.prefix + "key_value", layout.session.name]
    read += [layout.pipeline.name] if layout.pipeline else []
    return [
        *(RequiredGrant("SELECT", name) for name in read),
        *delete_grants(store, layout.message),
    ]


def delete_grants(store: Store, table: TableLayout) -> list[RequiredGrant]:
    """Return the least grants for deleting the entities in this table."""
    fields = field_tables(store, table.name, table.columns["id"])
    return entity_delete_grants(store.layout.prefix, table.name, fields)
