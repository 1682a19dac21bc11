"""Drupal's user names and email addresses."""

from collections.abc import Collection

from sqlalchemy import LargeBinary, cast, select

from db.connection.errors import DatabaseError
from db.layout.store import Store
from db.layout.tables import ONE, ZERO, core_table, in_list, named_table


def user_names(store: Store, uids: Collection[int | None]) -> dict[int | None, str]:
    """Return the names of those users who exist, blocked ones included."""
    user = core_table(store.layout.prefix, "users_field_data")
    conditions = in_list(user.c.uid, filter(None, uids)), user.c.default_langcode == ONE
    # As bytes, since the driver refuses damaged text.
    rows = store.rows(select(user.c.uid, cast(user.c.name, LargeBinary)).where(*conditions))
    return {uid: name.decode(errors="replace") for uid, name in rows}


def users_named(store: Store, name: str) -> dict[int, str]:
    """Return the users whose name equals this one under the database's collation."""
    user = core_table(store.layout.prefix, "users_field_data")
    column = user.c.name.collate("NOCASE") if store.database.is_sqlite else user.c.name
    conditions = column == name, user.c.default_langcode == ONE, user.c.uid > ZERO
    return dict(store.rows(select(user.c.uid, user.c.name).where(*conditions)))


def users_with_mail(store: Store, mail: str) -> dict[int, str] | None:
    """Return the users with such an address, or None if the account may not read addresses.

    The service's grants leave that column out, since only the operator's commands need it.
    """
    user = named_table(store.layout.prefix + "users_field_data", ("uid", "mail"))
    column = user.c.mail.collate("NOCASE") if store.database.is_sqlite else user.c.mail
    try:
        return dict(store.rows(select(user.c.uid, user.c.mail).where(column == mail)))
    except DatabaseError as error:
        if error.not_granted:
            return None
        raise
