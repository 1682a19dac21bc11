"""`doctor`'s checks of roles, the cookie's name and the proxy."""

from collections.abc import Iterator

import click

from app.api.flowdrop.views import ROUTE_GROUPS
from app.auth.authorizer import Authorizer
from app.auth.permissions import AccessLevel, caller_for
from app.cli.drupal_client import COOKIE_VARIABLE, TOKEN_VARIABLE, DrupalClient
from app.errors import ApiError
from app.observability.findings import Finding, fail, ok, warn
from app.settings import Settings
from db.drupal.accounts import Account
from db.drupal.config import SiteConfig
from db.site import Site
from db.tools.diagnostics import recent_sessions


def check_roles(settings: Settings, config: SiteConfig) -> Iterator[Finding]:
    lines = ["user 1: any session"] if settings.super_user else []
    for role in sorted(config.roles):
        member = None if role == "anonymous" else Account(uid=2, zone=None, roles=role)
        level = caller_for(config, member, False).views
        if level is not AccessLevel.NONE:
            lines.append(f"{role}: {'any session' if level is AccessLevel.ANY else 'own sessions'}")
    yield ok("These may read sessions:", *lines or ["nobody"])
    if caller_for(config, None, False).views:
        yield warn("Anonymous visitors may read every session.", "Review that role in Drupal.")
    if config.maintenance:
        yield warn("The site is in maintenance mode.", "Most polls get 503 until it ends.")


def check_cookie(settings: Settings, drupal_client: DrupalClient) -> Finding:
    text = f"That URL implies the cookie name {drupal_client.cookie_name}."
    if settings.cookie_name not in (None, drupal_client.cookie_name):
        return warn(
            f"{text} FLOWDROP_COOKIE_NAME says {settings.cookie_name}.",
            "That is right only if the site sets cookie_domain or name_suffix.",
        )
    if drupal_client.base_path and not settings.cookie_name:
        return fail(
            f"{text} The sidecar cannot see the site's base path.",
            f"Set FLOWDROP_COOKIE_NAME={drupal_client.cookie_name}",
        )
    return ok(text, "If your browser shows another, put that in FLOWDROP_COOKIE_NAME.")


def check_proxy(settings: Settings, site: Site, drupal_client: DrupalClient) -> Finding:
    if drupal_client.secret is None:
        return warn(
            "No poll was tried, and the fall-back to Drupal would hide a broken install.",
            f"Set {COOKIE_VARIABLE} or {TOKEN_VARIABLE} to try one.",
        )
    try:
        store, caller = Authorizer(site, settings.super_user).authorize_caller(
            drupal_client.credential(settings)
        )
    except ApiError as api_error:
        return fail(
            f"The sidecar refuses that credential: {api_error}",
            "Use a current login. A cookie's name must be the one above.",
        )
    sessions = recent_sessions(store, caller.uid, own=True, count=1)
    if caller.views is AccessLevel.ANY:
        sessions += recent_sessions(store, caller.uid, own=False, count=1)
    if not sessions:
        return fail("That user has no session to poll.", "Open a chat in FlowDrop as that user.")
    try:
        reply = drupal_client.get(
            settings, f"{ROUTE_GROUPS[0].prefix}/{sessions[0]}/messages?limit=1"
        )
    except click.ClickException as error:
        return fail(error.message, "Check the URL.")
    if reply.from_sidecar and reply.status == 200:
        return ok("The sidecar answered a poll of that URL.")
    return fail(
        f"A poll of that URL was not served by the sidecar (status {reply.status}).",
        "Look in the proxy's fall-back log. With no entry, the proxy does not route the poll.",
        "With 502, the sidecar is down. With 403, check the forwarded host and scheme.",
    )
