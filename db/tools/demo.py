"""A SQLite file shaped like a Drupal site, with one user logged in who may view every session."""

import json
import sqlite3
import uuid
from collections import Counter
from pathlib import Path
from typing import Any

import phpserialize

from db.layout.tables import CORE_COLUMNS

SESSION_UUID = "de300000-0000-4000-8000-000000000001"
FIRST_MESSAGE_UUID = "de300000-0000-4000-8000-000000000002"
LIVE_SESSION = 1
UID = 2
USERS = {UID: "demo"} | {uid: f"customer{uid}" for uid in range(3, 40)}

_FLOWDROP_TABLES = """
CREATE TABLE flowdrop_session (
    id INTEGER PRIMARY KEY, uuid TEXT UNIQUE, workflow_id TEXT, status TEXT, uid INTEGER,
    metadata TEXT, name TEXT, changed INTEGER);
CREATE TABLE flowdrop_session_message (
    id INTEGER PRIMARY KEY, uuid TEXT UNIQUE, session_id INTEGER, role TEXT, content TEXT,
    timestamp INTEGER, status TEXT, sequence_number INTEGER, parent_message_id INTEGER,
    execution_id TEXT, node_id TEXT, metadata TEXT);
CREATE INDEX by_sequence ON flowdrop_session_message (session_id, sequence_number);
CREATE TABLE flowdrop_pipeline (
    id INTEGER PRIMARY KEY, parent_pipeline_id TEXT, root_pipeline_id TEXT, status TEXT);
"""


class DemoSite:
    def __init__(self, path: Path, sid: str) -> None:
        self._db = sqlite3.connect(path, isolation_level=None)
        self._db.execute("PRAGMA journal_mode = WAL")
        self._db.execute("PRAGMA synchronous = OFF")
        self._db.executescript(_FLOWDROP_TABLES)
        for table, columns in CORE_COLUMNS.items():
            self._db.execute(f"CREATE TABLE {table} ({', '.join(columns)})")
        role = phpserialize.dumps({"permissions": ["view any flowdrop_session"]})
        self._insert("config", collection="", name="user.role.authenticated", data=role)
        for uid, name in USERS.items():
            self._insert("users_field_data", uid=uid, name=name, status=1, default_langcode=1)
        self._insert("sessions", sid=sid, uid=UID)
        self.add_session("A conversation that keeps going", "support_bot", UID, SESSION_UUID)
        self._numbers: Counter[int] = Counter()

    def add_session(self, name: str, workflow: str, owner: int, fixed_uuid: str = "") -> int:
        """Add a session, and return its row id."""
        row = {"name": name, "workflow_id": workflow, "uid": owner}
        return self._insert("flowdrop_session", uuid=fixed_uuid or str(uuid.uuid4()), **row)

    def add_run(self) -> int:
        """Add a run, and return its row id."""
        return self._insert("flowdrop_pipeline", status="pending")

    def say(self, session: int, metadata: dict[str, Any], **columns: object) -> None:
        """Append a message."""
        self._numbers[session] += 1
        is_first = (session, self._numbers[session]) == (LIVE_SESSION, 1)
        self._insert(
            "flowdrop_session_message",
            uuid=FIRST_MESSAGE_UUID if is_first else str(uuid.uuid4()),
            session_id=session,
            sequence_number=self._numbers[session],
            metadata=json.dumps(metadata),
            **columns,
        )

    def set_run_status(self, run: int, status: str) -> None:
        self._db.execute("UPDATE flowdrop_pipeline SET status = ? WHERE id = ?", (status, run))

    def set_status(self, session: int, status: str, second: int) -> None:
        update = "UPDATE flowdrop_session SET status = ?, changed = ? WHERE id = ?"
        self._db.execute(update, (status, second, session))

    def close(self) -> None:
        self._db.close()

    def _insert(self, table: str, **row: object) -> int:
        marks = ", ".join("?" * len(row))
        statement = f"INSERT INTO {table} ({', '.join(row)}) VALUES ({marks})"
        return self._db.execute(statement, [*row.values()]).lastrowid or 0
