"""`demo`: the real server on a throw-away site, where a made-up conversation keeps going."""

import os
import secrets
import signal
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import closing, suppress
from itertools import count
from pathlib import Path

import click

from app.auth.cookie import login_key
from app.cli.common import bind_option
from app.server import launcher
from db.tools.demo import SESSION_UUID, DemoSite

_COOKIE_NAME = "SESSdemo"
_STEP_SECONDS = 1.5
_WORKFLOW = {"id": "support_bot", "label": "Support bot", "icon": "mdi:graph"}
_LOOKUP = {"id": "lookup", "label": "Order lookup"}
_TOOL = {"id": "tool", "label": "Tool", "color": "info", "variant": "outline"}
_EXCHANGES = (
    ("Where is order {}?", "It left the warehouse today and should arrive on Thursday."),
    ("Can I still change the address on order {}?", "Yes, until noon. What is the new address?"),
    ("Please send me the invoice for order {}.", "Done. It is on its way to your inbox."),
)


@click.command()
@bind_option
def demo(bind: str) -> None:
    """Serve a throw-away SQLite site with made-up conversations."""
    cookie = secrets.token_urlsafe(24)
    with (
        tempfile.TemporaryDirectory(prefix="flowdrop-demo-") as folder,
        closing(DemoSite(Path(folder, "site.db"), login_key(cookie))) as site,
    ):
        for _ in _turn(site, 0):
            pass
        # The operator's own settings describe another site.
        environment = {k: v for k, v in os.environ.items() if not k.startswith("FLOWDROP_")} | {
            "FLOWDROP_DATABASE_URL": f"sqlite:///{folder}/site.db",
            "FLOWDROP_COOKIE_NAME": _COOKIE_NAME,
        }
        with subprocess.Popen(launcher.command(bind, 1), env=environment) as child:
            for stop in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
                signal.signal(stop, lambda *_: child.terminate())
            _print_directions(bind, cookie)
            steps = (step for number in count(1) for step in _turn(site, number))
            while child.poll() is None:
                with suppress(subprocess.TimeoutExpired):
                    child.wait(_STEP_SECONDS)
                next(steps)
        raise SystemExit(child.returncode)


def _print_directions(bind: str, cookie: str) -> None:
    options = f"-b '{_COOKIE_NAME}={cookie}'"
    url = f"http://{bind}/api/flowdrop/sessions/{SESSION_UUID}/messages"
    click.echo(
        f"This is a throw-away site with made-up messages. Ctrl-C removes it.\n\n"
        f"Poll it:\n  curl {options} '{url}?latest=true'\n\n"
        f"Watch the conversation go on:\n  curl -N {options} '{url}/stream'\n\n"
        f"Browse the API at http://{bind}/docs\n"
    )


def _turn(site: DemoSite, number: int) -> Iterator[None]:
    """Writes one exchange, pausing after each step."""
    sample, reply = _EXCHANGES[number % len(_EXCHANGES)]
    order = 4711 + number
    site.set_status("running")
    asked = site.say("user", sample.format(order), {"origin": "user"})
    yield
    trace = {"level": "info", "duration": 182, "hierarchy": [_WORKFLOW, _LOOKUP], "tags": [_TOOL]}
    site.say("log", f"Fetched order {order}", trace, execution_id="2", node_id="http_request.1")
    yield
    shown = {"origin": "workflow", "hierarchy": [_WORKFLOW]}
    site.say("assistant", reply, shown, execution_id="1", parent_message_id=asked)
    site.set_status("completed")
    yield
