import os
import platform
import tempfile
from contextlib import closing
from pathlib import Path

import click

from bench import confirm, data, history, neighbours, own_site, polls, prune, streams, tabs, turns
from bench.rig import Rig, raise_file_limit, require
from tests.support.drupal import Drupal
from tests.support.mysqld import private_server
from tests.support.processes import find_program

PARTS = (
    "turns",
    "tabs",
    "confirm",
    "polls",
    "sizes",
    "neighbours",
    "streams",
    "history",
    "prune",
    "soak",
)


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(PARTS))
@click.option("--rounds", default=3, show_default=True, type=click.IntRange(1, 50))
@click.option("--seconds", default=3, show_default=True, type=click.IntRange(1, 60))
@click.option(
    "--drupal-url", help="Instead, compare with this Drupal, whose database is in the settings."
)
@click.option("--cookie", envvar="FLOWDROP_CHECK_COOKIE", help="A login there, as NAME=VALUE.")
@click.option("--run", "run_id", type=int, help="A run there. Default: that of the newest reply.")
@click.option("--baseline", help="Another installation's command, to run beside polls and tabs.")
def main(
    parts: tuple[str, ...],
    rounds: int,
    seconds: int,
    drupal_url: str,
    cookie: str,
    run_id: int | None,
    baseline: str | None,
) -> None:
    """Runs the named parts, or all of them, and prints Markdown tables."""
    require(find_program("wrk"), "it needs wrk")
    if drupal_url:
        require(cookie, "--drupal-url needs --cookie or FLOWDROP_CHECK_COOKIE")
        own_site.compare(drupal_url, cookie, run_id, rounds, seconds)
        return
    require(find_program("mariadbd"), "it needs mariadbd")
    raise_file_limit()
    options = ("--innodb-buffer-pool-size=2G", "--innodb-log-file-size=512M")
    with (
        tempfile.TemporaryDirectory(prefix="flowdrop-bench-") as folder,
        private_server(find_program("mariadbd"), *options) as server,
        closing(Drupal(server.url)) as site,
    ):
        version = site.value("SELECT VERSION()")
        print(f"{os.cpu_count()} cores, Python {platform.python_version()}, {version}", flush=True)
        if not parts or set(parts) - {"history", "prune"}:
            data.grow(site)
            site.add_index()
        rig = Rig(server, site, Path(folder))
        run = {
            "turns": lambda: turns.turns(rig),
            "polls": lambda: polls.polls(rig, rounds, seconds, baseline),
            "sizes": lambda: polls.sizes(rig, rounds, seconds),
            "tabs": lambda: tabs.tabs(rig, rounds, baseline),
            "confirm": lambda: confirm.confirm(rig, rounds, seconds),
            "neighbours": lambda: neighbours.neighbours(rig),
            "streams": lambda: streams.streams(rig),
            "history": lambda: history.history(server.url, Path(folder)),
            "prune": lambda: prune.prune(server.url),
            "soak": lambda: polls.soak(rig, minutes=5),
        }
        for part in parts or PARTS:
            run[part]()


main()
