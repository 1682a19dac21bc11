import hashlib

from tests.support.client import bearer
from tests.support.drupal import ALICE, BOB, BOSS, CALLERS, RITA

_GRANTS = {"alice": ALICE, "bob": BOB, "boss": BOSS, "rita": RITA, "read-only": BOSS}
# Each key is its own name.
KEYS = ",".join(
    f"{uid}:{hashlib.sha256(name.encode()).hexdigest()}{':delete' * (name != 'read-only')}"
    for name, uid in _GRANTS.items()
)
PATH = "/api/v1/chatmessage/support_bot"


class Api:
    def __init__(self, client):
        self.client = client

    def request(self, method, query="", caller="boss", path=PATH, **options):
        sent = CALLERS[caller] if caller.startswith("token") else bearer(caller)
        return self.client.request(f"{path}?{query}", sent, method, **options)

    def list(self, query="", caller="boss"):
        response = self.request("GET", query, caller)
        assert response.status_code == 200, response.text
        return response.json

    def contents(self, query="", caller="boss"):
        return [row["content"] for row in self.list(query, caller)]

    def delete(self, query="", caller="boss"):
        response = self.request("DELETE", query, caller)
        assert response.status_code == 200, response.text
        assert response.json["raw"] == []
        return response.json["affected"]


def stored(site, table="flowdrop_session_message"):
    return {row[0] for row in site.sql(f"SELECT uuid FROM {table}")}
