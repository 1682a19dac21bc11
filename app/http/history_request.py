"""Describes the current request to the history service."""

import socket
from functools import partial

from flask import request

from app.auth.credential import Credential
from app.history.access import HistoryRequest
from app.observability.logs import REQUEST_ID


def history_request(credential: Credential) -> HistoryRequest:
    is_gone = partial(_is_closed, request.environ.get("gunicorn.socket"))
    return HistoryRequest(credential, request.environ[REQUEST_ID], is_gone)


def _is_closed(connection: socket.socket | None) -> bool:
    """Return whether the client has closed the connection, without waiting or reading."""
    if connection is None:
        return False
    timeout = connection.gettimeout()
    connection.settimeout(0)
    try:
        return not connection.recv(1, socket.MSG_PEEK)
    except (BlockingIOError, ValueError):  # A TLS socket cannot peek.
        return False
    except OSError:
        return True
    finally:
        connection.settimeout(timeout)
