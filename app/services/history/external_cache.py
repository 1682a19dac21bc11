"""Says how to clear an entity cache that is outside the database, where a delete cannot reach."""

from typing import NamedTuple, Self

from app.services.history.audit import Audit
from app.settings import Settings
from db.drupal.config import SiteConfig

REBUILD_CACHE = "drush cache:rebuild"
CACHE_MODULES = frozenset({"redis", "memcache", "memcache_storage"})


class ExternalCache(NamedTuple):
    # What to run after a delete. It is empty where the cache is in the database.
    commands: tuple[str, ...]

    @classmethod
    def of(cls, settings: Settings, config: SiteConfig) -> Self:
        site = settings.site_file
        is_external = "entity_cache" in site.external or (
            site.format is None and bool(config.modules & CACHE_MODULES)
        )
        return cls((REBUILD_CACHE,) * is_external)

    def warn(self, audit: Audit) -> None:
        if self.commands:
            warn_of_cache(audit, "the entity cache is outside the database")


def warn_of_cache(audit: Audit, reason: str) -> None:
    audit.warning("cache_not_cleared", reason=reason, run=REBUILD_CACHE)
