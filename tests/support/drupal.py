"""The recorded site, loaded into a scratch database, and ways to change it as Drupal would."""

import hashlib
import json
import re
import secrets
import time
import uuid
from itertools import groupby
from pathlib import Path

import phpserialize
import pytest
from sqlalchemy import NullPool, create_engine, inspect, text
from sqlalchemy.exc import OperationalError

from db.connection.url import connect_arguments, parse_url
from db.drupal.config import unserialize

SITE = Path(__file__).parents[1] / "site"
CALLERS = json.loads((SITE / "callers.json").read_text())
ANSWERS = [json.loads(line) for line in (SITE / "answers.jsonl").read_text().splitlines()]
OAUTH_KEY = SITE / "oauth-public.pem"
ADMIN, ALICE, BOB, BLOCKED, BOSS, RITA = range(1, 7)

_STATEMENTS = (SITE / "site.sql").read_text().split(";\n")
_TABLES = {s.split("`")[1]: s for s in _STATEMENTS if s.startswith("CREATE")}
# One statement for all of a table's rows.
_INSERTS = {
    name: f"INSERT INTO {name} VALUES " + ", ".join(s.split(" VALUES ", 1)[1] for s in inserts)
    for name, inserts in groupby(
        (s for s in _STATEMENTS if s.startswith("INSERT")), lambda s: s.split("`")[1]
    )
}


def session_uuid(number):
    return f"5e551000-0000-4000-8000-{number:012}"


def messages_path(number, group="/playground"):
    return f"/api/flowdrop{group}/sessions/{session_uuid(number)}/messages"


def headers(caller):
    return {"Host": "127.0.0.1", **CALLERS[caller]}


def alice_under(seed, scheme="http"):
    """Alice's cookie header, under the name that Drupal derives from this seed."""
    name = "S" * (scheme == "https") + "SESS" + hashlib.sha256(seed.encode()).hexdigest()[:32]
    return {"Cookie": f"{name}={CALLERS['alice']['Cookie'].split('=')[1]}"}


def _for_sqlite(statement):
    if statement.startswith("INSERT"):
        escapes = {"n": "\n", "r": "\r", "'": "''"}
        return re.sub(r"\\(.)", lambda match: escapes.get(match[1], match[1]), statement)
    statement = re.sub(r",\n  (UNIQUE )?KEY .*[^,\n]| ENGINE=.*| AUTO_INCREMENT", "", statement)
    statement = re.sub(r" CHARACTER SET \w+ COLLATE \w+", "", statement)
    return re.sub(r"\w*int\(\d+\)( unsigned)?", "INTEGER", statement)


def _engine(url):
    arguments = {} if url.drivername == "sqlite" else connect_arguments(url)
    return create_engine(
        url.set(query={}), poolclass=NullPool, isolation_level="AUTOCOMMIT", connect_args=arguments
    )


