"""Reads Drupal's verdict on a caller from its answer to a poll."""

import json
import re
from enum import Enum, auto
from typing import Any, NamedTuple

from app.auth.confirm.client import MAX_BODY_BYTES, Reply
from app.auth.confirm.request import PROXY_HEADER

Page = dict[str, Any]

# Parsing more values than this would hold up the worker's other requests.
_MAX_VALUES = 500_000
_ENVELOPE_START = re.compile(rb'\s*\{\s*"success"\s*:\s*true\s*,\s*"data"\s*:\s*\[')


class Result(Enum):
    CONFIRMED = auto()
    REFUSED = auto()
    # Drupal failed, or was too slow.
    NO_VERDICT = auto()
    # The request could not reach Drupal as the caller's own.
    MISROUTED = auto()


class Verdict(NamedTuple):
    result: Result
    cause: str = ""
    # The status of Drupal's answer, and the `WWW-Authenticate` header of a 401.
    status: int = 0
    challenge: str = ""


def read_verdict(reply: Reply) -> tuple[Verdict, Page | None]:
    """Return the verdict, and Drupal's page if there is one that can be compared."""
    status, cause = reply.status, f"status {reply.status}"
    if reply.from_sidecar:
        return Verdict(Result.MISROUTED, "a sidecar answered"), None
    if reply.header(PROXY_HEADER):
        return Verdict(Result.MISROUTED, "the proxy cannot carry the caller's address"), None
    if status in (408, 429) or status >= 500:
        return Verdict(Result.NO_VERDICT, cause, status), None
    if status != 200:
        challenge = reply.header("WWW-Authenticate") if status == 401 else ""
        return Verdict(Result.REFUSED, cause, status, challenge), None
    if page := parse_page(reply.body):
        return Verdict(Result.CONFIRMED), page
    has_ended = reply.is_complete or len(reply.body) > MAX_BODY_BYTES
    if has_ended and _is_too_large(reply.body) and _ENVELOPE_START.match(reply.body):
        return Verdict(Result.CONFIRMED), None
    return Verdict(Result.REFUSED, "status 200 without the poll's envelope", status), None


def parse_page(body: bytes) -> Page | None:
    """Return a poll's envelope, or None if this is none, or is too large to parse."""
    try:
        page: Page = {} if _is_too_large(body) else json.loads(body)
    except (ValueError, RecursionError):
        return None
    match page:
        case {"success": True, "data": list()}:
            return page
    return None


def _is_too_large(body: bytes) -> bool:
    return len(body) > MAX_BODY_BYTES or body.count(b",") + body.count(b"[") > _MAX_VALUES
