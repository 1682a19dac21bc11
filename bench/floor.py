"""The least that this stack can do: a Flask route that runs SELECT 1, on the sidecar's own worker.

The plain floor uses SQLAlchemy in the ordinary way, on an autocommit pool. The bare floor has the
sidecar's own shortcut past it as well. Neither checks, logs or counts anything.
"""

import os
import sys
from typing import Any

from app.server.launcher import Server


class Floor(Server):
    def load(self) -> Any:
        from flask import Flask
        from sqlalchemy import create_engine, text

        from app.factory import open_site
        from app.settings import load_settings
        from db.connection.url import connect_arguments

        app = Flask(__name__)
        database = open_site(load_settings(os.environ)).database
        statement = text("SELECT 1")
        query = database.prepare(statement)
        engine = create_engine(
            database.url,
            connect_args=connect_arguments(database.url),
            isolation_level="AUTOCOMMIT",
            skip_autocommit_rollback=True,
            pool_size=8,
        )

        @app.get("/plain")
        def plain() -> str:
            with engine.connect() as connection:
                return str(connection.scalar(statement))

        @app.get("/healthz")
        def bare() -> str:
            return str(database.rows(query)[0][0])

        return app


if __name__ == "__main__":
    Floor(sys.argv[2].removeprefix("--bind="), int(sys.argv[1])).run()
