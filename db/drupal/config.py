"""Reads the Drupal config and state that decide access."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import phpserialize
from sqlalchemy import literal, or_, select, union_all

from db.connection.database import Database, Row
from db.layout.tables import core_table

_ROLE = "user.role."
_SCOPE = "simple_oauth.oauth2_scope."
_MAINTENANCE = "system.maintenance_mode"


class Role(NamedTuple):
    is_admin: bool
    permissions: frozenset[str]


class Scope(NamedTuple):
    umbrella: bool
    parent: str | None
    permission: str | None
    role: str | None


# Compared by identity, so that what is derived from one reading can be memoised on it.
@dataclass(frozen=True, eq=False)
class SiteConfig:
    roles: Mapping[str, Role]
    scopes: Mapping[str, Scope]
    modules: frozenset[str]
    maintenance: bool
    default_zone: str | None
    user_zones: bool


def read_config(database: Database, prefix: str) -> SiteConfig:
    config = core_table(prefix, "config")
    state = core_table(prefix, "key_value")
    name = config.c.name
    statement = union_all(
        select(name, config.c.data).where(
            config.c.collection == "",
            or_(
                name.like(_ROLE + "%"),
                name.like(_SCOPE + "%"),
                name.in_(("system.date", "core.extension")),
            ),
        ),
        select(literal("state"), state.c.value).where(
            state.c.collection == "state", state.c.name == _MAINTENANCE
        ),
    )
    return _parse(tuple(database.rows(statement)))


def unserialize(blob: bytes | None) -> dict[Any, Any]:
    """Return a PHP array as a dict. Anything else is empty, and so grants nothing."""
    try:
        value = phpserialize.loads(blob or b"", decode_strings=True, errors="replace")
    except ValueError:
        return {}
    return _array(value)


# phpserialize is slow and config rarely changes.
@lru_cache(maxsize=1)
def _parse(rows: tuple[Row, ...]) -> SiteConfig:
    blobs: dict[str, bytes] = dict(rows)
    zones = _array(unserialize(blobs.get("system.date")).get("timezone"))

    def entities(prefix: str) -> dict[str, dict[Any, Any]]:
        return {
            name.removeprefix(prefix): unserialize(blob)
            for name, blob in blobs.items()
            if name.startswith(prefix)
        }

    return SiteConfig(
        roles={name: _role(data) for name, data in entities(_ROLE).items()},
        scopes={name: _scope(data) for name, data in entities(_SCOPE).items()},
        modules=frozenset(_array(unserialize(blobs.get("core.extension")).get("module"))),
        maintenance=_is_truthy(blobs.get("state")),
        default_zone=zones.get("default"),
        user_zones=bool(_array(zones.get("user")).get("configurable")),
    )


def _is_truthy(blob: bytes | None) -> bool:
    """Count a serialized value as PHP does. What cannot be read counts as true."""
    try:
        value = phpserialize.loads(blob or b"N;")
    except ValueError:
        return True
    return bool(value) and value != b"0"


def _role(data: dict[Any, Any]) -> Role:
    listed = _array(data.get("permissions")).values()
    # Not truthiness: PHP reads the string "0" as false.
    return Role(data.get("is_admin") == 1, frozenset(p for p in listed if isinstance(p, str)))


def _scope(data: dict[Any, Any]) -> Scope:
    kind = data.get("granularity_id")
    target = _array(data.get("granularity_configuration")).get(kind)
    return Scope(
        umbrella=data.get("umbrella") == 1,
        parent=data.get("parent"),
        permission=target if kind == "permission" else None,
        role=target if kind == "role" else None,
    )


def _array(value: object) -> dict[Any, Any]:
    return value if isinstance(value, dict) else {}
