"""Authorizes a request. Every read of messages goes through this module."""

from typing import NamedTuple

from app.auth.credential import Credential
from app.auth.permissions import AccessLevel, Caller, caller_for
from app.errors import AccessDenied, Conflict, Maintenance, NotFound, Unauthorized
from db.drupal.accounts import Identity, find_account
from db.flowdrop.sessions import Session, SessionPrefetch, find_session
from db.site import Site, Store
from schemas.flowdrop.query import parse_uuid


class AuthorizedSession(NamedTuple):
    store: Store
    caller: Caller
    session: Session
    login_time: int | None


class Authorizer:
    """Users, logins and sessions are read afresh each time, in one statement."""

    def __init__(self, site: Site, super_user: bool) -> None:
        self._site = site
        self._super_user = super_user

    def authorize_caller(self, credential: Credential) -> tuple[Store, Caller]:
        """Require that the caller may view some sessions."""
        return self._authorize(credential, None, SessionPrefetch.NOTHING)[:2]

    def authorize_session(
        self,
        credential: Credential,
        session_uuid: str,
        prefetch: SessionPrefetch = SessionPrefetch.NOTHING,
    ) -> AuthorizedSession:
        """Require that the caller may view this session."""
        uuid = parse_uuid(session_uuid)
        store, caller, (_, session, login_time) = self._authorize(credential, uuid, prefetch)
        if uuid and not caller.uid:
            session = find_session(store, uuid, prefetch)
        if session is None:
            raise NotFound("No session has this id.")
        if not caller.may_view(session.owner):
            raise AccessDenied
        if not session.workflow:
            raise Conflict("The session has no workflow.")
        return AuthorizedSession(store, caller, session, login_time)

    def _authorize(
        self, credential: Credential, uuid: str | None, prefetch: SessionPrefetch
    ) -> tuple[Store, Caller, Identity]:
        if credential.expired:
            raise Unauthorized
        store, config = self._site.current()
        if credential.address in config.banned_addresses:
            raise AccessDenied("This address is banned from the site.")
        lookup = credential.lookup
        identity = find_account(store, lookup, uuid, prefetch) if lookup else Identity()
        if credential.is_bearer and identity.account is None:
            raise Unauthorized
        caller = caller_for(config, identity.account, self._super_user)
        if config.maintenance and not caller.bypasses_maintenance:
            raise Maintenance
        if caller.views is AccessLevel.NONE:
            raise AccessDenied
        return store, caller, identity
