"""Shows how a plan differs from its folder, and writes it."""

import difflib
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager

from app.install import record as names
from app.install.files import read_text, replacing
from app.install.plan import Plan
from db.connection.url import without_password

# These change only along with something else, or for no reason that the operator must act on.
_UNREPORTED = (names.RECORD, names.README, names.UNINSTALL)
# An operator may have edited these, so the version before each change is kept.
_EDITABLE = (names.SITE_FILE, ".conf", ".service", ".timer")
_MAX_DIFF_LINES = 20


def changed_files(plan: Plan) -> list[str]:
    changed = (name for name, text in plan.files.items() if text != read_text(plan.folder / name))
    return [name for name in changed if name not in _UNREPORTED]


def diff(plan: Plan, name: str) -> Iterator[str]:
    """Yield the lines that show a file's change. They hold no secret."""
    old, new = read_text(plan.folder / name), plan.files[name]
    if not (old and new):
        yield f"{name} is new." if new else f"{name} is no longer needed."
        return
    context = 1 if name == names.SITE_FILE else 0
    hunks = list(difflib.unified_diff(_without_secrets(old), _without_secrets(new), n=context))[2:]
    lines = [f"| {line}" for line in hunks if not line.startswith("@@")]
    if len(lines) > _MAX_DIFF_LINES and name.endswith(".conf"):
        yield f"{name} differs in {len(lines)} lines."
    elif lines:
        yield from (f"{name} differs:", *lines)
    else:
        yield f"{name} differs in a password."


def writing(plan: Plan) -> AbstractContextManager[None]:
    """Write the plan. It counts as unfinished until the block has ended."""
    changed, copies = changed_files(plan), {}
    for name in plan.files:
        if name.endswith(_EDITABLE):
            current = read_text(plan.folder / name) if name in changed else ""
            copies[f"{name}.old"] = current or read_text(plan.folder / f"{name}.old")
    private = (*names.PRIVATE_FILES, *(f"{name}.old" for name in names.PRIVATE_FILES))
    return replacing(plan.folder, copies | plan.files, private)


def _without_secrets(text: str) -> list[str]:
    text = text.encode(errors="replace").decode()
    text = re.sub(r"(?i)(?<=IDENTIFIED ).*|\b[0-9a-f]{32}\b", "***", text)
    return [without_password(line) for line in text.splitlines()]
