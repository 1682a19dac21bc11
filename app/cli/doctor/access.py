"""`doctor`'s checks of roles, modules and the site file."""

from collections.abc import Iterator

from app.auth.permissions import AccessLevel, caller_for
from app.deletion.external_cache import remedy, unchecked_modules
from app.observability.findings import Finding, ok, warn
from app.settings import Settings
from db.drupal.accounts import Account
from db.drupal.config import SiteConfig

_ACCESS_MODULES = frozenset(
    [
        "group",
        "og",
        "domain",
        "domain_access",
        "permissions_by_term",
        "permissions_by_entity",
        "access_policy",
        "flexible_permissions",
        "shield",
        "restrict_ip",
        "restrict_by_ip",
        "advban",
        "autologout",
        "session_limit",
    ]
)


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


def check_site_file(settings: Settings, config: SiteConfig) -> Iterator[Finding]:
    site = settings.site_file
    if not site.urls:
        yield warn(
            "No site file names the site's URLs, so the sidecar answers for any host.",
            "Nor can it know of CORS, a base path or overrides in settings.php."
            " Run `flowdrop-sidecar init`.",
        )
    if modules := unchecked_modules(site, config):
        yield warn(
            f"Drupal may keep its entity cache, sessions or state in {', '.join(modules)}.",
            "`refresh` finds out. Or list them, or none, under `external` in the site file.",
            "With the entity cache there, run these after each delete:",
            *remedy(config),
        )
    yield from _check_access_modules(settings, config)
    if site.is_external("entity_cache"):
        yield warn(
            "Drupal's entity cache is outside the database, where a delete cannot reach.",
            "Run these after each delete:",
            *remedy(config),
        )
    if site.is_external("state"):
        yield warn(
            "Drupal's state is outside the database, so the sidecar cannot see maintenance mode.",
            "Stop the sidecar during maintenance. Drupal then answers.",
        )


def _check_access_modules(settings: Settings, config: SiteConfig) -> Iterator[Finding]:
    site = settings.site_file
    modules = sorted(config.modules & _ACCESS_MODULES | {*site.access_hooks, *site.message_hooks})
    if modules and not settings.drupal_url:
        yield warn(
            f"These modules can narrow access, unseen by SQL: {', '.join(modules)}.",
            "Set FLOWDROP_DRUPAL_URL, or the sidecar may serve people they refuse.",
        )
    elif site.message_hooks:
        yield warn(
            f"These modules can hide single messages: {', '.join(site.message_hooks)}.",
            "So Drupal answers every poll, and only administrators get streams and history.",
        )
