"""Gives SQLite, which the demo runs on, what our statements expect of MySQL."""

import json
import sqlite3
import zlib

# See `in_list`.
sqlite3.register_adapter(list, json.dumps)


def connect(path: str) -> sqlite3.Connection:
    connection = sqlite3.connect(path, check_same_thread=False)
    connection.create_function("crc32", 1, zlib.crc32, deterministic=True)
    return connection
