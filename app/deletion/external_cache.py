"""Says how to clear an entity cache that is outside the database, where a delete cannot reach."""

from typing import NamedTuple, Self

from app.history.audit import Audit
from app.settings import Settings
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


class ExternalCache(NamedTuple):
    # What to run after a delete. It is empty where the cache is in the database.
    commands: tuple[str, ...]

    @classmethod
    def of(cls, settings: Settings, config: SiteConfig) -> Self:
        """Go by the site file, and assume the worst of a cache module that it does not cover."""
        site = settings.site_file
        is_external = site.is_external("entity_cache") or unchecked_modules(site, config)
        return cls(remedy(config) if is_external else ())

    def warn(self, audit: Audit) -> None:
        if self.commands:
            reason = "the entity cache is outside the database"
            warn_of_cache(audit.bind(then_run=self.commands[1:]), reason)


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
