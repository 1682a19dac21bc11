"""The least grants of the two accounts, from a site's description."""

from app.install.description import Description
from app.install.storage import flowdrop_tables
from db.layout.resolve import LINKED_TABLES
from db.layout.tables import CORE_COLUMNS, OAUTH_COLUMNS
from db.tools.grants import RequiredGrant, entity_delete_grants, mail_grant, select_grant
from db.tools.inventory import is_text_table


def reading_grants(description: Description) -> list[RequiredGrant]:
    prefix, tables = description["database"]["prefix"], description["database"]["tables"]
    # The consumers module can be there alone, and then lacks simple_oauth's columns.
    oauth = OAUTH_COLUMNS if prefix + "oauth2_token" in tables else ()
    names = (*CORE_COLUMNS, *oauth, *flowdrop_tables(description).values())
    grants = [select_grant(prefix, name) for name in names]
    # A run's status is read from its jobs, and dry runs read all that an erasure removes.
    grants += (RequiredGrant("SELECT", name) for name in _text_tables(description))
    return [grant for grant in dict.fromkeys(grants) if grant.table in tables]


def deleting_grants(description: Description) -> list[RequiredGrant]:
    prefix, served = description["database"]["prefix"], flowdrop_tables(description)
    own = (served["session"], served["message"])
    grants = [select_grant(prefix, "key_value"), mail_grant(prefix)]
    for name in own:
        grants += entity_delete_grants(prefix, prefix + name, {})
    removable = _entity_tables(description, *own, *LINKED_TABLES.values())
    for table in _text_tables(description):
        grants.append(RequiredGrant("SELECT", table))
        if table in removable:
            grants.append(RequiredGrant("DELETE", table))
    return list(dict.fromkeys(grants))


def _text_tables(description: Description) -> list[str]:
    """Return the tables that can hold a conversation."""
    database = description["database"]
    named = {name for name in database["tables"] if is_text_table(database["prefix"], name)}
    return sorted(named | _entity_tables(description, *description["storage"]))


def _entity_tables(description: Description, *types: str) -> set[str]:
    """Return the tables of those entity types that the site has, with their field tables."""
    database, storage = description["database"], description["storage"]
    names = {name for name in types if database["prefix"] + name in database["tables"]}
    for entity in (storage[name] for name in types if name in storage):
        fields = dict(entity["fields"]).values()
        names.update(entity.get("tables", ()), filter(None, (f["table"] for f in fields)))
    return {database["prefix"] + name for name in names}
