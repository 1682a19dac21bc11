"""Prometheus metrics. With PROMETHEUS_MULTIPROC_DIR set, as `serve` does, they span all workers."""

import math
import os

from prometheus_client import (
    REGISTRY,
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    generate_latest,
)
from prometheus_client.multiprocess import MultiProcessCollector

from app.observability.logs import log
from db.layout.resolve import Layout
from db.site import Site

REQUEST_SECONDS = Histogram(
    "flowdrop_request_seconds",
    "Time until the response's headers, by route and status.",
    ("route", "status"),
    buckets=(0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5),
)
FALL_BACKS = Counter("flowdrop_hand_overs", "Requests left to Drupal on purpose.", ("reason",))
CONFIRMATIONS = Counter("flowdrop_confirmations", "What Drupal said when asked.", ("result",))
DATABASE_ERRORS = Counter("flowdrop_database_errors", "Requests that the database failed.")
LISTENERS = Gauge("flowdrop_listeners", "Open streams and long polls.", multiprocess_mode="livesum")


_HAS_INDEX = Gauge(
    "flowdrop_sequence_index",
    "Whether the message table has the advised index.",
    multiprocess_mode="livemostrecent",
)


def watch_index(site: Site) -> None:
    """Report whether the message table has its index, at first and after each change."""
    _HAS_INDEX.set(math.nan)  # Unknown until the database has answered.
    site.on_layout = _report_index


def _report_index(layout: Layout) -> None:
    _HAS_INDEX.set(layout.sequence_index is not None)
    if layout.sequence_index is None:
        log.warning("index_missing", table=layout.message.name, remedy="Run doctor for the DDL.")


def exposition() -> bytes:
    if "PROMETHEUS_MULTIPROC_DIR" not in os.environ:
        return generate_latest(REGISTRY)
    registry = CollectorRegistry()
    MultiProcessCollector(registry)  # type: ignore[no-untyped-call]
    return generate_latest(registry)
