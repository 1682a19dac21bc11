"""The least that this stack can do: one route that runs SELECT 1.

It has the sidecar's own worker, pool and way of running a statement, and no checks, log or metrics.
"""

import os
import sys
from typing import Any

from app.server import Server


class Floor(Server):
    def load(self) -> Any:
        from flask import Flask
        from sqlalchemy import text

        from app.factory import open_site
        from app.settings import load_settings

        app = Flask(__name__)
        database = open_site(load_settings(os.environ)).database
        query = database.prepare(text("SELECT 1"))
        app.get("/healthz")(lambda: str(database.rows(query)[0][0]))
        return app


if __name__ == "__main__":
    Floor(sys.argv[2].removeprefix("--bind="), int(sys.argv[1])).run()
