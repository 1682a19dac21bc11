"""Works out the validator under which a browser may keep Drupal's answer about a finished run."""

import hashlib
import time

from app.auth.authorizer import Authorizer
from app.auth.credential import Credential
from app.services.decorators import within_deadline

# Bounds how long a change that SQL cannot see goes unnoticed.
LIFETIME_SECONDS = 60

_FINISHED = ("completed", "failed", "cancelled")


@within_deadline
def run_validator(authorizer: Authorizer, credential: Credential, run_id: int) -> str | None:
    """Return None unless the caller is logged in and the run is finished.

    The result is the same on every worker. It holds the run's UUID, so it cannot be guessed.
    """
    found = authorizer.identify_for_run(credential, run_id)
    if found is None or found[1].status not in _FINISHED:
        return None
    digest = hashlib.sha256(repr((credential.lookup, found)).encode())
    # Each login's validator expires at a moment of its own, so tabs do not all ask Drupal at once.
    offset = int.from_bytes(digest.digest()[:4])
    digest.update(b"%d" % ((time.time() + offset) // LIFETIME_SECONDS))
    return digest.hexdigest()[:32]
