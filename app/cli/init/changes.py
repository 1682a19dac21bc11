"""Compares a plan with the folder, says what differs, and writes the difference."""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import click

from app.cli.common import write_files
from app.cli.init import installation as names
from app.cli.init import site
from app.cli.init.environment import DRUPAL_URL, read_variables
from app.cli.init.installation import Installation, digest, read_text
from app.cli.init.neighbours import installed_unit
from app.cli.init.plan import Plan
from app.cli.proxy_config.render import SECRET_FILE
from db.connection.url import without_password


class Changes:
    def __init__(self, plan: Plan, before: Installation) -> None:
        self._plan, self._before = plan, before
        self._old = {name: read_text(plan.folder / name) for name in plan.files}
        # The names of the files to write or remove.
        self.files = [n for n, text in plan.files.items() if (text or "") != self._old[n]]
        # Until the operator copies the new prune unit, systemd deletes by the old period.
        unit = f"{plan.installation.prune_unit}.service"
        is_outdated = installed_unit(unit) not in ("", plan.files[unit])
        self.uninstalled = [unit] if is_outdated else []

    def in_site(self) -> list[str]:
        """Return the lines that say how the site has changed. They hold no password."""
        new = {name: text or "" for name, text in self._plan.files.items()}
        lines: list[str] = []
        if self._before.facts:
            lines += differences(self._before.facts, self._plan.installation.facts)
        with suppress(ValueError, click.ClickException):  # A damaged file is simply rewritten.
            data = (json.loads(files[names.SITE_FILE]) for files in (self._old, new))
            lines += _site_file_differences(*data)
        lines += differences(*(_shown(files[names.ENVIRONMENT]) for files in (self._old, new)))
        return lines

    def in_files(self) -> list[str]:
        lines = [f"systemd still has an earlier {unit}." for unit in self.uninstalled]
        # Do not report the record or README.txt: they change only along with something else.
        if outdated := [n for n in self.files if n not in (names.RECORD, names.README)]:
            lines.append(f"Out of date: {', '.join(outdated)}")
        return lines

    def needs_restart(self) -> bool:
        # A folder that lacked a secret is from a release that cannot work with the new proxy files.
        if names.PROXY_SECRET in self.files:
            return True
        facts = self._plan.installation.facts.items() ^ self._before.facts.items()
        read_at_start = (names.ENVIRONMENT, names.SITE_FILE, names.SERVICE, ".pem")
        return any(name.endswith(read_at_start) for name in self.files) or any(
            subject.startswith(site.KEY_FILE) for subject, _ in facts
        )

    def has_new_drupal_url(self) -> bool:
        texts = self._old[names.ENVIRONMENT], self._plan.files[names.ENVIRONMENT] or ""
        old, new = (read_variables(text).get(DRUPAL_URL) for text in texts)
        return old != new

    def write(self) -> list[str]:
        """Write all the files or none. Return the names of the copies kept of edited ones."""
        copies = {
            f"{name}.old": self._old[name]
            for name in self.files
            if self._old[name]
            and name not in (*names.SECRET_FILES, names.UNINSTALL)
            and digest(self._old[name]) != self._before.digests.get(name)
        }
        if (
            not self._before.facts
            and self._old[names.ENVIRONMENT]
            and names.ENVIRONMENT in self.files
        ):
            # Keep a copy of the environment file. Without a record, we cannot tell whether a value
            # that we replace was the operator's edit.
            copies[f"{names.ENVIRONMENT}.old"] = self._old[names.ENVIRONMENT]
        files = copies | {name: self._plan.files[name] for name in self.files}
        private = (*names.SECRET_FILES, *(f"{proxy}/{name}" for proxy, name in SECRET_FILE.items()))
        write_files(self._plan.folder, files, (*private, *(f"{name}.old" for name in private)))
        return list(copies)


def differences(before: Mapping[str, str], after: Mapping[str, str]) -> Iterator[str]:
    for subject in {**before, **after}:
        if before.get(subject) != after.get(subject):
            yield f"{subject} differs."
            yield f"  was: {before.get(subject) or '(none)'}"
            yield f"  now: {after.get(subject) or '(none)'}"


def _site_file_differences(recorded: dict[str, Any], current: dict[str, Any]) -> Iterator[str]:
    """Yield the differences between two site files. A key that is left out equals its default."""
    before, after = (vars(site.parse(data)) for data in (recorded, current))
    keys = [key for key in after if before[key] != after[key]]
    return differences(
        *({k: json.dumps(data.get(k)) for k in keys} for data in (recorded, current))
    )


def _shown(environment: str) -> dict[str, str]:
    return {name: without_password(value) for name, value in read_variables(environment).items()}
