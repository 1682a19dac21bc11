"""The database accounts: their URLs in the environment files, and the SQL that creates them."""

import re
import secrets
from collections.abc import Mapping
from typing import Any

from app.install.record import ACCOUNT, READ_URL, UNINSTALL, WRITE_URL, Record, short_hash
from app.settings.environment_file import EnvironmentFile
from db.connection.url import format_url, read_login, with_password
from db.tools.grants import RequiredGrant, account_statements, drop_statement

_SUFFIXES = {READ_URL: "", WRITE_URL: "_prune"}
# Matches the accounts that `init` creates. Any other is the operator's, and is never altered.
_OUR_USER = re.compile("sidecar_[0-9a-f]{8}(_prune)?")


def is_ours(url: str) -> bool:
    return bool(_OUR_USER.fullmatch(read_login(url).user))


class Accounts:
    """Changes the environment files in memory. A URL is written only if there is a reason to."""

    def __init__(
        self,
        record: Record,
        database: Mapping[str, Any],
        tls: Mapping[str, str],
        files: Mapping[str, EnvironmentFile],
    ) -> None:
        self._record, self._database, self._tls = record, database, tls
        # The file that holds each account, by the account's variable.
        self._files = files
        # The statements that create each account in use, by its user.
        self._created: dict[str, list[str]] = {}

    def add(
        self, variable: str, grants: list[RequiredGrant], new_password: bool, has_moved: bool
    ) -> None:
        database, file = self._database, self._files[variable]
        url = file.variables.get(variable, "")
        if url and not is_ours(url):
            return
        user, password, name = read_login(url)
        if not url or (has_moved and name != database["name"]):
            # An account with grants on the old database is not reused.
            identity = f"{self._record.name}.{database['name']}.{database['prefix']}"
            user, password = f"sidecar_{short_hash(identity, 8)}{_SUFFIXES[variable]}", ""
        if new_password or not password:
            # The suffix has every class of character that a server's password policy may require.
            password = secrets.token_urlsafe(24) + "-aA1"
        if not url or has_moved:
            file.set(variable, self.drupals_url(user, password))
        for other_file, other_variable, other_url in self._urls():  # They may share this account.
            login = read_login(other_url)
            if login.user == user and login.password != password:
                other_file.set(other_variable, with_password(other_url, password))
        self._created[user] = account_statements(
            database["name"], user, database["client_host"], password, grants, database["tables"]
        )

    def remove(self, variable: str) -> None:
        if is_ours(self._files[variable].variables.get(variable, "")):
            self._files[variable].set(variable, "")

    def drupals_url(self, user: str, password: str) -> str:
        """Return the URL that reaches the database as Drupal does."""
        database, socket = self._database, self._database["socket"]
        host, port = ("localhost", None) if socket else (database["host"], database["port"])
        if address := re.fullmatch(r"([^:]+):([0-9]+)", host):  # PDO accepts this too.
            host, port = address[1], int(address[2])
        options = {"unix_socket": socket} if socket else self._tls
        return format_url(user, password, host.strip("[]"), port, database["name"], **options)

    def ever_created(self) -> tuple[tuple[str, str], ...]:
        current = ((user, self._database["client_host"]) for user in self._created)
        return tuple(dict.fromkeys((*self._record.accounts, *current)))

    def render(self) -> dict[str, str]:
        create = [line for statements in self._created.values() for line in statements]
        drop = {account: drop_statement(*account) for account in self.ever_created()}
        urls = " ".join(url for _, _, url in self._urls())
        create += (line for (user, _), line in drop.items() if not re.search(rf"\b{user}\b", urls))
        nothing = ["-- The sidecar uses an account of your own."]
        return {
            ACCOUNT: "\n".join(create or nothing) + "\n",
            UNINSTALL: "\n".join(drop.values() or nothing) + "\n",
        }

    def _urls(self) -> list[tuple[EnvironmentFile, str, str]]:
        return [
            (file, variable, file.variables.get(variable, ""))
            for file in self._files.values()
            for variable in (READ_URL, WRITE_URL)
        ]
