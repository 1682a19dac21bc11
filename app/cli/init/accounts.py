"""The sidecar's database accounts: one that reads, and one that deletes for retention."""

import re
import secrets
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from app.cli.init.description import Description
from app.cli.init.installation import digest
from app.cli.init.storage import flowdrop_tables
from db.connection.url import format_url, read_login, with_password, without_password
from db.layout.resolve import LINKED_TABLES
from db.layout.tables import CORE_COLUMNS, OAUTH_COLUMNS
from db.tools.grants import (
    RequiredGrant,
    account_statements,
    drop_statement,
    entity_delete_grants,
    select_grant,
)
from db.tools.inventory import is_text_table

_PRUNER_SUFFIX = "_prune"
# Matches the accounts that `init` creates. Any other is the operator's, and is never altered.
_OUR_USER = re.compile(f"sidecar_[0-9a-f]{{8}}({_PRUNER_SUFFIX})?")


class DatabaseAccount(NamedTuple):
    url: str
    # The URL that follows from Drupal's connection, without its password.
    derived_url: str
    create: list[str]
    drop: str


class Accounts(NamedTuple):
    description: Description
    # The installation's name, which goes into the accounts' names.
    name: str
    # The URL options that reach the server as Drupal does.
    tls: Mapping[str, str]
    new_passwords: bool
    # What `derived_url` was last time, by user.
    earlier_urls: Mapping[str, str]

    def reader(self, current_url: str) -> DatabaseAccount | None:
        """Return the reading account, or None if `current_url` has one of the operator's own."""
        database = self.description["database"]
        # The consumers module can be there alone, and then lacks simple_oauth's columns.
        oauth = OAUTH_COLUMNS if database["prefix"] + "oauth2_token" in database["tables"] else ()
        names = (*CORE_COLUMNS, *oauth, *flowdrop_tables(self.description).values())
        grants = [select_grant(database["prefix"], name) for name in names]
        # Dry runs and `export --by record` read all that an erasure removes.
        grants += (RequiredGrant("SELECT", name) for name in self._text_tables())
        grants = list(dict.fromkeys(grants))
        return self._account("", current_url, [g for g in grants if g.table in database["tables"]])

    def pruner(self, current_url: str) -> DatabaseAccount | None:
        return self._account(
            _PRUNER_SUFFIX, current_url, list(dict.fromkeys(self._delete_grants()))
        )

    def _delete_grants(self) -> Iterator[RequiredGrant]:
        prefix = self.description["database"]["prefix"]
        yield select_grant(prefix, "key_value")
        served = flowdrop_tables(self.description)
        for name in (served["session"], served["message"]):
            yield from entity_delete_grants(prefix, prefix + name, {})
        removable = self._entity_tables(
            served["session"], served["message"], *LINKED_TABLES.values()
        )
        for table in self._text_tables():
            yield RequiredGrant("SELECT", table)
            if table in removable:
                yield RequiredGrant("DELETE", table)

    def _text_tables(self) -> list[str]:
        """Return the tables that can hold a conversation."""
        database = self.description["database"]
        named = {name for name in database["tables"] if is_text_table(database["prefix"], name)}
        return sorted(named | self._entity_tables(*self.description["storage"]))

    def _entity_tables(self, *types: str) -> set[str]:
        """Return the tables of those entity types that the site has, with their field tables."""
        database, storage = self.description["database"], self.description["storage"]
        names = {name for name in types if database["prefix"] + name in database["tables"]}
        for entity in (storage[name] for name in types if name in storage):
            fields = dict(entity["fields"]).values()
            names.update(entity.get("tables", ()), filter(None, (f["table"] for f in fields)))
        return {database["prefix"] + name for name in names}

    def _account(
        self, suffix: str, current_url: str, grants: list[RequiredGrant]
    ) -> DatabaseAccount | None:
        database = self.description["database"]
        user, password, name = read_login(current_url)
        if current_url and not _OUR_USER.fullmatch(user):
            return None
        is_edited = self.earlier_urls.get(user) not in (None, without_password(current_url))
        if name != database["name"] and not is_edited:
            user = password = ""  # An account with grants on the old database is not reused.
        identity = f"{self.name}.{database['name']}.{database['prefix']}"
        user = user or f"sidecar_{digest(identity)[:8]}{suffix}"
        if self.new_passwords or not password:
            # The suffix has every class of character that a server's password policy may require.
            password = secrets.token_urlsafe(24) + "-aA1"

        socket, client = database["socket"], database["client_host"]
        host, port = ("localhost", None) if socket else (database["host"], database["port"])
        if address := re.fullmatch(r"([^:]+):([0-9]+)", host):  # PDO accepts this too.
            host, port = address[1], int(address[2])
        options = {"unix_socket": socket} if socket else self.tls
        url = format_url(user, password, host.strip("[]"), port, database["name"], **options)
        return DatabaseAccount(
            with_password(current_url, password) if is_edited else url,
            without_password(url),
            account_statements(
                database["name"], user, client, password, grants, database["tables"]
            ),
            drop_statement(user, client),
        )
