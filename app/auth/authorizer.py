"""The one door to the rows: who is calling, and whether they may come in."""

from typing import NamedTuple

from app.auth.authenticator import Credential
from app.auth.permissions import Caller, Reach, caller_for
from app.errors import AccessDenied, Conflict, Maintenance, NotFound, Unauthorized
from db.drupal.accounts import find_account
from db.flowdrop.sessions import Probe, Session, find_session
from db.site import Site, Store
from schemas.flowdrop.query import parse_uuid


class Visit(NamedTuple):
    store: Store
    caller: Caller
    session: Session


class Gate:
    """Users, logins and sessions are read afresh each time, in one statement."""

    def __init__(self, site: Site, super_user: bool) -> None:
        self._site = site
        self._super_user = super_user

    def identify(self, credential: Credential) -> tuple[Store, Caller]:
        """Admits a caller who may view some sessions."""
        return self._admit(credential, None, Probe.NOTHING)[:2]

    def enter(self, credential: Credential, session_id: str, probe: Probe = Probe.NOTHING) -> Visit:
        """Admits a caller who may view this session."""
        uuid = parse_uuid(session_id)
        store, caller, session = self._admit(credential, uuid, probe)
        if uuid and not caller.uid:
            session = find_session(store, uuid, probe)
        if session is None:
            raise NotFound("No session has this id.")
        if not caller.may_view(session.owner):
            raise AccessDenied
        if not session.workflow:
            raise Conflict("The session has no workflow.")
        return Visit(store, caller, session)

    def _admit(
        self, credential: Credential, uuid: str | None, probe: Probe
    ) -> tuple[Store, Caller, Session | None]:
        if credential.expired:
            raise Unauthorized
        store, config = self._site.current()
        account = session = None
        if credential.login:
            account, session = find_account(store, credential.login, uuid, probe)
        if credential.is_bearer and account is None:
            raise Unauthorized
        caller = caller_for(config, account, self._super_user)
        if config.maintenance and not caller.passes_maintenance:
            raise Maintenance
        if caller.views is Reach.NONE:
            raise AccessDenied
        return store, caller, session
