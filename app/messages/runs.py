"""Works out the validator under which a browser may keep Drupal's answer about a run."""

import hashlib
import time
from typing import NamedTuple

from app.auth.authorizer import Authorizer, ClientId
from app.auth.credential import Credential
from db.flowdrop.runs import read_jobs

# These bound how long a change that SQL cannot see goes unnoticed.
FINISHED_SECONDS = 60
UNFINISHED_SECONDS = 10

# By the status of a finished run: for how many seconds the browser need not ask again.
_MAX_AGE = {"completed": 10, "failed": 0, "cancelled": 0}


class Validator(NamedTuple):
    client: ClientId
    tag: str
    max_age: int = 0


def run_validator(
    authorizer: Authorizer, credential: Credential, run_id: int, follows_jobs: bool
) -> Validator | None:
    """Return None if the caller is not logged in, or a change to the run could go unnoticed.

    The result is the same on every worker. It holds the run's UUID, so it cannot be guessed.
    An unfinished run has a validator only for an answer that `follows_jobs`.
    """
    # Taken before the rows are read, so that any later change has at least this second.
    now = int(time.time())
    identity = authorizer.identify_for_run(credential, run_id)
    if identity is None:
        return None
    store, account, run = identity
    client, state = ClientId(account.uid), (credential.lookup, account, run)

    if run.status in _MAX_AGE:
        # Each login's validator expires at a moment of its own, so tabs do not all ask at once.
        period = (now + int(_digest(state), 16)) // FINISHED_SECONDS
        return Validator(client, _digest(state, period), _MAX_AGE[run.status])

    jobs = read_jobs(store, run_id) if follows_jobs else None
    if jobs is None:
        return None
    changed = max([run.changed or 0, *(job.changed or 0 for job in jobs)])
    if changed >= now:  # A second change within this second could leave the rows as they are.
        return None
    # Counted from the last change, after which Drupal was asked anyway.
    return Validator(client, _digest(state, jobs, (now - changed) // UNFINISHED_SECONDS))


def _digest(*values: object) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()[:32]
