"""Says what a stored row is: a question, a reply, a prompt, a step or a notice.

FlowDrop does not document these shapes, so a row of an unknown shape counts as plain text.
"""

import re
import reprlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import orjson

from db.flowdrop.packing import size_of
from db.layout.fields import Message
from schemas.common.feedback import KEY as FEEDBACK_KEY
from schemas.common.feedback import read_feedback
from schemas.common.limits import PastLimit, check_omitted
from schemas.common.stored import decode_json, text

Metadata = Mapping[str, Any]

# A key's flags, after the three of `db.flowdrop.keys`. An enum's operators would be slow.
QUESTION, ASSISTANT, BLANK, PROMPT, ANSWERED = (1 << n for n in range(3, 8))
# A row is FOLDED if the chat does not show it as a message.
FOLDED, SUB_WORKFLOW, FAILED, PROCESSING, STEP_FAILED = (1 << n for n in range(8, 13))
HAS_FEEDBACK, HELPFUL, UNHELPFUL = (1 << n for n in range(13, 16))
RUN_FAILED, RUN_STOPPED, RUN_PAUSED, RUN_RUNNING = (1 << n for n in range(16, 20))
RUN_FLAGS = {
    b"failed": RUN_FAILED,
    b"cancelled": RUN_STOPPED,
    b"paused": RUN_PAUSED,
    b"running": RUN_RUNNING,
}

_STATUS_FLAGS = {b"failed": FAILED, b"processing": PROCESSING}
_NUMBER = r"[0-9]{1,9}(?:\.[0-9]{1,9})?"
_STEP_TEXT = re.compile(
    r"\s*(?P<status>completed|failed|paused|waiting|cancelled)"
    rf"(?: (?:in|after) (?P<number>{_NUMBER}) ?(?P<unit>ms|s))?\s*(?::(?P<error>.*))?",
    re.IGNORECASE | re.DOTALL | re.ASCII,
)
_OPENS_REASONING = re.compile(r"\s*<(think|thinking|reasoning)>")
# Two errors count as the same if they start alike. A key is made from only the head of a text.
_COMPARED_CHARACTERS = 80
_MAX_MS = 10**12


@dataclass(slots=True)
class Step:
    node: str | None
    label: str | None
    # None where the row is free text.
    status: str | None
    ms: float | None
    # Stands for the text of its error, or is 0.
    error_id: int = 0

    @property
    def name(self) -> str:
        """What the table of steps and the filter on failed steps call it."""
        return self.node or self.label or "(no node)"


@dataclass(slots=True, eq=False)
class Key:
    """A message's place and kind, without its text."""

    time: int
    session_id: int
    number: int
    id: int
    flags: int = 0
    # The bytes of its content, in a search.
    size: int = 0
    step: Step | None = None


def read_metadata(
    row_id: int, raw: bytes | None, hidden: frozenset[str], parse: Callable[[bytes], Any]
) -> Metadata:
    """Return a row's metadata without the hidden keys. If it is damaged, it is empty."""
    try:
        values = parse(raw) if raw else None
    except ValueError as error:
        if isinstance(error, PastLimit):
            check_omitted(row_id, ["metadata"])
        return {}
    if not isinstance(values, dict):
        return {}
    return {k: v for k, v in values.items() if k.lower() not in hidden} if hidden else values


def classify(
    role: bytes, status: bytes, display: bytes, content: str, metadata: Metadata, workflow: str
) -> int:
    """Return the flags of a row that is no step. `workflow` is its session's."""
    flags = _STATUS_FLAGS.get(status, 0)
    shown_as = text(display) or metadata.get("display")
    if not content.strip():
        flags |= BLANK
    if FEEDBACK_KEY in metadata and (feedback := read_feedback(metadata)):
        flags |= HAS_FEEDBACK
        flags |= HELPFUL if feedback.is_helpful else UNHELPFUL if feedback.is_unhelpful else 0
    if role == b"user":
        return flags | QUESTION
    if role != b"assistant":
        return flags | (FOLDED if shown_as in ("log", "hidden", "notice") else 0)
    if is_prompt(metadata):
        flags |= PROMPT | (0 if answer_in(metadata) is None else ANSWERED)
    elif metadata.get("workflow_id") not in (None, "", workflow):
        flags |= SUB_WORKFLOW
    return flags | ASSISTANT | (FOLDED if shown_as in ("log", "hidden") else 0)


