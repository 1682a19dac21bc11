import os
import platform
import tempfile
from contextlib import closing
from pathlib import Path

import click

from bench import data, export, polls, streams
from bench.rig import Rig, require
from tests.support.drupal import Drupal
from tests.support.mysqld import private_server
from tests.support.processes import find_program

PARTS = ("polls", "sizes", "export", "streams", "soak")


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(PARTS))
@click.option("--rounds", default=5, show_default=True, type=click.IntRange(1, 50))
@click.option("--seconds", default=3, show_default=True, type=click.IntRange(1, 60))
def main(parts: tuple[str, ...], rounds: int, seconds: int) -> None:
    """Runs the named parts, or all of them, and prints Markdown tables."""
    require(find_program("mariadbd") and find_program("wrk"), "it needs mariadbd and wrk")
    with (
        tempfile.TemporaryDirectory(prefix="flowdrop-bench-") as folder,
        private_server(find_program("mariadbd"), "--innodb-buffer-pool-size=1G") as server,
        closing(Drupal(server.url)) as site,
    ):
        version = site.value("SELECT VERSION()")
        print(f"{os.cpu_count()} cores, Python {platform.python_version()}, {version}", flush=True)
        data.grow(site)
        site.add_index()
        rig = Rig(site, Path(folder))
        run = {
            "polls": lambda: polls.polls(rig, rounds, seconds),
            "sizes": lambda: polls.sizes(rig, rounds, seconds),
            "export": lambda: export.export(rig),
            "streams": lambda: streams.streams(rig),
            "soak": lambda: polls.soak(rig, minutes=5),
        }
        for part in parts or PARTS:
            run[part]()


main()
