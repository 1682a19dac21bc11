"""The `flowdrop-sidecar` command."""

import click

from app import __version__
from app.cli import compare, export, init, key, proxy_config, refresh, remove, serve
from app.cli.config import add_config_option
from app.cli.demo import command as demo
from app.cli.doctor import command as doctor
from app.settings.environment import describe_settings


def _settings_help() -> str:
    lines = ["\b", "Settings, from the environment:"]
    for name, default, meaning in describe_settings():
        line = f"  {name:<30}{meaning}"
        lines.append(f"{line} [{default}]" if default else line)
    return "\n".join(lines)


@click.group(epilog=_settings_help())
@click.version_option(__version__)
def main() -> None:
    """Answers FlowDrop's message poll straight from Drupal's database."""


for command in (demo.demo, init.init, refresh.refresh, key.key):
    main.add_command(command)
for command in (serve.serve, proxy_config.proxy_config, compare.compare):
    main.add_command(add_config_option(command))
# `export` needs the deleting account to find a user by their email address.
for command in (doctor.doctor, export.export, remove.prune, remove.erase):
    main.add_command(add_config_option(command, may_delete=True))