def read_step(node: bytes, content: str, metadata: Metadata) -> Step:
    """Return the step that a `log` row describes. Metadata outranks the text."""
    match = _STEP_TEXT.fullmatch(content)
    status = metadata.get("status")
    if status and isinstance(status, str):
        status = status[:_COMPARED_CHARACTERS].lower()
    elif match:
        status = match["status"].lower()
    else:
        status = "failed" if metadata.get("error") or metadata.get("level") == "error" else None
    ms = _milliseconds(metadata.get("duration"))
    if ms is None and match and match["number"]:
        ms = float(match["number"]) * (1 if match["unit"].lower() == "ms" else 1000)
    node_id, label = node.decode("utf-8", "replace") or None, metadata.get("nodeLabel")
    step = Step(node_id, label[:255] if label and isinstance(label, str) else node_id, status, ms)
    if status == "failed" and (error := _error_in(content, metadata)):
        start = error[:_COMPARED_CHARACTERS] if isinstance(error, str) else reprlib.repr(error)
        step.error_id = hash(start)
    return step


def _milliseconds(duration: Any) -> float | None:
    if isinstance(duration, str) and re.fullmatch(_NUMBER, duration):
        duration = float(duration)
    return duration if type(duration) in (int, float) and 0 <= duration < _MAX_MS else None


def _error_in(content: str, metadata: Metadata) -> Any:
    """Return a failed step's error, which is any JSON value."""
    match = _STEP_TEXT.fullmatch(content)
    return metadata.get("error") or (match["error"] or "" if match else content).strip()


def is_prompt(metadata: Metadata) -> bool:
    return metadata.get("type") == "interrupt_request"


def answer_in(metadata: Metadata) -> Any:
    """Return a person's answer to a prompt, which is any JSON value, or None."""
    return metadata.get("response_value") if is_prompt(metadata) else None


def as_text(value: object) -> str:
    return value if isinstance(value, str) else orjson.dumps(value).decode()


def split_reasoning(reply: str) -> tuple[str, str]:
    """Return a model's reasoning with its tags, and its answer. Some write only the closing tag."""
    opening = _OPENS_REASONING.match(reply)
    if not opening and "<think>" in reply:
        return "", reply
    reasoning, closed, answer = reply.partition(f"</{opening[1]}>" if opening else "\n</think>")
    is_in_code = reasoning.count("```") % 2
    if opening or (closed and not is_in_code):
        return reasoning + closed, answer.lstrip("\r\n")
    return "", reply


class Loaded(NamedTuple):
    """A message with its text."""

    key: Key
    message: Message
    hidden: frozenset[str]

    def metadata(self) -> Metadata:
        return read_metadata(self.key.id, self.message.metadata, self.hidden, decode_json)

    def size(self) -> int:
        return size_of(self.message)

    def content(self) -> str:
        """Return the row's text. For a start without a message, that is its inputs or trigger."""
        content = text(self.message.content) or ""
        if self.message.role == b"user" and not content.strip():
            metadata = self.metadata()
            return as_text(metadata.get("inputs") or metadata.get("trigger") or content)
        return content

    def answer(self) -> Any:
        return answer_in(self.metadata()) if self.message.role == b"assistant" else None

    def error(self) -> str:
        """Return the error of a step, which is empty unless it failed."""
        content, metadata = self.content(), self.metadata()
        has_failed = read_step(b"", content, metadata).status == "failed"
        return as_text(_error_in(content, metadata)) if has_failed else ""

    def texts(self) -> list[tuple[str, str]]:
        """Return what a reader sees of the row, each text with the role that it has."""
        role = text(self.message.role) or ""
        texts = [(role, self.content())]
        if (answer := self.answer()) is not None:
            texts.append(("user", as_text(answer)))
        if role == "log" and (error := self.error()) not in texts[0][1]:
            texts.append((role, error))
        return texts
