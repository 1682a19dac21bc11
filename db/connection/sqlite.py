"""Gives SQLite, which the demo runs on, what our statements expect of MySQL."""

import json
import sqlite3
import zlib

# See `in_list`.
sqlite3.register_adapter(list, json.dumps)


def connect(path: str) -> sqlite3.Connection:
    connection = sqlite3.connect(path, check_same_thread=False)
    connection.create_function("crc32", 1, zlib.crc32, deterministic=True)
    # SQLite's own ways to join and replace turn bytes into text.
    connection.create_function("replace", 3, _replace, deterministic=True)
    connection.create_function("concat", -1, _concat, deterministic=True)
    return connection


def _concat(*parts: bytes | None) -> bytes | None:
    return None if None in parts else b"".join(filter(None, parts))


def _replace(value: bytes | None, old: bytes, new: bytes) -> bytes | None:
    return value and value.replace(old, new)
