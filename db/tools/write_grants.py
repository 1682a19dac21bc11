"""The least privileges that deleting needs."""

from db.drupal.entities import field_tables
from db.layout.resolve import TableLayout
from db.layout.store import Store
from db.tools.grants import RequiredGrant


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
    prefix = store.layout.prefix
    required = [RequiredGrant("SELECT", table.name), RequiredGrant("DELETE", table.name)]
    verbs = ("SELECT", "INSERT", "UPDATE")
    required += (RequiredGrant(verb, prefix + "cachetags", optional=True) for verb in verbs)
    keyed = {prefix + "cache_entity": "cid"} | dict.fromkeys(
        field_tables(store, table), "entity_id"
    )
    for name, key in keyed.items():
        required.append(RequiredGrant("SELECT", name, (key,), optional=True))
        required.append(RequiredGrant("DELETE", name, optional=True))
    return required