class Drupal:
    def __init__(self, server_url, name=None):
        """Makes a database with a random name; it touches no other on the server."""
        url = parse_url(server_url)
        self.is_sqlite = url.drivername == "sqlite"
        self.name = name or f"flowdroptest{secrets.token_hex(6)}"
        self._users = []
        self._altered = True
        self._definitions, self._checksums = {}, {}
        if not self.is_sqlite:
            with _engine(url).connect() as connection:
                connection.exec_driver_sql(f"CREATE DATABASE {self.name} CHARACTER SET utf8mb4")
            url = url.set(database=self.name)
        self._url = url
        self.url = url.render_as_string(hide_password=False)
        self.engine = _engine(url)
        self._connection = self.engine.connect()
        self.reset()

    def reconnect(self):
        self._connection.invalidate()
        self._connection.close()
        self._connection = self.engine.connect()

    def reset(self):
        """Restores the recorded site, and touches only the tables that differ from it."""
        if self.is_sqlite:
            self._run("PRAGMA synchronous = OFF")
        else:
            self._run("SET sql_mode = 'NO_AUTO_VALUE_ON_ZERO'")
        if self._altered:
            self._restore_definitions()
            self._altered = False
        self._restore_rows()

    def _restore_definitions(self):
        intact = set()
        for name in inspect(self._connection).get_table_names():
            if not self.is_sqlite and self._definition(name) == self._definitions.get(name):
                intact.add(name)
            else:
                self._run(f"DROP TABLE {name}")
        for name, statement in _TABLES.items():
            if name not in intact:
                self._run(_for_sqlite(statement) if self.is_sqlite else statement)
                if not self.is_sqlite:
                    self._definitions[name] = self._definition(name)

    def _definition(self, name):
        return re.sub(r" AUTO_INCREMENT=\d+", "", self._run(f"SHOW CREATE TABLE {name}").one()[1])

    def _restore_rows(self):
        intact = {name for name, _ in self._read_checksums().items() & self._checksums.items()}
        self._run("BEGIN")
        for name in _TABLES:
            if name not in intact:
                self._run(f"DELETE FROM {name}")
                self._run(_for_sqlite(_INSERTS[name]) if self.is_sqlite else _INSERTS[name])
        self._run(f"UPDATE sessions SET timestamp = {int(time.time())}")
        self._run("COMMIT")
        self._checksums = self._read_checksums()

    def _read_checksums(self):
        """SQLite has none, so all of its tables count as changed."""
        if self.is_sqlite:
            return {}
        rows = self._run(f"CHECKSUM TABLE {', '.join(_TABLES)}")
        return {name.rpartition(".")[2]: checksum for name, checksum in rows}

    def _run(self, statement):
        return self._connection.exec_driver_sql(
            statement, execution_options={"no_parameters": True}
        )

    def close(self):
        self.reconnect()
        if not self.is_sqlite:
            for user in self._users:
                self.sql(f"DROP USER IF EXISTS {user}")
            self.sql(f"DROP DATABASE {self.name}")
        self._connection.close()

    def sql(self, statement, *rows, **values):
        self._altered |= statement.startswith(("ALTER", "CREATE T", "CREATE I", "DROP"))
        result = self._connection.execute(text(statement), list(rows) or values)
        return result.all() if result.returns_rows else None

    def value(self, statement, **values):
        return self.sql(statement, **values)[0][0]

    def insert(self, table, *rows):
        names = ", ".join(rows[0])
        marks = ", ".join(f":{name}" for name in rows[0])
        self.sql(f"INSERT INTO {table} ({names}) VALUES ({marks})", *rows)

    def account(self, *grants, password="s3cret-pässword"):
        """The URL of a new database account. Grants read like `SELECT ON *`."""
        user = f"flowdrop{secrets.token_hex(6)}"
        try:
            self.sql(f"CREATE USER {user} IDENTIFIED BY :password", password=password)
        except OperationalError:
            pytest.skip("the test account may not create users")
        self.drop_later(user)
        for grant in grants:
            self.sql(f"GRANT {grant} TO {user}")
        return self._url.set(username=user, password=password).render_as_string(False)

    def drop_later(self, user):
        self._users.append(user)

    def add_session(self, number, owner=ALICE, **columns):
        row = {"id": number, "uuid": session_uuid(number), "uid": owner, "status": "completed"}
        self.insert("flowdrop_session", row | {"workflow_id": "support_bot"} | columns)

    def add_message(self, session, number, **columns):
        return self.add_messages([message(session, number, **columns)])[0]

    def add_messages(self, rows):
        if rows:
            self.insert("flowdrop_session_message", *rows)
        return [row["uuid"] for row in rows]

    def set_status(self, session, status):
        self.sql("UPDATE flowdrop_session SET status = :s WHERE id = :id", s=status, id=session)

    def set_config(self, name, data):
        self.sql("DELETE FROM config WHERE name = :name", name=name)
        self.insert("config", {"collection": "", "name": name, "data": phpserialize.dumps(data)})

    def enable_modules(self, *names):
        stored = unserialize(self.value("SELECT data FROM config WHERE name = 'core.extension'"))
        self.set_config("core.extension", {"module": stored["module"] | dict.fromkeys(names, 0)})

    def set_languages(self, *prefixes):
        by_language = {"en": ""} | {prefix: prefix for prefix in prefixes}
        url = {"source": "path_prefix", "prefixes": by_language}
        self.set_config("language.negotiation", {"url": url})

    def ban(self, *addresses):
        self.enable_modules("ban")
        self.sql("CREATE TABLE IF NOT EXISTS ban_ip (iid INT, ip VARCHAR(40))")
        self.insert("ban_ip", *({"ip": address} for address in addresses))

    def set_role(self, role, *permissions, **data):
        self.set_config(f"user.role.{role}", {"permissions": list(permissions), **data})

    def give_role(self, uid, role):
        delta = self.value("SELECT COUNT(*) FROM user__roles WHERE entity_id = :uid", uid=uid)
        row = {"entity_id": uid, "revision_id": uid, "delta": delta, "roles_target_id": role}
        self.insert("user__roles", row)

    def set_maintenance(self, value=b"b:1;"):
        self.sql("UPDATE key_value SET value = :value WHERE collection = 'state'", value=value)

    def statements(self):
        return int(self.sql("SHOW GLOBAL STATUS LIKE 'Questions'")[0][1])

    def waits_for_a_table(self):
        waiting = "db = DATABASE() AND state LIKE 'Waiting for table%'"
        return self.value(f"SELECT COUNT(*) FROM information_schema.processlist WHERE {waiting}")

    def block(self, uid):
        self.sql("UPDATE users_field_data SET status = 0 WHERE uid = :uid", uid=uid)

    def log_out(self, uid):
        self.sql("DELETE FROM sessions WHERE uid = :uid", uid=uid)

    def add_index(self):
        self.sql("CREATE INDEX advised ON flowdrop_session_message (session_id, sequence_number)")

    def add_field_table(self, entity_type, table):
        self.sql(f"CREATE TABLE {table} (entity_id INT)")
        recorded = {name: {"fields": {"entity_id": {}}} for name in [table]}
        row = {"collection": "entity.storage_schema.sql", "value": phpserialize.dumps(recorded)}
        self.insert("key_value", row | {"name": f"{entity_type}.field_schema_data.{table[-8:]}"})

    def add_prefix(self, prefix):
        for table in inspect(self._connection).get_table_names():
            self.sql(f"ALTER TABLE {table} RENAME TO {prefix}{table}")


def message(session, number, metadata="[]", **columns):
    return {
        "uuid": str(uuid.uuid4()),
        "session_id": session,
        "sequence_number": number,
        "role": "assistant",
        "content": f"Row {number}",
        "timestamp": 1_768_813_413,
        "status": "completed",
        "metadata": json.dumps(metadata) if isinstance(metadata, dict) else metadata,
        **columns,
    }
