"""Works out the validator under which a browser may keep Drupal's answer about a finished run."""

import hashlib
import time
from typing import NamedTuple

from app.auth.authorizer import Authorizer
from app.auth.credential import Credential

# Bounds how long a change that SQL cannot see goes unnoticed.
LIFETIME_SECONDS = 60

# By the status of a finished run: for how many seconds the browser need not ask again.
_MAX_AGE = {"completed": 10, "failed": 0, "cancelled": 0}


class Validator(NamedTuple):
    tag: str
    max_age: int


def run_validator(authorizer: Authorizer, credential: Credential, run_id: int) -> Validator | None:
    """Return None unless the caller is logged in and the run is finished.

    The result is the same on every worker. It holds the run's UUID, so it cannot be guessed.
    """
    identity = authorizer.identify_for_run(credential, run_id)
    if identity is None or (status := identity[1].status or "") not in _MAX_AGE:
        return None
    digest = hashlib.sha256(repr((credential.lookup, identity)).encode())
    # Each login's validator expires at a moment of its own, so tabs do not all ask Drupal at once.
    offset = int.from_bytes(digest.digest()[:4])
    digest.update(b"%d" % ((time.time() + offset) // LIFETIME_SECONDS))
    return Validator(digest.hexdigest()[:32], _MAX_AGE[status])
