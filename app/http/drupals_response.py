"""Gives the caller an answer that the sidecar has fetched from Drupal."""

from collections.abc import Hashable
from wsgiref.types import WSGIEnvironment

from app.auth.confirm import client
from app.http.etags import Reply
from app.http.large_bodies import LARGE_BYTES, spooled
from app.http.middleware import FROM_DRUPAL

# These describe the connection to the proxy, or are added to every response of ours.
_NOT_PASSED_ON = (
    *("connection", "keep-alive", "transfer-encoding", "upgrade", "content-length"),
    *("date", "server", "set-cookie", "access-control-", "x-content-type-options"),
)


def drupals_response(environ: WSGIEnvironment, reply: client.Reply, caller: Hashable) -> Reply:
    headers = [each for each in reply.headers if not each[0].lower().startswith(_NOT_PASSED_ON)]
    headers.append(("Content-Length", str(len(reply.body))))
    body = reply.body if len(reply.body) < LARGE_BYTES else spooled(environ, reply.body, caller)
    environ[FROM_DRUPAL] = True
    return body, reply.status, headers
