"""Runs the PHP script that boots Drupal, as the user who owns the site."""

import os
import pwd
import shutil
import subprocess
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any

import click

from app.install.description import Description, database_label, parse_description

_TIMEOUT_SECONDS = 300


def script() -> str:
    return files(__package__).joinpath("describe-site.php").read_text(encoding="utf-8")


def describe_site(root: str, urls: Sequence[str], php: str, user: str | None) -> Description:
    """Boot the site under each URL, and refuse URLs that lead to different sites."""
    docroot = _find_docroot(Path(root))
    program = shutil.which(php)
    if program is None:
        raise click.ClickException(
            f"Cannot find PHP ({php}). Name it with --php-binary. Or run the script from"
            " `flowdrop-sidecar init --print-script` where Drupal runs, and pass --from."
        )
    program = str(Path(program).absolute())
    described, sites = [], {}
    for url in urls or ["http://localhost"]:
        command = [program, "-d", "display_errors=stderr", "--", str(docroot), url]
        uid = _find_user(user) if user else _site_owner(docroot, command)
        done = _run(command, uid)
        if not done.stdout.strip():
            said = done.stderr.decode(errors="replace").strip()[:500] or "(nothing)"
            raise click.ClickException(f"PHP ended with status {done.returncode}, and said: {said}")
        description = parse_description(done.stdout)
        described.append(description)
        site = f"{description['site_path']}, on the database {database_label(description)}"
        sites[site] = url
    if len(sites) > 1:
        lines = (f"\n  {url} is {site}" for site, url in sites.items())
        raise click.ClickException(
            f"These URLs lead to different sites. Run init once for each.{''.join(lines)}"
        )
    # Keep the path as it was given. PHP resolves a `current` symbolic link, which would tie the
    # paths of key files to one deployment.
    return described[0] | {"docroot": str(docroot)}


def _find_docroot(root: Path) -> Path:
    for folder in (root, root / "web", root / "docroot"):
        if all(os.access(folder / n, os.F_OK) for n in ("autoload.php", "core/lib/Drupal.php")):
            return folder
    raise click.ClickException(f"{root} is not a Drupal root: it has no core/ and autoload.php.")


def _find_user(name: str) -> int:
    try:
        uid = int(name) if name.isdecimal() else pwd.getpwnam(name).pw_uid
    except KeyError:
        raise click.ClickException(f"--php-user: there is no user {name}.") from None
    if os.geteuid() not in (0, uid):
        raise click.ClickException("--php-user works only when you are root.")
    return uid


def _site_owner(docroot: Path, command: list[str]) -> int:
    """Return the uid under which to boot the site.

    If we are root, that is the owner of its files, so that its code does not get our privileges.
    """
    if os.geteuid() != 0:
        return os.geteuid()
    owners = {
        f"sites/{folder.parent.name}": folder.stat().st_uid
        for folder in docroot.glob("sites/*/files")
        if folder.is_dir()
    }
    candidates = sorted(set(owners.values()), reverse=True) or [docroot.stat().st_uid]
    if len(candidates) == 1:
        return candidates[0]
    # A multisite. Only Drupal can say which folder a URL leads to.
    for uid in filter(None, candidates):
        output = _run([*command, "--site-path"], uid).stdout
        if (site_path := output.decode(errors="replace")) in owners:
            return owners[site_path]
    if not site_path.startswith("sites/"):
        parse_description(output)  # Raises with the cause.
    raise click.ClickException("Cannot tell which user owns this site. Name one with --php-user.")


def _run(command: list[str], uid: int) -> "subprocess.CompletedProcess[bytes]":
    environment = {k: v for k, v in os.environ.items() if not k.startswith("FLOWDROP_")}
    identity: dict[str, Any] = {}
    if uid != os.geteuid():
        # A container's files may belong to a uid with no account here.
        account = next((each for each in pwd.getpwall() if each.pw_uid == uid), None)
        groups = os.getgrouplist(account.pw_name, account.pw_gid) if account else [uid]
        identity = {"user": uid, "group": groups[0], "extra_groups": groups}
        environment["HOME"] = account.pw_dir if account else "/"
    try:
        return subprocess.run(
            command,
            input=script().encode(),
            capture_output=True,
            timeout=_TIMEOUT_SECONDS,
            env=environment,
            cwd="/",
            **identity,
        )
    except subprocess.TimeoutExpired:
        raise click.ClickException(f"Drupal did not boot in {_TIMEOUT_SECONDS} s.") from None
    except OSError as error:
        raise click.ClickException(
            f"The user {uid} cannot run {command[0]}: {error.strerror}. See --php-user."
        ) from None
