"""Describes the current request to the history service."""

from flask import request

from app.auth.credential import Credential
from app.observability.logs import REQUEST_ID
from app.services.history.access import HistoryRequest


def history_request(credential: Credential) -> HistoryRequest:
    return HistoryRequest(credential, request.environ[REQUEST_ID])
