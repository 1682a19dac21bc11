"""Reads a server-sent event stream from a real socket."""

import json
from http.client import HTTPConnection

from tests.support import contract
from tests.support.drupal import headers, messages_path


class Stream:
    def __init__(self, port, session, query="", caller="alice", extra=None, group="/playground"):
        self._connection = HTTPConnection("127.0.0.1", port, timeout=30)
        sent = (headers(caller) if isinstance(caller, str) else caller) | (extra or {})
        path = f"{messages_path(session, group)}/stream?{query}"
        self._connection.request("GET", path, headers=sent)
        self.response = self._connection.getresponse()
        self.status = self.response.status

    def block(self):
        """The fields up to the next blank line, or None at the end. A comment has the name ''."""
        fields = {}
        while (line := self.response.readline()) != b"\n":
            if not line:
                return None
            name, _, value = line.decode().removesuffix("\n").partition(":")
            fields[name] = value.strip()
        return fields

    def event(self):
        """The next event's id and page, or None at the end."""
        while (fields := self.block()) is not None:
            if "data" in fields:
                page = json.loads(fields["data"])
                contract.check(page)
                return fields.get("id"), page
        return None

    def only_retries(self):
        return self.status == 200 and list(self.block()) == ["retry"] and self.block() is None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.response.close()
        self._connection.close()


def listeners(sidecar):
    lines = sidecar.fetch("/metrics").body.decode().splitlines()
    return sum(float(line.split()[1]) for line in lines if line.startswith("flowdrop_listeners"))
