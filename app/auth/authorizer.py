"""Authorizes a request by Drupal's tables. Every read of messages starts here."""

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

from app.auth.api_key import REVIEWERS_KEY
from app.auth.credential import Credential
from app.auth.permissions import AccessLevel, Caller, caller_for
from app.errors import AccessDenied, Conflict, LoginRequired, Maintenance, NotFound, Unauthorized
from app.settings import Settings
from db.drupal.accounts import Account
from db.drupal.config import SiteConfig
from db.flowdrop.runs import Run
from db.flowdrop.sessions import Session, SessionPrefetch
from db.layout.store import Store
from db.lookups import Lookups
from db.site import Site, Snapshot
from schemas.flowdrop.query import parse_uuid

_CACHED_CALLERS = 4096


class ClientId(NamedTuple):
    """Whose limits a request counts against: a user, or an anonymous caller's address."""

    uid: int
    address: str = ""


class AuthorizedSession(NamedTuple):
    credential: Credential
    store: Store
    caller: Caller
    session: Session
    login_time: int | None
    client: ClientId


def client_of(caller: Caller, credential: Credential) -> ClientId:
    return ClientId(caller.uid) if caller.uid else ClientId(0, credential.address)


# Cache the newest config's rules only, since each config may hold megabytes of bans.
@lru_cache(maxsize=1)
def _callers(config: SiteConfig, super_user: bool) -> Callable[[Account | None], Caller]:
    """Return `caller_for` with a cache. An account holds its current roles, so none goes stale."""
    return lru_cache(_CACHED_CALLERS)(lambda account: caller_for(config, account, super_user))


class Authorizer:
    """Users, logins and sessions are read afresh each time, in one statement."""

    def __init__(self, site: Site, settings: Settings) -> None:
        self._site = site
        self._settings = settings
        self._lookups = Lookups()

    def authorize_caller(self, credential: Credential) -> tuple[Store, Caller]:
        """Require that SQL lets the caller view some sessions."""
        store, config = self._snapshot_for(credential)
        account = self._lookups.user(store, credential.lookup).account
        return store, self._require_viewer(config, credential, account)

    def authorize_deleter(self, credential: Credential) -> tuple[Store, Caller]:
        """Require that the caller may delete some sessions."""
        store, caller = self.authorize_caller(credential)
        if credential.read_only or caller.deletable.owners == frozenset():
            raise AccessDenied("This credential may not delete. Make a key with --delete.")
        return store, caller

    def authorize_session(
        self,
        credential: Credential,
        session_uuid: str,
        prefetch: SessionPrefetch = SessionPrefetch.NOTHING,
    ) -> AuthorizedSession:
        """Require that the caller may view this session."""
        store, config = self._snapshot_for(credential)
        if credential.lookup is None:  # Most sites refuse anonymous callers, which needs no SQL.
            self._require_viewer(config, credential, None)
        uuid = parse_uuid(session_uuid) or ""
        identity, session = self._lookups.user_and_session(
            store, credential.lookup, uuid, prefetch, credential.is_idle
        )
        caller = self._require_viewer(config, credential, identity.account)
        if session is None or not uuid:
            raise NotFound("No session has this id.")
        if not caller.viewable.covers(session.owner):
            raise AccessDenied
        if not session.workflow:
            raise Conflict("The session has no workflow.")
        client = client_of(caller, credential)
        return AuthorizedSession(credential, store, caller, session, identity.login_time, client)

    def identify_for_run(
        self, credential: Credential, run_id: int
    ) -> tuple[Store, Account, Run] | None:
        """Return the logged-in user and the run. Whether they may see it is Drupal's decision."""
        store, _ = self._snapshot_for(credential)
        if credential.lookup is None:
            return None
        identity, run = self._lookups.user_and_run(
            store, credential.lookup, run_id, credential.is_idle
        )
        return (store, identity.account, run) if identity.account and run else None

    def _snapshot_for(self, credential: Credential) -> Snapshot:
        if credential.expired:
            raise Unauthorized
        snapshot = self._site.current()
        if credential.address in snapshot.config.banned_addresses:
            raise AccessDenied("This address is banned from the site.")
        return snapshot

    def _require_viewer(
        self, config: SiteConfig, credential: Credential, account: Account | None
    ) -> Caller:
        if credential.is_bearer and account is None:
            raise Unauthorized
        caller = _callers(config, self._settings.super_user)(account)
        if config.maintenance and not caller.bypasses_maintenance:
            raise Maintenance
        if caller.views is AccessLevel.NONE:
            raise AccessDenied if account else LoginRequired
        if credential.is_api_key and caller.is_reviewer and self._settings.drupal_url:
            raise AccessDenied(REVIEWERS_KEY)
        return caller
