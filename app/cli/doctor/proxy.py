"""`doctor`'s checks that the proxy routes polls, falls back, and carries a caller's address."""

import json
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote

from app.api.flowdrop.check import BUSY, UNKNOWN_SESSION
from app.auth.confirm.client import Reply
from app.auth.confirm.request import CHECK_HEADER
from app.cli.site_client import SiteClient
from app.observability.findings import Finding, fail, ok
from db.drupal.config import SiteConfig

GATEWAY_ERRORS = (502, 503, 504)

_NO_ADDRESS = "A confirmation would not reach Drupal with the caller's address, so none is sent."
_NO_DETOUR = (
    "FLOWDROP_DRUPAL_URL must reach the proxy with no balancer or CDN between, and by the scheme"
    " by which callers' requests reach it."
)


def check_proxy(client: SiteClient, config: SiteConfig) -> Iterator[Finding]:
    """Send no login, which Drupal could take for a stolen one."""
    path = client.poll_path(UNKNOWN_SESSION)
    for language in (*sorted(config.language_prefixes), ""):
        where = f"under /{language}" if language else "of that URL"
        prefix = f"/{quote(language)}" if language else ""
        # A long poll never falls back, so its answer shows the state of the sidecar itself.
        reply = client.request(f"{prefix}{path}?since=0&wait=1", {CHECK_HEADER: "1"})
        if not (reply.from_sidecar and reply.status == 200):
            text = f"A poll {where} was not served by the sidecar (status {reply.status})."
            yield fail(text, *_routing_causes(reply))
            return
        yield ok(f"The sidecar gets the polls {where}.")
    report = json.loads(reply.body)
    if report["scheme"] != client.public.scheme:
        yield fail(
            f"The sidecar takes {client.public.scheme} for {report['scheme']}, so it finds no one"
            " logged in.",
            "Name the balancer that ends TLS with --balancer, to `refresh` or `proxy-config`.",
        )
    elif report["confirmation"] != "off":
        yield _check_confirmation(report)


def _routing_causes(reply: Reply) -> tuple[str, ...]:
    if reply.from_sidecar and reply.status == 421:
        return ("The running sidecar does not know this host. Restart it, to read the site file.",)
    if reply.from_sidecar and reply.status >= 500:
        return ("It cannot read the database. Restart it if the password changed. Read its log.",)
    if reply.from_sidecar:
        return ("An earlier release of the sidecar is running. Restart it.",)
    if reply.status in GATEWAY_ERRORS and not reply.from_drupal:
        return ("The proxy cannot reach the sidecar. Start it, and check its address, --sidecar.",)
    if reply.status == 403 and not reply.from_drupal:
        return ("The proxy refuses this machine. Run doctor from an address that it admits.",)
    return (
        "The proxy does not route this path to the sidecar. Check that the include line stands"
        " above the site's own rewrite rules, and that the proxy was reloaded.",
        "After adding a language, write the proxy files again with `refresh` or `proxy-config`.",
    )


def _check_confirmation(report: dict[str, Any]) -> Finding:
    result = report["confirmation"]
    kind, _, name = (report["proxy"] or "").partition(" ")
    if result == "ready":
        return ok("A confirmation reaches the site's own rules with the caller's address.")
    if result == BUSY:
        return fail(
            "The sidecar has too many confirmations under way to try one.", "Run doctor again."
        )
    if result == "no marker":
        return fail(
            "The proxy's files are not this release's, so Drupal answers every poll.",
            "Write them again with `refresh` or `proxy-config`, and reload the proxy.",
        )
    if result != "differs":
        return fail(
            f"At FLOWDROP_DRUPAL_URL, a confirmation does not meet the include line ({result}).",
            "That address must lead to the same server block or virtual host as callers' requests.",
            "Put the include line above any rule that goes by the caller's address.",
        )
    if kind == "nginx":
        return fail(
            _NO_ADDRESS,
            _NO_DETOUR,
            "The include line must stand above any `if` or `set` that reads $remote_addr.",
            "The files in deploy/ lack a secret: write your own with `proxy-config`.",
        )
    return fail(
        _NO_ADDRESS,
        _NO_DETOUR,
        "If the site has no RemoteIPHeader, add these above the include line, with the address"
        " from which the sidecar connects:",
        f"  Define {name}_remoteip",
        "  RemoteIPInternalProxy 127.0.0.1",
        "If it has one, even within <IfModule>, add these instead, with that header's name."
        " Leave out the second if the site lists no proxy of its own:",
        f"  Define {name}_address_header X-Forwarded-For",
        "  RemoteIPInternalProxy 127.0.0.1",
    )
