"""The sidecar's own API keys, each of which acts as a Drupal user."""

from collections.abc import Iterator

from app.auth.credential import Credential, Environ
from app.auth.permissions import caller_for
from app.observability.findings import Finding, warn
from app.settings import Settings
from app.settings.keys import key_digest
from db.drupal.accounts import UserLookup
from db.lookups import Lookups
from db.site import Snapshot

REVIEWERS_KEY = (
    "This key's user may view other people's sessions, but Drupal cannot confirm which for an API"
    " key. Use a Drupal token, or the key of an administrator."
)


class ApiKeys:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._keys = settings.api_keys

    def authenticate(self, environ: Environ, token: str | None) -> Credential | None:
        key = self._keys.get(key_digest(token)) if token else None
        if key is None:
            return None
        lookup = UserLookup("uid", key.uid)
        return Credential(lookup, is_bearer=True, read_only=not key.may_delete, is_api_key=True)

    def tables(self) -> tuple[str, ...]:
        return ()

    def diagnose(self, snapshot: Snapshot) -> Iterator[Finding]:
        settings = self._settings
        for uid in sorted({key.uid for key in self._keys.values()}):
            account = Lookups().user(snapshot.store, UserLookup("uid", uid)).account
            caller = caller_for(snapshot.config, account, settings.super_user)
            if account is None:
                yield warn(
                    f"An API key acts as user {uid}, who is blocked or gone.",
                    "Remove it from FLOWDROP_API_KEYS.",
                )
            elif settings.drupal_url and caller.is_reviewer:
                yield warn(f"The API key of user {uid} gets 403.", REVIEWERS_KEY)
