"""Drupal's user names."""

from collections.abc import Collection

from sqlalchemy import select

from db.layout.store import Store
from db.layout.tables import ONE, ZERO, core_table, in_ids


def user_names(store: Store, uids: Collection[int | None]) -> dict[int | None, str]:
    """Return the names of those users who exist, blocked ones included."""
    user = core_table(store.layout.prefix, "users_field_data")
    wanted = in_ids(user.c.uid, filter(None, uids)), user.c.default_langcode == ONE
    return dict(store.rows(select(user.c.uid, user.c.name).where(*wanted)))


def users_named(store: Store, name: str) -> dict[int, str]:
    """Return the users whose name the database takes for this one."""
    user = core_table(store.layout.prefix, "users_field_data")
    wanted = user.c.name.collate("NOCASE") if store.database.is_sqlite else user.c.name
    conditions = wanted == name, user.c.default_langcode == ONE, user.c.uid > ZERO
    return dict(store.rows(select(user.c.uid, user.c.name).where(*conditions)))
