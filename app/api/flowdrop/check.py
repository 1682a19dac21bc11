"""Tells `doctor` how its request arrived, and whether the sidecar could pass it on.

Neither step reaches Drupal, so this needs no login, and cannot end one.
"""

from collections.abc import Iterable
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

import orjson
from flask import Response

from app.auth.authorizer import ClientId
from app.auth.confirm.drupal import DrupalClient
from app.auth.confirm.request import CHECK_HEADER, MARKER, PROXY, PROXY_HEADER
from app.errors import Busy
from app.http.middleware import ROUTE
from db.site import Site

UNKNOWN_SESSION = "00000000-0000-4000-8000-000000000000"
BUSY = "busy: try again"

# Used for a caller on loopback. The sidecar has that address too, so it would pass any check.
_OTHER_ADDRESS = "127.0.0.2"


def with_proxy_check(
    app: WSGIApplication, site: Site, drupal: DrupalClient | None
) -> WSGIApplication:
    """Answer any request that has the check's header with a report."""

    def dispatch(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        if "HTTP_X_FLOWDROP_CHECK" not in environ:
            return app(environ, start_response)
        environ[ROUTE] = "check"
        site.ping()
        report = {
            "scheme": environ["wsgi.url_scheme"],
            "proxy": environ.get(PROXY),
            "confirmation": _try_confirmation(environ, drupal) if drupal else "off",
        }
        headers = {"Content-Type": "application/json", "Cache-Control": "no-store"}
        return Response(orjson.dumps(report), 200, headers)(environ, start_response)

    return dispatch


def _try_confirmation(environ: WSGIEnvironment, drupal: DrupalClient) -> str:
    """Return the proxy's own word, "ready" or "differs", or else what went wrong."""
    if MARKER not in environ:
        return "no marker"
    address = environ["REMOTE_ADDR"]
    if address in ("127.0.0.1", "::1"):
        environ[MARKER] = environ[MARKER].removesuffix(address) + _OTHER_ADDRESS
    try:
        with drupal.slot(environ, ClientId(0, address), can_wait=False, subject="check"):
            reply = drupal.poll_newest(environ, UNKNOWN_SESSION, **{CHECK_HEADER: "1"})
    except Busy:
        return BUSY
    if reply.failure:
        return f"no reply: {reply.failure}"
    return reply.header(PROXY_HEADER) or f"status {reply.status}"
