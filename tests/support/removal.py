"""Helpers for the tests of `prune` and `erase`."""

import json
import time

from tests.support.drupal import session_uuid

DAY = 86400


def ago(days):
    return None if days is None else int(time.time() - days * DAY)


def empty(site):
    for table in ("flowdrop_session", "flowdrop_session_message"):
        site.sql(f"DELETE FROM {table}")


def ids(*numbers):
    return [{"id": number, "uuid": session_uuid(number)} for number in numbers]


def logged(log, event):
    lines = (json.loads(line) for line in log.splitlines() if line.startswith("{"))
    return [line for line in lines if line["event"] == event]
