"""Finds the credential in a request."""

from app.auth.api_key import ApiKeys
from app.auth.cookie import SessionCookies
from app.auth.credential import CAN_FALL_BACK, Credential, CredentialKind, Environ, bearer_token
from app.auth.jwt_module import JwtModuleTokens
from app.auth.oauth import OAuthTokens
from app.errors import Unauthorized
from app.settings import Settings
from db.site import Site


class Authenticator:
    def __init__(self, settings: Settings, site: Site) -> None:
        # The first kind that recognises a request decides.
        self.kinds: tuple[CredentialKind, ...] = (
            ApiKeys(settings),
            JwtModuleTokens(settings, site),
            OAuthTokens(settings, site),
            SessionCookies(settings),
        )

    def authenticate(self, environ: Environ, is_idle: bool = False) -> Credential:
        """Return the request's credential. A bad token never falls back to the cookie."""
        token = bearer_token(environ.get("HTTP_AUTHORIZATION", ""))
        address = environ.get("REMOTE_ADDR", "").lower()
        for kind in self.kinds:
            if credential := kind.authenticate(environ, token):
                break
        else:
            if token is not None:
                raise Unauthorized
            credential = Credential()
        # Drupal does not know API keys, so a fall-back would only hide our error message.
        if credential.is_api_key:
            environ.pop(CAN_FALL_BACK, None)
        return credential._replace(address=address, request=environ, is_idle=is_idle)

    def authenticate_bearer(self, environ: Environ) -> Credential:
        """As `authenticate`, but refuse cookies, which another site can make a browser send."""
        credential = self.authenticate(environ)
        if not credential.is_bearer:
            raise Unauthorized
        return credential

    def tables(self) -> list[str]:
        return [table for kind in self.kinds for table in kind.tables()]
