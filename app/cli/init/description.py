"""Gets a site's description from the PHP script that boots Drupal."""

import json
import re
import shutil
import subprocess
from importlib.resources import files
from pathlib import Path
from typing import Any

import click

Description = dict[str, Any]

_TIMEOUT_SECONDS = 300


def script() -> str:
    return files(__package__).joinpath("describe-site.php").read_text(encoding="utf-8")


def describe_site(root: Path, url: str, php: str) -> Description:
    docroot = _find_docroot(root)
    program = shutil.which(php)
    if program is None:
        raise click.ClickException(
            f"Cannot find PHP ({php}). Name it with --php-binary. Or run the script from"
            " `flowdrop-sidecar init --print-script` where Drupal runs, and pass --from."
        )
    command = [program, "-d", "display_errors=stderr", "--", str(docroot), url]
    try:
        done = subprocess.run(
            command, input=script().encode(), capture_output=True, timeout=_TIMEOUT_SECONDS
        )
    except subprocess.TimeoutExpired:
        raise click.ClickException(f"Drupal did not boot in {_TIMEOUT_SECONDS} s.") from None
    return parse_description(
        done.stdout.decode(errors="replace"), done.stderr.decode(errors="replace")
    )


def parse_description(output: str, errors: str = "") -> Description:
    start = re.search(r'\{\s*"flowdrop_sidecar": ?1\b', output)
    if start is None:
        said = (errors or output).strip()[:500] or "(nothing)"
        raise click.ClickException(
            f"Drupal did not boot, or this is not the script's output: {said}"
        )
    try:
        description: Description = json.JSONDecoder().raw_decode(output, start.start())[0]
    except ValueError as error:
        raise click.ClickException(f"The script's output is cut off or damaged: {error}") from None
    if "error" in description:
        raise click.ClickException(
            f"Drupal did not boot: {description['error']}\n"
            "Check that the site is installed, that --url is its public URL, and that this user"
            " can read settings.php and reach the database."
        )
    return description


def _find_docroot(root: Path) -> Path:
    for folder in (root, root / "web", root / "docroot"):
        if (folder / "autoload.php").is_file() and (folder / "core/lib/Drupal.php").is_file():
            return folder.resolve()
    raise click.ClickException(f"{root} is not a Drupal root: it has no core/ and autoload.php.")
