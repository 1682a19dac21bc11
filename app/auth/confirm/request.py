"""Rebuilds a request as the caller's browser sent it, from what the proxy passed to the sidecar.

The proxy files overwrite a few headers, and keep the caller's values under `X-FlowDrop-Sent-*`.
They also send a marker, which describes the caller's connection. A request that brings the marker
back gets the caller's address, and goes on through the site's own rules.
"""

import hashlib

from app.auth.credential import BASE_PATH, PATH_PREFIX, Credential, Environ

# Marks a request as one that Drupal must answer.
CONFIRM_HEADER = "X-FlowDrop-Confirm"
# Asks the proxy only whether it would let a confirmation through.
CHECK_HEADER = "X-FlowDrop-Check"
# To the sidecar, the proxy's kind and the stem of its names. In a reply, the result of that check.
PROXY_HEADER = "X-FlowDrop-Proxy"

# The WSGI environment's keys for what the proxy files send.
MARKER = "HTTP_X_FLOWDROP_MARKER"
PROXY = "HTTP_X_FLOWDROP_PROXY"
ADDRESS_HEADER = "HTTP_X_FLOWDROP_ADDRESS_HEADER"
# Its key for the `Set-Cookie` values that Drupal has sent for the caller.
DRUPAL_COOKIES = "flowdrop.drupal_cookies"

OVERWRITTEN = (
    "X-Forwarded-For",
    "X-Forwarded-Proto",
    "X-Forwarded-Host",
    "X-Request-Id",
    "Connection",
)
# We need the whole answer, uncompressed, and send no body.
_LEFT_OUT = ("If-", "Range", "Accept-Encoding", "Content-Length", "Transfer-Encoding", "Expect")
_LOGIN = ("HTTP_AUTHORIZATION", "HTTP_JWT_AUTHORIZATION", "HTTP_HOST", "wsgi.url_scheme")


def caller_headers(environ: Environ) -> dict[str, str]:
    """Return the caller's own headers, and the marker."""
    received = {
        key.removeprefix("HTTP_").replace("_", "-").title(): value
        for key, value in environ.items()
        if key.startswith("HTTP_") or key == "CONTENT_TYPE"
    }
    headers = {"Host": ""} | {
        name: value.strip()
        for name, value in received.items()
        if not name.startswith((*_LEFT_OUT, "X-Flowdrop-"))
    }
    address = environ.get("REMOTE_ADDR", "")
    if MARKER not in environ:
        # Behind another proxy, pass on only the address that the sidecar itself trusts.
        if "X-Forwarded-For" in headers:
            headers["X-Forwarded-For"] = address
        return headers | {CONFIRM_HEADER: "1"}

    for name in OVERWRITTEN:
        headers.pop(name, None)
        if value := received.get(f"X-Flowdrop-Sent-{name}"):
            headers[name] = value
    # Apache takes the address from the end of a header, and then removes it.
    if name := environ.get(ADDRESS_HEADER, "").title():
        address = environ[MARKER].rpartition("|")[2]
        headers[name] = f"{headers[name]}, {address}" if name in headers else address
    return headers | {CONFIRM_HEADER: environ[MARKER]}


def can_pass_on(environ: Environ) -> bool:
    """Return whether passing this request on can take the place of a fall-back.

    Drupal must see the caller's address. The answer to a HEAD has no body to confirm anything by.
    """
    connection = environ.get("werkzeug.proxy_fix.orig", environ)
    is_direct = connection.get("REMOTE_ADDR") == environ.get("REMOTE_ADDR")
    return environ["REQUEST_METHOD"] == "GET" and (MARKER in environ or is_direct)


def login_digest(credential: Credential) -> bytes:
    """Return a digest of all that a confirmation covers, apart from the session."""
    environ = credential.request
    parts = [environ.get(key, "") for key in (*_LOGIN, BASE_PATH, PATH_PREFIX)]
    parts += credential.cookie, credential.address
    return hashlib.sha256("\n".join(parts).encode()).digest()
