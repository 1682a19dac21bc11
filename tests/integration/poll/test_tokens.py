import hashlib
import hmac
import json
import re
import time
from base64 import b64encode, encodebytes
from concurrent.futures import ThreadPoolExecutor

import jwt
import pytest
from click.testing import CliRunner
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from jwt.utils import base64url_encode

from app.cli import main
from db.connection import batching
from db.connection.semaphore import FairSemaphore
from tests.support.client import bearer
from tests.support.drupal import ALICE, BLOCKED, BOB, CALLERS, RITA, messages_path

SECRET = b"s" * 64
KEY, OTHER_KEY = (rsa.generate_private_key(65537, 2048) for _ in range(2))
PEM = KEY.public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)
JTI = "8fb0958ca223930c38c08ee4029138f1d556cd7b75e20670a54199390856a5bee787cd9a35c16ba6"


def sign(claims, key, algorithm, lifetime=600):
    claims = {k: v for k, v in ({"exp": time.time() + lifetime} | claims).items() if v is not None}
    # Below PyJWT's own checks, which would refuse to make the wrongly typed tokens.
    return bearer(jwt.PyJWS().encode(json.dumps(claims).encode(), key, algorithm))


def oauth(key=KEY, algorithm="RS256", lifetime=600, **claims):
    return sign({"jti": JTI} | claims, key, algorithm, lifetime)


def module(user, key=SECRET, algorithm="HS256", lifetime=600, **claims):
    return sign({"drupal": user} | claims, key, algorithm, lifetime)


def signed_with_the_public_key(claims):
    parts = ({"alg": "HS256"}, claims | {"exp": time.time() + 600})
    text = b".".join(base64url_encode(json.dumps(part).encode()) for part in parts)
    return bearer(b".".join([text, base64url_encode(hmac.digest(PEM, text, "sha256"))]).decode())


@pytest.fixture
def keys(tmp_path):
    (tmp_path / "public").write_bytes(PEM)
    (tmp_path / "secret").write_bytes(SECRET + b"\n")
    return tmp_path


@pytest.fixture
def keyed(make_client, keys):
    return make_client(oauth_public_key=keys / "public", jwt_key=keys / "secret")


@pytest.mark.sql
def test_only_the_row_says_who_an_oauth_token_is(keyed):
    token = oauth(sub="1", scope=["chat:any"])
    assert (keyed.status(1, token), keyed.status(4, token)) == (200, 403)


BAD_TOKENS = {
    "expired": lambda: oauth(lifetime=-1),
    "not yet valid": lambda: oauth(nbf=time.time() + 60),
    "no expiry": lambda: oauth(exp=None),
    "expiry as text": lambda: oauth(exp="9999999999"),
    "expiry as a list": lambda: oauth(exp=[1]),
    "endless": lambda: oauth(exp=float("inf")),
    "unsigned": lambda: oauth(None, "none"),
    "wrong key": lambda: oauth(OTHER_KEY),
    "other RSA algorithm": lambda: oauth(algorithm="RS512"),
    "swapped algorithm": lambda: signed_with_the_public_key({"jti": JTI}),
    "signed with the jwt secret": lambda: oauth(SECRET, "HS256"),
    "no id": lambda: oauth(jti=None),
    "numeric id": lambda: oauth(jti=8),
    "unknown id": lambda: oauth(jti="é"),
    "jwt expired": lambda: module({"uid": "2"}, lifetime=-301),
    "jwt without expiry": lambda: module({"uid": "2"}, exp=None),
    "jwt unsigned": lambda: module({"uid": "2"}, None, "none"),
    "jwt wrong secret": lambda: module({"uid": "2"}, b"t" * 64),
    "jwt other algorithm": lambda: module({"uid": "2"}, algorithm="HS512"),
    "jwt signed with the OAuth key": lambda: module({"uid": "2"}, KEY, "RS256"),
    "jwt blocked": lambda: module({"uid": str(BLOCKED)}),
    "jwt anonymous": lambda: module({"uid": "0"}),
    "jwt uid with a tail": lambda: module({"uid": "2abc"}),
    "jwt uid true": lambda: module({"uid": True}),
    "jwt uid huge": lambda: module({"uid": "9" * 50}),
    "jwt name as a number": lambda: module({"name": 0}),
    "jwt name with a surrogate": lambda: module({"name": "\ud800"}),
    "jwt uuid not ASCII": lambda: module({"uuid": "é"}),
    "jwt claim as text": lambda: module("2"),
    "empty": lambda: {"Authorization": "Bearer"},
    "not ASCII": lambda: bearer("é.é.é"),
}


