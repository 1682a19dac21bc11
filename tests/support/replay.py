"""A stand-in for Drupal that replays the answers recorded for alice, or mirrors the app."""

import copy
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl

from tests.support.drupal import ANSWERS
from tests.support.model import page_of

_RECORDED = {answer["path"]: answer for answer in ANSWERS if answer["caller"] == "alice"}


def recorded_answer(path):
    """A question that was not recorded is answered from the recorded rows of its session."""
    if path in _RECORDED:
        return _RECORDED[path]["status"], _RECORDED[path].get("body", {})
    session, message, status, query = re.search(
        r"sessions/(.*)/messages(?:/([\w-]+)(/status)?)?\??(.*)", path
    ).groups()
    known = [answer for answer in _RECORDED.values() if session in answer["path"]]
    if not known or known[0]["status"] != 200:
        return known[0]["status"] if known else 404, {}
    by_id = {row["id"]: row for answer in known for row in answer["body"]["data"]}
    if message:
        keys = ("id", "status", "sequenceNumber", "timestamp") if status else by_id[message]
        return 200, {"success": True, "data": {key: by_id[message][key] for key in keys}}
    rows = sorted(by_id.values(), key=lambda row: row["sequenceNumber"])
    asked = {key: int(value) for key, value in parse_qsl(query) if value.isdigit()}
    asked |= {"limit": max(1, asked.get("limit", 100)), "latest": "latest" in query}
    data, has_older = page_of(rows, **asked)
    flags = {"data": data, "hasMore": len(data) == asked["limit"], "hasOlder": has_older}
    return 200, known[0]["body"] | flags


class Replay(ThreadingHTTPServer):
    """`alter(path, status, body)` may change the body in place, and may return another status.

    With a `client`, it gives that app's current answer to the caller instead of a recorded one.
    With `raw` set, it sends just these bytes.
    """

    request_queue_size = 64

    def __init__(self, alter=lambda *_: None, headers=(), client=None, tls=None):
        self.alter, self.client, self.raw = alter, client, None
        self.headers = {"Content-Type": "application/json", **dict(headers)}
        self.requests, self.paths = [], []
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def answer(self, path, headers):
        if "/messages" not in path:
            return 404, {}
        if self.client is None:
            return copy.deepcopy(recorded_answer(path))
        sent = {name: value for name, value in headers.items() if name != "X-FlowDrop-Confirm"}
        response = self.client.request(path, sent)
        return response.status_code, response.json

    def handle_error(self, *_):
        """A client may hang up on a late or large answer."""

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.headers)
        self.server.paths.append(self.path)
        if self.server.raw:
            self.wfile.write(self.server.raw)
            return
        status, body = self.server.answer(self.path, self.headers)
        status = self.server.alter(self.path, status, body) or status
        self.send_response(status)
        for header in self.server.headers.items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    do_OPTIONS = do_GET

    def log_message(self, *_):
        pass
