"""gunicorn with tuned defaults.

Runs in an interpreter of its own, which has imported nothing that gevent must patch first.
"""

import gc
import os
import pkgutil
import resource
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

from gunicorn.app.base import BaseApplication

_FACTORY = "app.factory:app_from_environment"


def command(bind: str, workers: int, factory: str = _FACTORY) -> list[str]:
    """Return the command line. `factory` builds the app, given a worker's connections."""
    # -P keeps the current directory, which may hold another `app`, off the import path.
    return [sys.executable, "-P", "-m", __name__, bind, str(workers), factory]


class Server(BaseApplication):
    def __init__(self, bind: str, workers: int, factory: str = _FACTORY) -> None:
        self._factory = factory
        self._options = {
            "bind": bind,
            "workers": workers,
            "worker_class": "app.server.worker.Worker",
            "worker_connections": _raise_file_limit(),
            "proc_name": "flowdrop-sidecar",
            "control_socket_disable": True,
            # Longer than the proxy files keep an idle connection, and short, as it delays shutdown.
            "keepalive": 3,
            "limit_request_field_size": 16 * 1024,
            # FLOWDROP_PROXY_HOPS alone decides whether X-Forwarded-Proto counts.
            "secure_scheme_headers": {},
            # A client's SCRIPT_NAME header could otherwise steer a proxied path to /metrics.
            "forwarder_headers": "",
            "logger_class": "app.server.worker.Logger",
            "on_starting": _share_metrics,
            "child_exit": _remove_worker_gauges,
            "on_exit": lambda _: shutil.rmtree(os.environ["PROMETHEUS_MULTIPROC_DIR"]),
        }
        super().__init__()

    def load_config(self) -> None:
        for name, value in self._options.items():
            self.cfg.set(name, value)

    def load(self) -> Any:
        # A full collection stops every request, and almost all that one allocates needs none.
        gc.set_threshold(10_000, 20, 100)
        app = pkgutil.resolve_name(self._factory)(self.cfg.worker_connections)
        gc.freeze()
        return app


def _raise_file_limit() -> int:
    """Raise the limit on open files, and return how many clients a worker can then hold."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    limit = 65536 if hard == resource.RLIM_INFINITY else min(hard, 65536)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, limit), hard))
    return limit - min(256, limit // 2)


def _share_metrics(_arbiter: object) -> None:
    os.environ["PROMETHEUS_MULTIPROC_DIR"] = tempfile.mkdtemp(prefix="flowdrop-metrics-")


def _remove_worker_gauges(_arbiter: object, worker: Any) -> None:
    # As prometheus_client's mark_process_dead, whose import would load ssl into the master.
    for gauges in Path(os.environ["PROMETHEUS_MULTIPROC_DIR"]).glob(f"gauge_live*_{worker.pid}.db"):
        gauges.unlink()


if __name__ == "__main__":
    Server(sys.argv[1], int(sys.argv[2]), sys.argv[3]).run()