@pytest.mark.parametrize("fault", BAD_TOKENS)
def test_a_bad_token_is_refused_even_beside_a_good_cookie(keyed, fault):
    response = keyed.request(messages_path(1), CALLERS["alice"] | BAD_TOKENS[fault]())
    assert (response.status_code, response.json["code"]) == (401, "UNAUTHORIZED")


@pytest.mark.parametrize(
    "change",
    [
        "UPDATE oauth2_token SET status = 0",
        "UPDATE oauth2_token SET bundle = 'refresh_token'",
        "DELETE FROM oauth2_token",
        f"UPDATE users_field_data SET status = 0 WHERE uid = {ALICE}",
    ],
)
@pytest.mark.parametrize("caller", ["token alice chat:own", "token client_credentials chat:any"])
def test_revocation_counts_on_the_next_request(site, client, change, caller):
    assert client.status(1, caller) == 200
    site.sql(change)
    assert client.status(1, caller) == 401


def test_a_token_that_was_accepted_still_expires(keyed, clock):
    token = oauth(lifetime=30)
    assert keyed.status(1, token) == 200
    clock(30)
    assert keyed.status(1, token) == 401


@pytest.mark.sql
def test_a_name_that_two_users_share_names_no_one(site, keyed):
    assert keyed.status(1, module({"name": "alice"})) == 200
    site.sql(f"UPDATE users_field_data SET name = 'alice', langcode = 'de' WHERE uid = {RITA}")
    assert keyed.status(1, module({"name": "alice"})) == 401


@pytest.mark.sql
def test_names_that_wait_together_are_not_confused(make_client, keys, monkeypatch):
    """Each look-up waits here until the other has had the chance to join its batch."""
    monkeypatch.setattr(batching, "_MAX_WAIT_SECONDS", 0.5)
    monkeypatch.setattr(batching, "FairSemaphore", lambda _: FairSemaphore(0))
    client = make_client(jwt_key=keys / "secret")
    callers = [module({"name": name}) for name in ("alice", "bob", "nobody")]
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(lambda caller: client.status(1, caller), callers)) == [200, 403, 401]


def test_a_role_scope_includes_what_every_user_may_do(site, client):
    site.set_role("plain")
    scope = {"granularity_id": "role", "granularity_configuration": {"role": "plain"}}
    site.set_config("simple_oauth.oauth2_scope.chat_own", scope)
    assert [client.status(n, "token alice chat:own") for n in (1, 4)] == [200, 403]


@pytest.mark.parametrize(
    ("scope", "statuses"),
    [
        ({"granularity_id": "role", "granularity_configuration": {"role": "administrator"}}, 403),
        ({"granularity_id": "role", "granularity_configuration": {"role": "reviewer"}}, 200),
        ({"umbrella": True, "parent": "chat_any"}, 403),
    ],
)
@pytest.mark.sql
def test_what_a_scope_gives_a_client(site, client, scope, statuses):
    site.set_config("simple_oauth.oauth2_scope.chat_any", scope)
    assert client.status(4, "token client_credentials chat:any") == statuses


def test_a_token_without_scopes_has_no_permissions(site, client):
    site.sql("DELETE FROM oauth2_token__scopes")
    assert client.status(1, "token alice chat:own") == 403


@pytest.mark.parametrize(
    "user",
    [{"uid": "2"}, {"uid": 2}, {"name": "alice"}, {"uuid": "885711C5-8f4b-4b47-bf5e-1995f25d552c"}],
)
@pytest.mark.sql
def test_a_jwt_module_token_acts_as_its_user(keyed, user):
    token = module(user, lifetime=-200)
    assert (keyed.status(1, token), keyed.status(4, token)) == (200, 403)


