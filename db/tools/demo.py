"""A SQLite file shaped like a Drupal site, with one logged-in user and one chat session."""

import json
import sqlite3
import time
import uuid
from pathlib import Path
from typing import Any

import phpserialize

from db.layout.tables import CORE_COLUMNS

SESSION_UUID = "de300000-0000-4000-8000-000000000001"
WORKFLOW = "support_bot"
UID = 2

_FLOWDROP_TABLES = """
CREATE TABLE flowdrop_session (
    id INTEGER PRIMARY KEY, uuid TEXT UNIQUE, workflow_id TEXT, status TEXT, uid INTEGER,
    metadata TEXT);
CREATE TABLE flowdrop_session_message (
    id INTEGER PRIMARY KEY, uuid TEXT UNIQUE, session_id INTEGER, role TEXT, content TEXT,
    timestamp INTEGER, status TEXT, sequence_number INTEGER, parent_message_id INTEGER,
    execution_id TEXT, node_id TEXT, metadata TEXT);
CREATE INDEX by_sequence ON flowdrop_session_message (session_id, sequence_number);
CREATE TABLE flowdrop_pipeline (
    id INTEGER PRIMARY KEY, parent_pipeline_id TEXT, root_pipeline_id TEXT);
INSERT INTO flowdrop_pipeline VALUES (1, NULL, '1'), (2, '1', '1');
"""


class DemoSite:
    def __init__(self, path: Path, sid: str) -> None:
        self._db = sqlite3.connect(path, isolation_level=None)
        self._db.execute("PRAGMA journal_mode = WAL")
        self._db.executescript(_FLOWDROP_TABLES)
        for table, columns in CORE_COLUMNS.items():
            self._db.execute(f"CREATE TABLE {table} ({', '.join(columns)})")
        role = phpserialize.dumps({"permissions": ["view own flowdrop_session"]})
        self._insert("config", collection="", name="user.role.authenticated", data=role)
        self._insert("users_field_data", uid=UID, name="demo", status=1, default_langcode=1)
        self._insert("sessions", sid=sid, uid=UID)
        self._insert("flowdrop_session", id=1, uuid=SESSION_UUID, workflow_id=WORKFLOW, uid=UID)
        self._count = 0

    def say(self, role: str, content: str, metadata: dict[str, Any], **columns: object) -> int:
        """Appends a message and returns its row id."""
        self._count += 1
        self._insert(
            "flowdrop_session_message",
            id=self._count,
            uuid=str(uuid.uuid4()),
            session_id=1,
            role=role,
            content=content,
            timestamp=int(time.time()),
            status="completed",
            sequence_number=self._count,
            metadata=json.dumps(metadata),
            **columns,
        )
        return self._count

    def set_status(self, status: str) -> None:
        self._db.execute("UPDATE flowdrop_session SET status = ?", (status,))

    def close(self) -> None:
        self._db.close()

    def _insert(self, table: str, **row: object) -> None:
        marks = ", ".join("?" * len(row))
        self._db.execute(
            f"INSERT INTO {table} ({', '.join(row)}) VALUES ({marks})", [*row.values()]
        )
