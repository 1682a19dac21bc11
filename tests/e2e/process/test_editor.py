"""A model of FlowDrop's editor, without its pauses, against real gunicorn."""

import random
import time
from concurrent.futures import ThreadPoolExecutor

from tests.support import contract
from tests.support.drupal import headers, message, messages_path
from tests.support.processes import COMMAND, eventually


class Editor:
    def __init__(self, sidecar, session):
        self._sidecar, self._path = sidecar, messages_path(session)
        self._cache = {}
        page = self._get("latest=true&limit=50")
        self.rows, self.status = page["data"], page["sessionStatus"]
        while page["hasOlder"]:
            page = self._get(f"before={self.rows[0]['sequenceNumber']}&limit=50")
            self.rows = page["data"] + self.rows

    def poll(self):
        page = self._get(f"since={self.rows[-1]['sequenceNumber']}")
        self.rows = self.rows + page["data"]
        self.status = page["sessionStatus"]
        return page

    def _get(self, query):
        """Revalidates as the browser does."""
        sent = headers("alice") | {"Content-Type": "application/json"}
        if query in self._cache:
            sent["If-None-Match"] = self._cache[query].headers["ETag"]
        reply = self._sidecar.fetch(f"{self._path}?{query}", sent)
        assert reply.status in (200, 304)
        if reply.status == 200:
            contract.check(reply.json)
            self._cache[query] = reply
        return self._cache[query].json


def test_no_row_is_missed_or_repeated_while_a_turn_is_written(site, serve):
    written = site.add_messages([message(2, number) for number in range(1, 131)])
    site.set_status(2, "running")
    sidecar = serve(command=(COMMAND, "serve", "--workers=2"))
    editors = [Editor(sidecar, 2) for _ in range(3)]

    def follow(editor):
        # The first finished status must come with the reply, or after it.
        eventually(lambda: not editor.poll()["hasMore"] and editor.status == "completed", 60)

    with ThreadPoolExecutor() as pool:
        following = [pool.submit(follow, editor) for editor in editors]
        chance, number = random.Random(1), 130
        for _ in range(200):
            number += chance.randint(1, 3)
            written.append(site.add_message(2, number))
            time.sleep(chance.random() / 100)
        site.set_status(2, "completed")
        for result in following:
            result.result()

    for editor in editors:
        assert [row["id"] for row in editor.rows] == written
    late = site.add_message(2, number + 1)
    assert [row["id"] for row in editors[0].poll()["data"]] == [late]
