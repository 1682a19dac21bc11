"""`demo`: the real server on a throw-away site, where a made-up conversation keeps going."""

import os
import secrets
import signal
import subprocess
import tempfile
from contextlib import closing, suppress
from itertools import count
from pathlib import Path

import click

from app.auth.cookie import login_key
from app.cli.common import bind_option
from app.cli.demo.app import COOKIE_NAME, KEY_VARIABLE, LOGIN_PATH, create_demo_app
from app.cli.demo.conversations import live_turn, write_past_weeks
from app.server import launcher
from app.settings.keys import ApiKey, key_entry
from db.tools.demo import SESSION_UUID, UID, DemoSite

_STEP_SECONDS = 1.5


@click.command()
@bind_option
def demo(bind: str) -> None:
    """Serve a throw-away SQLite site with made-up conversations."""
    cookie, key = secrets.token_urlsafe(24), secrets.token_urlsafe(24)
    with (
        tempfile.TemporaryDirectory(prefix="flowdrop-demo-") as folder,
        closing(DemoSite(Path(folder, "site.db"), login_key(cookie))) as site,
    ):
        write_past_weeks(site)
        for _ in live_turn(site, 0):
            pass
        # Drop the operator's FLOWDROP_ variables, which describe their real site.
        environment = {k: v for k, v in os.environ.items() if not k.startswith("FLOWDROP_")} | {
            "FLOWDROP_DATABASE_URL": f"sqlite:///{folder}/site.db",
            "FLOWDROP_DRUPAL_URL": "none",
            "FLOWDROP_COOKIE_NAME": COOKIE_NAME,
            "FLOWDROP_HISTORY_PAGES": "true",
            "FLOWDROP_API_KEYS": key_entry(key, ApiKey(UID, may_delete=False)),
            KEY_VARIABLE: key,
        }
        factory = f"{create_demo_app.__module__}:{create_demo_app.__name__}"
        with subprocess.Popen(launcher.command(bind, 1, factory), env=environment) as child:
            for stop in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
                signal.signal(stop, lambda *_: child.terminate())
            _print_directions(bind, cookie, key)
            steps = (step for number in count(1) for step in live_turn(site, number))
            while child.poll() is None:
                with suppress(subprocess.TimeoutExpired):
                    child.wait(_STEP_SECONDS)
                next(steps)
        raise SystemExit(child.returncode)


def _print_directions(bind: str, cookie: str, key: str) -> None:
    options = f"-b '{COOKIE_NAME}={cookie}'"
    url = f"http://{bind}/api/flowdrop/sessions/{SESSION_UUID}/messages"
    click.echo(
        f"This is a throw-away site with made-up messages. Ctrl-C removes it.\n\n"
        f"Open its history pages, logged in:\n  http://{bind}{LOGIN_PATH}/{cookie}\n\n"
        f"Poll it:\n  curl {options} '{url}?latest=true'\n\n"
        f"Watch the conversation go on:\n  curl -N {options} '{url}/stream'\n\n"
        f"Count its messages with Flowise's API:\n"
        f"  curl -H 'Authorization: Bearer {key}' http://{bind}/api/v1/stats/support_bot\n\n"
        f"Try the API at http://{bind}/docs\n"
    )
