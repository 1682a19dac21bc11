"""One JSON object a line, on standard error."""

import logging
import sys
import traceback
from datetime import UTC, datetime

import structlog
from structlog.typing import EventDict, FilteringBoundLogger

from schemas.common.lines import json_line

# Where the WSGI environment keeps the id that ties a request's lines together.
REQUEST_ID = "flowdrop.request_id"


def _render(_logger: object, level: str, event: EventDict) -> str:
    return json_line({"time": datetime.now(UTC), "level": level, **event})[:-1].decode()


class _StandardError:
    def write(self, line: str) -> None:
        sys.stderr.write(line + "\n")  # One write, so that workers' lines do not interleave.

    info = warning = error = write


log: FilteringBoundLogger = structlog.wrap_logger(_StandardError(), [_render]).bind()


def describe(error: BaseException) -> dict[str, object]:
    """Describe an exception without its text, which may quote a message or a credential."""
    frames = traceback.extract_tb(error.__traceback__)
    return {
        "exception": type(error).__name__,
        "frames": [f"{frame.filename}:{frame.lineno} {frame.name}" for frame in frames],
    }


class GunicornFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        event: dict[str, object] = {"event": "server", "message": record.getMessage()}
        # These two quote the request line or a header.
        for opening in ("Invalid request", "Error handling request"):
            if str(record.msg).startswith(opening):
                event["message"] = opening
        if record.exc_info and record.exc_info[1]:
            event |= describe(record.exc_info[1])
        return _render(None, record.levelname.lower(), event)
