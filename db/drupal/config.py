"""Reads the Drupal config and state that decide access."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import phpserialize
from sqlalchemy import LargeBinary, cast, func, literal, or_, select, union_all

from db.connection.database import Database, Row
from db.layout.resolve import Layout
from db.layout.tables import core_table

ROLE_PREFIX = "user.role."
SCOPE_PREFIX = "simple_oauth.oauth2_scope."
MAINTENANCE_STATE = "system.maintenance_mode"
_NAMES = (
    "system.date",
    "core.extension",
    "language.negotiation",
    "simple_oauth.settings",
    "jwt.config",
)

# Top-level values that settings.php overrides, by config name.
ConfigOverrides = Mapping[str, Mapping[str, Any]]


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
    # Every permission that any role lists, in the database or in an override.
    listed_permissions: frozenset[str]
    scopes: Mapping[str, Scope]
    has_static_scopes: bool
    modules: frozenset[str]
    maintenance: bool
    default_zone: str | None
    user_zones: bool
    language_prefixes: frozenset[str]
    language_domains: frozenset[str]
    banned_addresses: frozenset[str]
    # The Key module's `base64_encoded` and `strip_line_breaks` for the jwt module's key.
    jwt_key_options: tuple[bool, bool] | None


def read_config(database: Database, layout: Layout) -> tuple[Row, ...]:
    """Return the stored values that `parse_config` needs, each with its name."""
    config = core_table(layout.prefix, "config")
    state = core_table(layout.prefix, "key_value")
    name = config.c.name
    configs = select(name, config.c.data).where(config.c.collection == "")
    is_needed = or_(name.like(ROLE_PREFIX + "%"), name.like(SCOPE_PREFIX + "%"), name.in_(_NAMES))
    maintenance = select(literal("state"), state.c.value).where(
        state.c.collection == "state", state.c.name == MAINTENANCE_STATE
    )
    rows = list(database.rows(union_all(configs.where(is_needed), maintenance)))
    key = unserialize(dict[str, Any](rows).get("jwt.config")).get("key_id")
    if isinstance(key, str) and key.isascii():
        # Read only the jwt module's key entity, since the others may hold unrelated secrets.
        key_rows = database.rows(configs.where(name == f"key.key.{key}"))
        rows += (("jwt key", data) for _, data in key_rows)
    if layout.has_bans:
        address = core_table(layout.prefix, "ban_ip").c.ip
        # A few long rows parse far faster than many short ones.
        joined = cast(func.group_concat(address), LargeBinary)
        groups = database.rows(select(joined).group_by(func.substr(address, 1, 2)))
        rows.append(("bans", b",".join(row[0] for row in groups).decode(errors="replace")))
    return tuple(rows)


def unserialize(blob: bytes | None) -> dict[Any, Any]:
    """Return a PHP array as a dict. Anything else is empty, and so grants nothing."""
    try:
        value = phpserialize.loads(blob or b"", decode_strings=True, errors="replace")
    except ValueError:
        return {}
    return _array(value)


def language_prefixes(negotiation: Mapping[str, Any]) -> frozenset[str]:
    return _language_parts(negotiation, "path_prefix", "prefixes")


def language_domains(negotiation: Mapping[str, Any]) -> frozenset[str]:
    """Return the languages' own hosts. Drupal ignores a scheme or a port in them."""
    domains = _language_parts(negotiation, "domain", "domains")
    return frozenset(re.sub(r"^\w+://|(:[0-9]+)?(/.*)?$", "", each.lower()) for each in domains)


def _language_parts(negotiation: Mapping[str, Any], source: str, key: str) -> frozenset[str]:
    url = _array(negotiation.get("url"))
    parts = _array(url.get(key)).values() if url.get("source") == source else ()
    return frozenset(part for part in parts if part and isinstance(part, str))


def parse_config(rows: Sequence[Row], overrides: ConfigOverrides) -> SiteConfig:
    blobs: dict[str, Any] = dict(rows)

    def config(name: str) -> dict[Any, Any]:
        return unserialize(blobs.get(name)) | dict(overrides.get(name, {}))

    def entities(prefix: str) -> dict[str, dict[Any, Any]]:
        names = (name for name in blobs if name.startswith(prefix))
        return {name.removeprefix(prefix): unserialize(blobs[name]) for name in names}

    roles = {name: _role(data) for name, data in entities(ROLE_PREFIX).items()}
    listed = [role.permissions for role in roles.values()]
    listed += (override.get("permissions", ()) for override in overrides.values())
    zones = _array(config("system.date").get("timezone"))
    modules = frozenset(_array(config("core.extension").get("module")))
    key = _array(config("jwt key").get("key_provider_settings"))
    key_options = key.get("base64_encoded") == 1, key.get("strip_line_breaks") == 1
    bans = blobs.get("bans", "") if "ban" in modules else ""
    return SiteConfig(
        roles={n: _narrow(role, overrides.get(ROLE_PREFIX + n, {})) for n, role in roles.items()},
        listed_permissions=frozenset().union(*listed),
        scopes={name: _scope(data) for name, data in entities(SCOPE_PREFIX).items()},
        has_static_scopes=config("simple_oauth.settings").get("scope_provider") == "static",
        modules=modules,
        maintenance=_is_truthy(blobs.get("state")),
        default_zone=zone if isinstance(zone := zones.get("default"), str) else None,
        user_zones=bool(_array(zones.get("user")).get("configurable")),
        language_prefixes=language_prefixes(config("language.negotiation")),
        language_domains=language_domains(config("language.negotiation")),
        banned_addresses=frozenset(bans.lower().split(",")) - {""},
        jwt_key_options=key_options if key else None,
    )


def _is_truthy(blob: bytes | None) -> bool:
    """Return whether PHP takes a serialized value as true. An unreadable one counts as true."""
    try:
        value = phpserialize.loads(blob or b"N;")
    except ValueError:
        return True
    return bool(value) and value != b"0"


def _role(data: dict[Any, Any]) -> Role:
    listed = _array(data.get("permissions")).values()
    # Not truthiness: PHP reads the string "0" as false.
    return Role(data.get("is_admin") == 1, frozenset(p for p in listed if isinstance(p, str)))


def _narrow(role: Role, override: Mapping[str, Any]) -> Role:
    """Apply a role's override. It only removes permissions, since the site file may be stale."""
    permissions = role.permissions.intersection(override.get("permissions", role.permissions))
    return Role(role.is_admin and bool(override.get("is_admin", True)), permissions)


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
