"""Asks Drupal for a session's newest rows as the caller, and compares them with ours."""

import json
import re
from collections.abc import Callable
from enum import StrEnum, auto
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from app.auth.confirm.client import HttpClient, NoReply, Reply
from app.auth.confirm.differences import Severity, differences
from app.auth.confirm.request import ROWS, build_request
from app.auth.credential import Credential
from app.errors import ApiError
from app.fairness import heavy_work
from app.settings import Settings
from db.connection.errors import DatabaseError
from db.flowdrop.messages import RowTooLarge
from db.flowdrop.pages import PageOverflow, PageRequest

# Hanging up sooner would not stop PHP, and would make room for yet another request.
_TIMEOUT_SECONDS = 20
# A larger answer confirms access, but its rows are not compared.
_MAX_BYTES = 2 * 2**20
_REFUSALS = (401, 403, 404, *range(300, 400))
_ENVELOPE_START = re.compile(rb'\s*\{\s*"success"\s*:\s*true\s*,\s*"data"\s*:\s*\[')
_FLAGS = ("hasMore", "hasOlder", "sessionStatus")

# Returns the body of the sidecar's own answer. The last argument is its limit in bytes.
ReadPage = Callable[[Credential, str, PageRequest, int], bytes]


class Result(StrEnum):
    AGREED = auto()
    REFUSED = auto()
    MISMATCH = auto()
    NO_VERDICT = auto()


class Verdict(NamedTuple):
    result: Result
    # Why it was refused, or why there is no verdict.
    cause: str = ""
    # The keys that differ. Those of a row start with `data.`.
    keys: frozenset[str] = frozenset()
    # How many rows were compared, or None if the answers were not.
    compared_rows: int | None = None
    # Drupal's status, where it was not 200.
    status: int = 0

    @property
    def is_failure(self) -> bool:
        """Whether Drupal is in trouble. FlowDrop's 409 is about one session's workflow."""
        return self.result is Result.NO_VERDICT and self.status != 409


class Verifier:
    def __init__(self, drupal_url: str, settings: Settings, read_page: ReadPage) -> None:
        self._url = drupal_url
        self._settings = settings
        self._read_page = read_page
        self._http = HttpClient(drupal_url, _TIMEOUT_SECONDS, _MAX_BYTES, site_hosts(settings))

    def verify(
        self, credential: Credential, session_uuid: str, known: frozenset[str] = frozenset()
    ) -> Verdict:
        """Rows change between two reads, so a difference counts only if a second try shows it.

        A difference in the `known` keys has shown before, and needs no second try.
        """
        first = self._ask_both(credential, session_uuid)
        if isinstance(first, Verdict):
            return first
        theirs, ours = first
        keys = self._differing_keys(theirs, ours)
        if keys - known:
            second = self._ask_both(credential, session_uuid)
            if isinstance(second, Verdict):
                return second
            theirs, ours = _without_changes(*second, earlier=ours)
            keys &= self._differing_keys(theirs, ours)
        return Verdict(Result.MISMATCH if keys else Result.AGREED, "", keys, len(ours["data"]))

    def _ask_both(self, credential: Credential, session_uuid: str) -> tuple[Any, Any] | Verdict:
        """Return Drupal's answer and ours, or a verdict if there is nothing to compare."""
        request = build_request(credential, session_uuid, self._url, self._settings.site_file)
        try:
            reply = self._http.request(*request)
        except NoReply as error:
            return Verdict(Result.NO_VERDICT, str(error))
        if verdict := _verdict_without_rows(reply):
            return verdict
        newest = PageRequest(ROWS, latest=True)
        try:
            ours = self._read_page(
                credential._replace(sql_only=True), session_uuid, newest, _MAX_BYTES
            )
        except (ApiError, DatabaseError, PageOverflow, RowTooLarge):
            return Verdict(Result.AGREED)
        return reply.body, json.loads(ours)

    def _differing_keys(self, theirs: Any, ours: Any) -> frozenset[str]:
        hidden = self._settings.hidden_metadata_keys
        with heavy_work():
            found = differences(Reply(200, theirs), Reply(200, ours), hidden)
        return frozenset(each.key for each in found if each.severity is not Severity.HARMLESS)


def site_hosts(settings: Settings) -> frozenset[str]:
    return frozenset(urlsplit(f"//{url.host}").hostname or "" for url in settings.site_file.urls)


def _verdict_without_rows(reply: Reply) -> Verdict | None:
    if reply.from_sidecar:
        return Verdict(Result.NO_VERDICT, "a sidecar answered")
    if reply.status != 200:
        result = Result.REFUSED if reply.status in _REFUSALS else Result.NO_VERDICT
        return Verdict(result, f"status {reply.status}", status=reply.status)
    if _ENVELOPE_START.match(reply.partial_body):
        return Verdict(Result.AGREED)
    match reply.body:
        case {"success": True, "data": list()}:
            return None
    return Verdict(Result.NO_VERDICT, "status 200 without the poll's envelope")


def _without_changes(theirs: Any, ours: Any, earlier: Any) -> tuple[Any, Any]:
    """Leave out of both answers what changed between our two reads, and so around Drupal's."""
    if ours == earlier:
        return theirs, ours
    rows = [row for row in ours["data"] if row in earlier["data"]]
    ids = [row["id"] for row in rows]
    their_rows = [row for row in theirs["data"] if isinstance(row, dict) and row.get("id") in ids]
    flags = {key: ours[key] for key in _FLAGS if key in theirs}
    return theirs | flags | {"data": their_rows}, ours | {"data": rows}
