"""The `flowdrop-sidecar` command."""

import click

from app import __version__
from app.cli import compare, export, key, remove, serve
from app.cli.demo import command as demo
from app.cli.doctor import command as doctor
from app.cli.init import command as init
from app.cli.init import refresh
from app.cli.proxy_config import command as proxy_config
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


main.add_command(serve.serve)
main.add_command(demo.demo)
main.add_command(init.init)
main.add_command(refresh.refresh)
main.add_command(proxy_config.proxy_config)
main.add_command(doctor.doctor)
main.add_command(compare.compare)
main.add_command(key.key)
main.add_command(export.export)
main.add_command(remove.prune)
main.add_command(remove.erase)
