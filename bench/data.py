"""The recorded site, grown to 1,000 more users and 331,100 more messages."""

import json
import time
from pathlib import Path

import jwt
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from app.auth.cookie import cookie_name, login_key
from app.settings.keys import ApiKey, key_entry
from tests.support.drupal import Drupal
from tests.support.removal import add_run_tables

# Session N belongs to user N.
MANY = range(1000, 2000)
MANY_ROWS = 200
SIZED = {100: 2000, 1_000: 2001, 10_000: 2002, 100_000: 2003}  # Rows -> session.
SMALL_WORKFLOW = range(3000, 3100)
_USERS = [*MANY, *SIZED.values(), *SMALL_WORKFLOW]

METADATA = json.dumps(
    {
        "level": "info",
        "duration": 182,
        "hierarchy": [
            {"id": "support_bot", "label": "Support bot", "icon": "mdi:graph"},
            {"id": "lookup", "label": "Order lookup"},
        ],
        "tags": [
            {"id": "tool", "label": "Tool", "color": "info", "variant": "outline"},
            {"id": "sub", "label": "Sub-flow"},
        ],
    },
    separators=(",", ":"),
)


def cookie(uid: int) -> dict[str, str]:
    return {"Cookie": f"{cookie_name('http', '127.0.0.1')}=bench{uid}"}


def key(uid: int) -> dict[str, str]:
    return {"Authorization": f"Bearer key{uid}"}


def key_entries(*uids: int) -> str:
    return ",".join(key_entry(f"key{uid}", ApiKey(uid, may_delete=True)) for uid in uids)


class Tokens:
    def __init__(self, folder: Path) -> None:
        self._key = rsa.generate_private_key(65537, 2048)
        self.public_key = folder / "public.pem"
        public = self._key.public_key()
        self.public_key.write_bytes(
            public.public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)
        )

    def __call__(self, uid: int) -> dict[str, str]:
        token = jwt.encode({"jti": f"bench{uid}", "exp": time.time() + 86400}, self._key, "RS256")
        return {"Authorization": f"Bearer {token}"}


def grow(site: Drupal) -> None:
    add_run_tables(site)
    user = {"langcode": "en", "status": 1, "created": 0, "access": 0, "default_langcode": 1}
    site.insert("users_field_data", *(user | {"uid": n, "name": f"user{n}"} for n in _USERS))
    site.insert(
        "sessions", *({"uid": n, "sid": login_key(f"bench{n}"), "timestamp": 0} for n in _USERS)
    )
    token = {"bundle": "access_token", "status": 1, "client": 4}
    scope = {"delta": 0, "revision_id": 0, "scopes_scope_id": "chat_own"}
    for n in _USERS:
        site.give_role(n, "member")
        own = {"id": n, "uuid": str(n), "auth_user_id": n, "value": f"bench{n}"}
        site.insert("oauth2_token", token | own)
        site.insert("oauth2_token__scopes", scope | {"entity_id": n})
        workflow = "large" if n in MANY else "small" if n in SMALL_WORKFLOW else "sized"
        site.add_session(n, n, workflow_id=workflow)
    site.set_role("member", "access content")

    for sessions in (MANY, SMALL_WORKFLOW):
        _fill(site, sessions.start, len(sessions), MANY_ROWS)
    for rows, session in SIZED.items():
        _fill(site, session, 1, rows)
    site.sql("ANALYZE TABLE flowdrop_session_message")


def _fill(site: Drupal, first: int, sessions: int, rows: int) -> None:
    """The sessions take turns, so that their rows lie scattered as on a live site."""
    site.sql(
        f"""INSERT INTO flowdrop_session_message (uuid, session_id, sequence_number, role, content,
            timestamp, status, execution_id, node_id, metadata)
        SELECT UUID(), {first} + seq MOD {sessions}, 1 + seq DIV {sessions},
            IF(seq DIV {sessions} MOD 2, 'assistant', 'user'), REPEAT(CONCAT(MD5(seq), ' '), 9),
            1768813413 + seq, 'completed', '2', 'chat_output.1', :metadata
        FROM seq_0_to_{sessions * rows - 1}""",
        metadata=METADATA,
    )
