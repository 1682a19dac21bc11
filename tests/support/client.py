"""The app in this process, asked as one of the recorded callers."""

from sqlalchemy import text

from app.factory import create_app
from app.settings import load_settings
from tests.support.drupal import headers, messages_path
from tests.support.processes import environment

# What the proxy files send with a poll.
PROXIED = {"X-FlowDrop-Can-Fall-Back": "1", "X-FlowDrop-Marker": "secret|http"}


class Client:
    def __init__(self, **settings):
        self.settings = load_settings(environment(**settings))
        self.app = create_app(self.settings)
        self._client = self.app.test_client(use_cookies=False)

    def request(self, path, caller="alice", method="GET", extra=None, **options):
        """`caller` is a name in callers.json, or headers."""
        sent = headers(caller) if isinstance(caller, str) else {"Host": "127.0.0.1", **caller}
        options = {"buffered": True, **options}
        return self._client.open(path, method=method, headers=sent | (extra or {}), **options)

    def status(self, session, caller="alice"):
        return self.request(messages_path(session), caller).status_code

    def page(self, session, query="", caller="alice"):
        response = self.request(f"{messages_path(session)}?{query}", caller)
        assert response.status_code == 200, response.text
        return response.json

    @property
    def store(self):
        return self.app.extensions["site"].current().store

    def forget_config(self):
        """Has the next request read the layout and the config again."""
        self.app.extensions["site"]._expires = 0

    def server_counter(self, name, pool=0):
        """The server's own count for the one connection that serial requests share."""
        database = self.app.extensions["databases"][pool]
        rows = database.rows(text("SHOW SESSION STATUS LIKE :name"), name=name)
        return sum(int(value) for _, value in rows)

    def close(self):
        for database in self.app.extensions["databases"]:
            database.close()


def numbers(page):
    return [row["sequenceNumber"] for row in page["data"]]


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def answerer(response):
    """Who answers: "ours", "drupal" through the sidecar, or the "proxy" by its fall-back."""
    if response.status_code == 424:
        return "proxy"
    return "ours" if "X-FlowDrop-Sidecar" in response.headers else "drupal"
