"""Reads an environment file as systemd does, and names the lines that it would skip or misread."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NoReturn, TypeVar

import click

T = TypeVar("T")

_QUOTED = r"""[ \t]*(?:'([^']*)'?|"((?:\\.|[^"\\])*)"?)"""
_REST_OF_LINE = r"(?:\\.|[^\r\n])*"
# A comment, or a name with its value: any quoted parts, and then unquoted text.
_ENTRY = re.compile(
    rf"(?:[#;]{_REST_OF_LINE}|(?P<name>[^ \t\r\n][^=\r\n]*)"
    rf"(?:=(?P<quoted>(?:{_QUOTED})*)(?P<bare>{_REST_OF_LINE}))?)\r?\n?",
    re.DOTALL,
)
_CLOSED_QUOTES = re.compile(r"""(?:[ \t]*(?:'[^']*'|"(?:\\.|[^"\\])*"))*""", re.DOTALL)
_NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII)
# This setting's own parser drops comments.
_TAKES_COMMENTS = "FLOWDROP_HIDDEN_METADATA_KEYS"


class EnvironmentFile:
    def __init__(self, path: Path, text: str) -> None:
        self.path = path
        self.text = text

    @property
    def variables(self) -> dict[str, str]:
        entries = _ENTRY.finditer("" if "\0" in self.text else self.text)
        return {name: _value(entry) for entry in entries if (name := _name(entry))}

    def faults(self) -> Iterator[str]:
        """Yield a message for each faulty line. None quotes the line, which may hold a password."""
        if "\0" in self.text:
            yield f"{self.path}: systemd cannot read this file. Save it as UTF-8."
            return
        for entry in _ENTRY.finditer(self.text):
            if fault := _fault(entry):
                number = self.text.count("\n", 0, entry.start()) + 1
                if _turns_on_deleting(entry) and self.path.name != "prune.env":
                    fault += (
                        " The service would then allow HTTP DELETE. If the line is only for"
                        " `erase` and `prune`, move it to prune.env."
                    )
                yield f"{self.path}, line {number}: {fault}"

    def parse(self, name: str, parser: Callable[[str], T], default: str) -> T:
        try:
            return parser(self.variables.get(name, "").strip() or default)
        except ValueError as error:
            self.refuse(f"{name} in {self.path} {error}.")

    def set(self, name: str, value: str) -> None:
        """Change one variable in `text`, or remove it if the value is empty.

        Refuses to replace a faulty line, since its value may have taken in other settings.
        """
        current = self.variables.get(name)
        if value == (current or ""):
            return
        if any(_name(entry) == name and _fault(entry) for entry in _ENTRY.finditer(self.text)):
            self.refuse(f"{name} cannot be changed until its line is fixed.")
        if "'" in value or not value.isprintable():
            raise click.ClickException(f"{name} would hold a quote or a control character.")
        # A shell, systemd and Docker all read this form alike.
        line = f"{name}='{value}'\n" if value else ""
        if current is not None:
            self.text = _ENTRY.sub(lambda old: line if _name(old) == name else old[0], self.text)
        elif self.text.endswith("\n") or not self.text:
            self.text += line
        else:
            self.text += f"\n{line}"
        if self.variables.get(name, "") != value:
            self.refuse(f"{name} cannot be added, since the last line of {self.path} never ends.")

    def refuse(self, reason: str) -> NoReturn:
        """Stop the command, and name the faulty lines that may be the cause."""
        raise click.ClickException("\n".join([reason, *self.faults()])) from None


def _name(entry: re.Match[str]) -> str | None:
    """Return the variable that systemd sets for this entry, if any."""
    name = (entry["name"] or "").rstrip(" \t")
    return name if entry["bare"] is not None and _NAME.fullmatch(name) else None


def _turns_on_deleting(entry: re.Match[str]) -> bool:
    """Return whether systemd skips this entry, and fixing it would give the service a writer."""
    return _name(entry) is None and "FLOWDROP_WRITE_DATABASE_URL" in (entry["name"] or "")


def _value(entry: re.Match[str]) -> str:
    quoted = "".join(
        single + re.sub(r'\\(?:\n|(["\\`$]))', r"\1", double)
        for single, double in re.findall(_QUOTED, entry["quoted"], re.DOTALL)
    )
    return quoted + re.sub(r"\\(?:[\r\n]|(.)|\Z)", r"\1", entry["bare"].strip(" \t"))


def _fault(entry: re.Match[str]) -> str | None:
    if entry["name"] is None:
        if "\\\n" in entry[0]:
            return "before version 254, systemd skips the line after this comment. Remove its \\."
        return None
    if re.fullmatch(r"\ufeff\s*(#[^=]*)?", entry[0]):
        return None  # The line that systemd skips is a comment or empty.
    if entry["name"].startswith("\ufeff"):
        return "systemd skips a line that starts with a byte-order mark. Save the file without one."
    if re.match(r"export\s", entry["name"]):
        return "systemd skips a line that starts with `export`. Remove that word."
    if (name := _name(entry)) is None:
        return "systemd skips this line. Write NAME=value, or start a comment with #."
    return _value_fault(name, entry["quoted"], entry["bare"])


def _value_fault(name: str, quoted: str, bare: str) -> str | None:
    if re.search("[\udc80-\udcff]", quoted + bare):
        return f"{name} is not UTF-8, so systemd refuses the whole file. Save it as UTF-8."
    if not _CLOSED_QUOTES.fullmatch(quoted):
        return f"the quote after {name} is never closed, so its value takes in all later lines."
    if re.search(r"\s#", bare):
        if name == _TAKES_COMMENTS:
            return None
        return f"systemd keeps the comment as part of {name}. Give the comment a line of its own."
    if quoted and bare.strip():
        return f"{name} has text after its closing quote, which systemd adds to the value."
    if re.search(r"\s\w+=", bare) and "FLOWDROP_" in bare:
        return f"systemd takes the next setting for part of {name}. Give each a line of its own."
    if re.search(r"(?<!\\)\$[{(A-Za-z_]", re.sub("'[^']*'", "", quoted) + bare):
        return f"systemd does not expand the $ in {name}. Write the value out, in single quotes."
    return None
