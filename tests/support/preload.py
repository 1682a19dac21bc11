"""Does once, in the process that servers are forked from, what each would do as it starts."""

import importlib
import os
import tempfile

import gevent.events

# Otherwise gevent reads every installed package's entry points, for each module that it patches.
gevent.events.notify_and_call_entry_points = gevent.events.notify

with tempfile.TemporaryDirectory() as folder:
    # prometheus_client decides on import whether workers share their metrics.
    os.environ["PROMETHEUS_MULTIPROC_DIR"] = folder
    for name in ("app.factory", "app.server.worker", "gevent.monkey", "sqlalchemy.dialects.sqlite"):
        importlib.import_module(name)

importlib.import_module("app.pages.render").load_templates()