@pytest.mark.parametrize("algorithm", ["HS384", "HS512", "RS256"])
def test_the_setting_picks_the_algorithm(make_client, keys, algorithm):
    file, key = ("public", KEY) if algorithm == "RS256" else ("secret", SECRET)
    client = make_client(jwt_key=keys / file, jwt_algorithm=algorithm.lower())
    assert client.status(1, module({"uid": "2"}, key, algorithm)) == 200
    assert client.status(1, signed_with_the_public_key({"drupal": {"uid": "2"}})) == 401


def test_a_kind_that_is_not_configured_is_refused(make_client):
    client = make_client(oauth_public_key="")
    assert client.status(1, "token alice chat:own") == 401
    assert client.status(1, module({"uid": "2"})) == 401


def test_another_scheme_is_judged_by_its_cookie(client):
    basic = {"Authorization": "Basic YWRtaW46YWRtaW4="}
    assert (client.status(1, CALLERS["alice"] | basic), client.status(1, basic)) == (200, 403)


@pytest.mark.sql
def test_an_api_key_acts_as_its_user_until_they_are_blocked(site, make_client):
    def make(*arguments):
        return re.findall(r"^  (\S+)$", CliRunner().invoke(main, ["key", *arguments]).output, re.M)

    (key, entry), (other_key, other_entry) = make(str(BOB)), make(str(RITA), "--delete")
    assert entry == f"{BOB}:{hashlib.sha256(key.encode()).hexdigest()}"
    assert other_entry.endswith(":delete")

    client = make_client(api_keys=f"{entry}, {other_entry}")
    assert [client.status(n, bearer(key)) for n in (4, 1)] == [200, 403]
    assert client.status(1, {"Authorization": f"bearer  {other_key}"}) == 200
    assert client.status(4, bearer(entry[2:])) == 401
    site.block(BOB)
    assert client.status(4, bearer(key)) == 401


def test_the_jwt_modules_own_header(keyed):
    def own(token):
        return {"JWT-Authorization": token["Authorization"]}

    assert keyed.status(4, CALLERS["alice"] | own(module({"uid": BOB}))) == 200
    for bad in (module({"uid": 2}, b"t" * 64), oauth(), module({"uid": 2.0}), module({"uid": -2})):
        assert keyed.status(1, CALLERS["alice"] | own(bad)) == 401


@pytest.mark.parametrize("source", ["database", "site file"])
@pytest.mark.parametrize(
    ("options", "content", "secret"),
    [
        ({"base64_encoded": True}, b64encode(b"\xff\n" * 32) + b"\n", b"\xff\n" * 32),
        ({"base64_encoded": True}, encodebytes(SECRET * 2), SECRET * 2),
        ({"strip_line_breaks": False}, SECRET + b"\n", SECRET + b"\n"),
        ({"strip_line_breaks": True}, SECRET + b"\r\n", SECRET),
    ],
    ids=["base64", "wrapped base64", "line break kept", "line break stripped"],
)
def test_the_key_is_read_as_the_key_module_reads_it(
    site, make_client, site_file, keys, source, options, content, secret
):
    (keys / "secret").write_bytes(content)
    if source == "database":
        site.set_config("jwt.config", {"key_id": "main"})
        site.set_config("key.key.main", {"key_provider_settings": options})
    path = site_file(jwt_key=options) if source == "site file" else ""
    client = make_client(jwt_key=keys / "secret", site_file=path)
    assert client.status(1, module({"uid": 2}, secret)) == 200
    assert client.status(1, module({"uid": 2}, secret + b"x")) == 401


@pytest.mark.parametrize("change", ["consumer gone", "static scopes", "version 5"])
def test_oauth_tokens_that_cannot_be_judged_are_refused(site, client, run, change):
    if change == "consumer gone":
        site.sql("DELETE FROM consumer_field_data")
    elif change == "static scopes":
        site.set_config("simple_oauth.settings", {"scope_provider": "static"})
    else:
        site.sql(
            "ALTER TABLE oauth2_token__scopes RENAME COLUMN scopes_scope_id TO scopes_target_id"
        )
    assert client.status(1, "token alice chat:own") == 401
    assert ("OAuth tokens get 401" in run("doctor")[1]) == (change != "consumer gone")
