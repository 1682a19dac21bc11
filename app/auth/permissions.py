"""What a Drupal user may do: roles, scopes and FlowDrop's permissions."""

from collections.abc import Callable, Iterable
from datetime import UTC, tzinfo
from enum import IntEnum
from typing import NamedTuple
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from db.drupal.accounts import Account
from db.drupal.config import Role, SiteConfig
from db.flowdrop.filters import SessionScope

_ADMINISTER = ("administer flowdrop", "administer flowdrop_session")
# Any one of these opens the message routes.
VIEW_PERMISSIONS = (*_ADMINISTER, "view any flowdrop_session", "view own flowdrop_session")
_VIEW_MESSAGES = {"view any flowdrop_session_message", "view own flowdrop_session_message"}

HasPermission = Callable[[str], bool]


class AccessLevel(IntEnum):
    """Whose sessions a permission covers."""

    NONE = 0
    OWN = 1
    ANY = 2


class Caller(NamedTuple):
    uid: int
    zone: tzinfo
    views: AccessLevel
    # The access rule: every read and delete is held to one of these.
    viewable: SessionScope
    deletable: SessionScope
    # Whether they may also delete part of a conversation.
    administers: bool
    bypasses_maintenance: bool

    @property
    def is_reviewer(self) -> bool:
        """Whether they may view other people's sessions without being an administrator."""
        return self.views is AccessLevel.ANY and not self.administers


def caller_for(config: SiteConfig, account: Account | None, super_user: bool) -> Caller:
    uid = account.uid if account else 0
    roles = _roles(config, ["authenticated", *_split(account.roles)] if account else ["anonymous"])
    is_admin = (super_user and uid == 1) or any(role.is_admin for role in roles)
    scoped = None
    if account and account.scopes is not None:
        scoped = _granted_by(config, _split(account.scopes))

    def has_within_scopes(permission: str) -> bool:
        if scoped is not None and permission not in scoped:
            return False
        is_client = account is not None and account.is_client
        return is_admin or is_client or any(permission in role.permissions for role in roles)

    def has_permission(permission: str) -> bool:
        return is_admin or has_within_scopes(permission)

    views = _access_level(has_permission, "view", "flowdrop_session")
    # FlowDrop's poll may check these. Requiring them is safe, since a refused poll falls back.
    if config.listed_permissions & _VIEW_MESSAGES:
        views = min(views, _access_level(has_permission, "view", "flowdrop_session_message"))
    if not account and views is AccessLevel.OWN:
        views = AccessLevel.NONE  # Anonymous owns nothing.
    # OAuth scopes bind administrators too when they delete. No one deletes what they cannot see.
    deletes = min(views, _access_level(has_within_scopes, "delete", "flowdrop_session"))
    return Caller(
        uid,
        find_zone(account.zone if account and config.user_zones else None, config.default_zone),
        views,
        viewable=_session_scope(views, uid),
        deletable=_session_scope(deletes, uid),
        administers=any(map(has_within_scopes, _ADMINISTER)),
        bypasses_maintenance=has_permission("access site in maintenance mode"),
    )


def _session_scope(level: AccessLevel, uid: int) -> SessionScope:
    if level is AccessLevel.ANY:
        return SessionScope(owners=None)
    return SessionScope(frozenset([uid] if level is AccessLevel.OWN else []))


def _access_level(has_permission: HasPermission, verb: str, entity: str) -> AccessLevel:
    if any(map(has_permission, (*_ADMINISTER, f"{verb} any {entity}"))):
        return AccessLevel.ANY
    return AccessLevel.OWN if has_permission(f"{verb} own {entity}") else AccessLevel.NONE


def _granted_by(config: SiteConfig, scope_ids: list[str]) -> set[str]:
    granted: set[str] = set()
    pending, unvisited = list(scope_ids), dict(config.scopes)
    while pending:
        name = pending.pop()
        scope = unvisited.pop(name, None)
        if scope is None:
            continue
        if scope.umbrella:
            pending += (child for child, other in unvisited.items() if other.parent == name)
        elif scope.permission:
            granted.add(scope.permission)
        elif scope.role and scope.role in config.roles:
            names = [scope.role] if scope.role == "anonymous" else [scope.role, "authenticated"]
            granted.update(*(role.permissions for role in _roles(config, names)))
    return granted


def _roles(config: SiteConfig, names: Iterable[str]) -> list[Role]:
    return [config.roles[name] for name in names if name in config.roles]


def _split(joined: str | None) -> list[str]:
    return joined.split(",") if joined else []


def find_zone(*names: str | None) -> tzinfo:
    """Return the first of these time zones that exists, or UTC."""
    for name in filter(None, names):
        try:
            return ZoneInfo(name)
        except (ZoneInfoNotFoundError, ValueError, OSError):
            continue
    return UTC
