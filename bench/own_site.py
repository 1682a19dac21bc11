"""The sidecar beside your own Drupal. It only reads, on 8 connections."""

import json
import os
import tempfile
from pathlib import Path
from statistics import median
from urllib.parse import urlsplit

from app.cli.common import connected_site, settings_from_environment
from app.cli.site_client import Login, SiteClient
from bench.rig import WORKERS, require, table, wrk
from db.tools.diagnostics import recent_sessions
from tests.support.processes import COMMAND, Sidecar

_CONNECTIONS = 8


def compare(url: str, cookie: str, rounds: int, seconds: int) -> None:
    settings = settings_from_environment()
    drupal = SiteClient(settings, url, None, Login(cookie))
    with connected_site(settings) as site:
        uid = drupal.caller(site).uid
        sessions = recent_sessions(site.current().store, uid, own=True, count=20)
    paths = [f"/api/flowdrop/playground/sessions/{uuid}/messages" for uuid in sessions]
    replies = {
        path: drupal.request(f"{path}?latest=true&limit=50", drupal.login_headers())
        for path in paths
    }
    require(
        not any(r.from_sidecar for r in replies.values()), "that URL must reach Drupal directly"
    )
    pages = {
        path: json.loads(reply.body)["data"]
        for path, reply in replies.items()
        if reply.status == 200
    }
    require(any(pages.values()), "Drupal served no message to that cookie")
    path = max(pages, key=lambda each: len(pages[each]))
    last = pages[path][-1]["sequenceNumber"]
    queries = {
        "Empty poll": f"since={last}",
        "One new row": f"since={last - 1}&limit=1",
        f"Page of {len(pages[path])}": "latest=true&limit=50",
    }

    given = {
        k.removeprefix("FLOWDROP_"): v for k, v in os.environ.items() if k.startswith("FLOWDROP_")
    }
    command = (COMMAND, "serve", f"--workers={WORKERS}")
    origin = urlsplit(url)._replace(path="").geturl()
    rows = []
    with (
        tempfile.TemporaryDirectory() as folder,
        Sidecar(Path(folder), command, **given | {"DRUPAL_URL": "none"}) as sidecar,
    ):
        for name, query in queries.items():
            requests = [(f"{drupal.base_path}{path}?{query}", drupal.login_headers())]
            servers = (origin, f"http://127.0.0.1:{sidecar.port}")
            pairs = [
                [wrk(server, requests, seconds, _CONNECTIONS).per_second for server in servers]
                for _ in range(rounds)
            ]
            speeds = (f"{median(column):,.0f}" for column in zip(*pairs, strict=True))
            rows.append((name, *speeds, f"{median(ours / theirs for theirs, ours in pairs):.1f}"))
    table("Requests a second beside Drupal", ("", "Drupal", "Sidecar", "Ratio"), rows)
