"""Says how to clear an entity cache that is outside the database, where a delete cannot reach."""

from app.history.audit import Audit
from app.settings.site_file import SiteFile
from db.drupal.config import SiteConfig

REBUILD_CACHE = "drush cache:rebuild"
CACHE_MODULES = frozenset({"redis", "memcache", "memcache_storage"})

# These remove the cached text. `drush cache:rebuild` only marks the entries as stale.
_PURGE_REDIS = (
    "redis-cli --scan --pattern '*:entity:values:*'"
    " | grep -E ':values:(flowdrop_|state_checkpoint:)' | xargs -r redis-cli unlink"
)
_PURGE_MEMCACHED = "systemctl restart memcached"


def commands_to_clear(site: SiteFile, config: SiteConfig) -> tuple[str, ...]:
    """Return what to run after a delete, which is nothing where the cache is in the database.

    A cache module that the site file does not account for counts as holding the cache.
    """
    is_external = site.is_external("entity_cache") or unchecked_modules(site, config)
    return remedy(config) if is_external else ()


def warn_of_external_cache(audit: Audit, commands: tuple[str, ...]) -> None:
    if commands:
        warn_of_cache(audit.bind(then_run=commands[1:]), "the entity cache is outside the database")


def unchecked_modules(site: SiteFile, config: SiteConfig) -> list[str]:
    """Return the enabled cache modules that the site file's `external` does not account for."""
    enabled = config.modules & CACHE_MODULES
    if site.external is None:
        return sorted(enabled)
    if site.cache_modules is None:  # The operator wrote `external`, and answers for it.
        return []
    return sorted(enabled.difference(site.cache_modules))


def remedy(config: SiteConfig) -> tuple[str, ...]:
    """Return the commands that remove deleted text from an external cache."""
    modules = config.modules & CACHE_MODULES
    commands = [REBUILD_CACHE]
    if "redis" in modules or not modules:
        commands.append(_PURGE_REDIS)
    if modules - {"redis"}:
        commands.append(_PURGE_MEMCACHED)
    return tuple(commands)


def warn_of_cache(audit: Audit, reason: str) -> None:
    audit.warning("cache_not_cleared", reason=reason, run=REBUILD_CACHE)
