"""`prune` and `erase`."""

import json
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sqlalchemy.exc import OperationalError

from db.connection.locking import YieldingTransaction
from db.drupal.entities import EntityStorage
from db.flowdrop.delete import Deleter
from tests.support.drupal import ALICE, BOB, message, session_uuid
from tests.support.flowise import stored
from tests.support.removal import ago, empty, ids, logged, small_limits


@pytest.fixture
def site_settings(site_settings, site):
    return site_settings | {"write_database_url": site.url}


def skipped(number, reason):
    return [{"sessionId": session_uuid(number), "reason": reason}]


ages = st.sampled_from([None, 1, 29.9, 30.1, 400])
sessions = st.fixed_dictionaries(
    {
        "owner": st.sampled_from([ALICE, BOB, 0, None]),
        "workflow_id": st.sampled_from(["support_bot", "summariser", "Support_Bot"]),
        "status": st.sampled_from(["completed", "idle", None, "running"]),
        "changed": ages,
        "messages": st.lists(ages, max_size=5),
    }
)


@settings(max_examples=15)
@given(st.lists(sessions, max_size=7), st.sampled_from(["alice", "all", "support_bot"]))
def test_export_the_dry_run_and_the_delete_agree_with_a_model(
    site, invoke, remove, monkeypatch, given_sessions, scope
):
    small_limits(monkeypatch)
    monkeypatch.setattr("db.flowdrop.retention.SESSIONS_AT_ONCE", 3)
    empty(site)
    rows, in_scope, selected = {}, [], []
    for number, session in enumerate(given_sessions, 1):
        columns = {key: session[key] for key in ("owner", "workflow_id", "status")}
        site.add_session(number, **columns, changed=ago(session["changed"]))
        times = map(ago, session["messages"])
        rows[number] = site.add_messages([message(number, 1, timestamp=t) for t in times])
        known = [age for age in (session["changed"], *session["messages"]) if age]
        if scope in ("all", session["workflow_id"]) or (scope, session["owner"]) == (
            "alice",
            ALICE,
        ):
            in_scope.append(number)
            if scope == "alice" or (known and min(known) > 30):
                selected.append(number)
    running = [n for n in selected if given_sessions[n - 1]["status"] == "running"]
    running = running if scope == "alice" else []  # Its age shows that it has crashed.
    going = [n for n in selected if n not in running]

    filters = {"alice": ["--user=alice"], "all": [], "support_bot": ["--workflow=support_bot"]}[
        scope
    ]
    exported = [json.loads(line)["id"] for line in invoke("export", *filters).stdout.splitlines()]
    assert exported == [uuid for number in in_scope for uuid in rows[number]]

    command = ["erase", *filters] if scope == "alice" else ["prune", "--older-than=30", *filters]
    status = 3 if running else 0
    dry = remove(*command, status=status, write_database_url="")
    assert len(stored(site)) == sum(map(len, rows.values()))
    assert remove(*command, "--yes", status=status) == dry | {"dryRun": False}
    assert (dry["sessions"], dry["messages"]) == (len(going), sum(len(rows[n]) for n in going))
    assert dry["removed"] == ids(*going)
    assert [each["sessionId"] for each in dry["skipped"]] == list(map(session_uuid, running))
    assert stored(site) == {uuid for n in rows if n not in going for uuid in rows[n]}
    assert stored(site, "flowdrop_session") == {session_uuid(n) for n in rows if n not in going}


@pytest.mark.sql
def test_the_session_goes_as_drupal_would_remove_it(site, run, site_file):
    site.add_field_table("flowdrop_session", "flowdrop_session__topic")
    site.insert("flowdrop_session__topic", {"entity_id": 4}, {"entity_id": 1})
    site.sql("DELETE FROM cache_entity")
    site.insert(
        "cache_entity", *({"cid": f"values:flowdrop_session:{n}", "checksum": "0"} for n in (1, 4))
    )
    for table in ("old_1a2b3cflowdrop_session_message", "flowdrop_job"):
        site.sql(f"CREATE TABLE {table} AS SELECT 1 AS id")
    status, said = run(
        "erase", "--user=bob", "--yes", site_file=site_file(external=["entity_cache"])
    )
    assert (status, 'Removed 1 session of user 3 ("bob"), with 4 messages.' in said) == (3, True)
    for part in ("table old_1a2b3c", "table flowdrop_job", "table flowdrop_pipeline", "run `drush"):
        assert part in said
    assert '"rows":4,"sessions":1,"complete":true' in said
    assert site.sql("SELECT entity_id FROM flowdrop_session__topic") == [(1,)]
    assert site.sql("SELECT cid FROM cache_entity") == [("values:flowdrop_session:1",)]
    tags = dict(site.sql("SELECT tag, invalidations FROM cachetags"))
    assert (tags["flowdrop_session:4"], tags["flowdrop_session_list"]) == (1, 2)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("erase --user=0 --yes", "not a person"),
        ("erase --user= --yes", "is empty"),
        ("erase --yes", "either --user"),
        (f"erase --user=bob --session={session_uuid(4)} --yes", "either --user"),
        ("erase --session=4 --yes", "not a UUID"),
        ("erase --session= --yes", "is empty"),
        (f"erase --session={session_uuid(99)} --yes", "no session's UUID"),
        ("prune --yes", "--older-than DAYS, --deleted-users"),
        ("prune --workflow=support_bot --yes", "--older-than DAYS, --deleted-users"),
        ("erase --user=alice --user=bob --yes", "twice"),
        ("prune --older-than=0 --yes", "not in the range"),
        ("prune --older-than=1 --workflow= --yes", "is empty"),
        *((f"prune --older-than={age} --yes", "such as 90") for age in ("3m", "1y", "1.5", "-2")),
    ],
)
def test_bad_input_removes_nothing(site, run, arguments, cause):
    status, said = run(*arguments.split())
    assert (status, cause in said, len(stored(site))) == (2, True, 137)


def test_removing_needs_the_writing_url(run):
    status, said = run("erase", "--user=bob", "--yes", write_database_url="")
    assert (status, "FLOWDROP_WRITE_DATABASE_URL" in said) == (1, True)


@pytest.mark.parametrize("typed", ["14", "14d", " 14 Days", "2w", "2 weeks"])
def test_an_age_as_people_type_it(site, remove, typed):
    empty(site)
    site.add_session(1, changed=ago(13.9))
    site.add_session(2, changed=ago(14.1))
    assert remove("prune", "--older-than", typed)["removed"] == ids(2)


@pytest.fixture
def bobs_sessions(site):
    """Two old sessions, of 40 messages and of one."""
    empty(site)
    for number, count in ((1, 40), (2, 1)):
        site.add_session(number, BOB, changed=ago(90))
        site.add_messages([message(number, n, timestamp=ago(90) + n) for n in range(count)])


@pytest.fixture
def meanwhile(monkeypatch):
    """`meanwhile(cls, name, action)` runs the action just before a call of that method."""

    def meanwhile(owner, name, action, call=1):
        method, calls = getattr(owner, name), []

        def hooked(*arguments):
            calls.append(arguments)
            if len(calls) == call:
                action()
            return method(*arguments)

        monkeypatch.setattr(owner, name, hooked)

    return meanwhile


def count(site, session):
    return site.value(f"SELECT COUNT(*) FROM flowdrop_session_message WHERE session_id = {session}")


PRUNE, ERASE = "prune --older-than=30 --workflow=support_bot", "erase --user=bob"
ANY_OLD = "prune", "--older-than=30", "--yes"
NEW_MESSAGE = (
    "INSERT INTO flowdrop_session_message (id, uuid, session_id, timestamp)"
    " VALUES ({}, 'new', 1, {})"
).format
SET = "UPDATE flowdrop_session SET {} WHERE id = 1".format
EDIT = "UPDATE flowdrop_session_message SET {} WHERE session_id = 1 AND sequence_number = 7".format
CHANGES = {
    "gains a message": (PRUNE, NEW_MESSAGE(10**6, ago(0)), "active"),
    "gains a message with a low id": (PRUNE, NEW_MESSAGE(1, ago(0)), "active"),
    "gains a message with no time": (ERASE, NEW_MESSAGE(10**6, "NULL"), "active"),
    "has a message dated anew": (PRUNE, EDIT(f"timestamp = {ago(0)}"), "active"),
    "is saved": (PRUNE, SET(f"changed = {ago(0)}"), "active"),
    "gets another owner": (ERASE, SET(f"uid = {ALICE}"), "active"),
    "gets another workflow": (PRUNE, SET("workflow_id = 'summariser'"), "active"),
    "starts running": (PRUNE, SET("status = 'running'"), "running"),
    "starts running, and may be crashed": (
        f"{ERASE} --include-running",
        SET("status = 'running'"),
        "running",
    ),
}
MOMENTS = [
    pytest.param((Deleter, "delete"), id="before the transaction"),
    pytest.param((EntityStorage, "lock"), id="during it", marks=pytest.mark.server),
]


@pytest.mark.usefixtures("bobs_sessions")
@pytest.mark.parametrize("short", [1000, 10], ids=["short", "large"])
@pytest.mark.parametrize("moment", MOMENTS)
@pytest.mark.parametrize("change", CHANGES)
def test_a_session_that_changes_meanwhile_stays_whole(
    site, remove, meanwhile, monkeypatch, change, moment, short
):
    small_limits(monkeypatch, short, whole=40)
    site.sql("UPDATE flowdrop_session_message SET id = id + 1000")
    command, statement, reason = CHANGES[change]
    meanwhile(*moment, lambda: site.sql(statement))
    receipt = remove(*command.split(), "--yes", status=3 * command.startswith("erase"))
    assert (receipt["skipped"], receipt["removed"]) == (skipped(1, reason), ids(2))
    assert (receipt["messages"], count(site, 1)) == (1, 40 + change.startswith("gains"))
    assert stored(site, "flowdrop_session") == {session_uuid(1)}


@pytest.mark.usefixtures("bobs_sessions")
@pytest.mark.parametrize("moment", MOMENTS)
def test_a_message_that_moves_to_another_session_stays(site, remove, meanwhile, moment):
    site.add_session(9, ALICE)
    meanwhile(*moment, lambda: site.sql(EDIT("session_id = 9")))
    receipt = remove(*ERASE.split(), "--yes")
    assert (receipt["removed"], receipt["messages"], count(site, 9)) == (ids(1, 2), 40, 1)


@pytest.mark.server
def test_a_missing_grant_stops_it_before_a_large_session_loses_a_part(site, run, monkeypatch):
    small_limits(monkeypatch)
    writable = ("flowdrop_session_message", "cachetags", "cache_entity")
    url = site.account("SELECT ON *", *(f"INSERT, UPDATE, DELETE ON {name}" for name in writable))
    before = stored(site)
    status, said = run("erase", "--user=alice", "--yes", write_database_url=url)
    assert (status, "lacks DELETE on flowdrop_session\n" in said, stored(site)) == (1, True, before)


@pytest.mark.server
def test_a_large_session_that_is_resumed_midway_stays_whole(site, remove, monkeypatch, cleanup):
    """Drupal saves a message when the open transaction has deleted only some of the others."""
    empty(site)
    site.add_session(1, BOB, changed=ago(90))
    site.add_messages([message(1, number) for number in range(1500)])
    observer = cleanup.enter_context(site.engine.connect())
    observer.exec_driver_sql("SET SESSION TRANSACTION ISOLATION LEVEL READ UNCOMMITTED")
    change = YieldingTransaction.change

    def change_beside_drupal(*arguments):
        changed = change(*arguments)
        left = observer.exec_driver_sql("SELECT COUNT(*) FROM flowdrop_session_message").scalar()
        if 0 < left < 1500 and count(site, 1) == 1500:
            site.add_message(1, 1500)
        return changed

    monkeypatch.setattr(YieldingTransaction, "change", change_beside_drupal)
    receipt = remove(*PRUNE.split(), "--yes")
    assert (receipt["skipped"], receipt["messages"]) == (skipped(1, "active"), 0)
    assert count(site, 1) == 1501


@pytest.mark.usefixtures("bobs_sessions")
@pytest.mark.sql
def test_a_huge_session_that_is_resumed_is_called_partly_removed(
    site, invoke, remove, meanwhile, monkeypatch
):
    small_limits(monkeypatch, short=15, whole=39)
    meanwhile(Deleter, "delete", lambda: site.add_message(1, 40), call=2)
    done = invoke(*ERASE.split(), "--yes", "--json")
    receipt = json.loads(done.stdout)
    assert (done.exit_code, receipt["skipped"]) == (3, skipped(1, "partly removed"))
    assert (receipt["messages"], receipt["removed"], count(site, 1)) == (16, ids(2), 26)
    assert logged(done.stderr, "removed")[0]["partly_removed"] == ids(1)
    assert remove(*ERASE.split(), "--yes")["removed"] == ids(1)


@pytest.mark.usefixtures("bobs_sessions")
@pytest.mark.sql
def test_a_large_transaction_clears_the_cache_too(site, remove, meanwhile, monkeypatch):
    small_limits(monkeypatch, short=10, whole=40)
    site.sql("DELETE FROM flowdrop_session WHERE id = 2")
    site.sql("DELETE FROM cachetags")
    site.sql("DELETE FROM cache_entity")
    row_id = site.value("SELECT MIN(id) FROM flowdrop_session_message")
    cids = (f"values:flowdrop_session_message:{row_id}", "values:flowdrop_session:1")
    copies = [{"cid": cid, "checksum": "0"} for cid in cids]
    meanwhile(Deleter, "clear_cache", lambda: site.insert("cache_entity", *copies))
    assert remove(*ERASE.split(), "--yes")["messages"] == 40
    tags = dict(site.sql("SELECT tag, invalidations FROM cachetags"))
    assert tags["flowdrop_session_list"] == tags["flowdrop_session_message_list"] == 1
    assert (len(tags), site.sql("SELECT cid FROM cache_entity")) == (43, [])


@pytest.mark.sql
def test_include_running_takes_sessions_that_are_silent_for_an_hour(site, remove, run):
    empty(site)
    minutes = 1 / 24 / 60
    times = [
        (330, 330),
        (61 * minutes, None),
        (59 * minutes, 330),
        (330, 59 * minutes),
        (None,) * 2,
    ]
    for number, (changed, newest) in enumerate(times, 1):
        site.add_session(number, BOB, status="running", changed=ago(changed))
        site.add_message(number, 1, timestamp=ago(newest))
    assert remove(*ERASE.split(), "--yes", status=3)["removed"] == []
    assert "--include-running" in run(*ERASE.split())[1]
    assert remove(*PRUNE.split())["removed"] == ids(1)
    assert remove(*PRUNE.split(), "--include-running")["removed"] == ids(1)
    receipt = remove(*ERASE.split(), "--include-running", "--yes", status=3)
    assert (receipt["removed"], len(receipt["skipped"])) == (ids(1, 2), 3)
    assert stored(site, "flowdrop_session") == set(map(session_uuid, (3, 4, 5)))


@pytest.mark.sql
def test_prune_removes_old_messages_whose_session_is_gone(site, remove, run, monkeypatch):
    monkeypatch.setattr("db.flowdrop.retention.SESSIONS_AT_ONCE", 2)
    small_limits(monkeypatch, short=1)
    empty(site)
    site.add_session(3, changed=ago(0))
    old = [message(session, 1, timestamp=ago(31)) for session in (0, 2, 2, 7, 9, None, None)]
    kept = [message(session, 1, timestamp=ago(age)) for session in (2, None) for age in (29, None)]
    kept.append(message(3, 1, timestamp=ago(31)))
    site.add_messages(old + kept)
    assert remove(*PRUNE.split(), "--yes")["orphanedMessages"] == 0
    assert "Would remove 7 old messages whose session" in run("prune", "--older-than=30")[1]
    receipt = remove("prune", "--older-than=30", "--yes")
    assert (receipt["orphanedMessages"], receipt["messages"], receipt["sessions"]) == (7, 0, 0)
    assert stored(site) == {row["uuid"] for row in kept}
    assert site.value("SELECT COUNT(*) FROM cachetags WHERE tag LIKE '%message:%'") == 7


def test_a_message_whose_session_arrives_late_is_no_orphan(site, remove, meanwhile):
    empty(site)
    uuids = site.add_messages([message(session, 1, timestamp=ago(31)) for session in (1, 2)])
    meanwhile(Deleter, "delete", lambda: site.add_session(1, changed=ago(0)))
    assert sum(remove(*ANY_OLD)["orphanedMessages"] for _ in range(2)) == 1
    assert stored(site) == {uuids[0]}


@pytest.mark.parametrize(
    "edit", ["session_id = 3", f"timestamp = {ago(0)}"], ids=["moved", "dated"]
)
@pytest.mark.sql
def test_an_orphan_that_is_edited_meanwhile_stays(site, remove, meanwhile, edit):
    empty(site)
    site.add_session(3, changed=ago(0))
    uuids = site.add_messages([message(7, number, timestamp=ago(31)) for number in (1, 2)])
    update = f"UPDATE flowdrop_session_message SET {edit} WHERE sequence_number = 1"
    meanwhile(Deleter, "delete", lambda: site.sql(update))
    assert sum(remove(*ANY_OLD)["orphanedMessages"] for _ in range(2)) == 1
    assert stored(site) == {uuids[0]}


def test_runs_that_name_no_session_stay_and_the_receipt_says_so(remove, run):
    receipt = remove("erase", "--user=alice", status=3)
    assert (receipt["removed"], receipt["awaitingInput"]) == (ids(1, 2, 3), ids(1))
    assert receipt["mayRemainIn"] == ["flowdrop_pipeline"]
    said = run("erase", "--user=alice")[1]
    assert f"paused runs stay in Drupal:\n  {session_uuid(1)}  id 1\n" in said
    assert "FLOWDROP_COLUMNS, as pipeline.session_id=COLUMN." in said


@pytest.mark.usefixtures("bobs_sessions")
@pytest.mark.parametrize(
    ("keys", "is_external"),
    [
        ({}, True),
        ({"urls": ["https://example.com"]}, True),
        ({"external": ["entity_cache"]}, True),
        ({"external": ["sessions"]}, False),
        ({"external": []}, False),
        ({"external": [], "cache_modules": ["redis"]}, False),
        ({"external": [], "cache_modules": []}, True),
        ({"external": ["sessions"], "cache_modules": ["memcache"]}, True),
    ],
)
def test_redis_is_noticed_unless_the_site_file_says_otherwise(
    site, remove, site_file, keys, is_external
):
    site.enable_modules("redis")
    receipt = remove(*ERASE.split(), "--yes", status=3 * is_external, site_file=site_file(**keys))
    assert (receipt["removed"], bool(receipt["run"])) == (ids(1, 2), is_external)


@pytest.mark.parametrize(("module", "remedy"), [("redis", "redis-cli"), ("memcache", "memcached")])
def test_the_remedy_fits_the_cache(site, remove, run, module, remedy):
    site.enable_modules(module)
    rebuild, purge = remove("erase", "--user=bob", status=3)["run"]
    assert (rebuild, remedy in purge) == ("drush cache:rebuild", True)
    assert purge in run("doctor")[1]


@pytest.mark.server
@pytest.mark.parametrize("seed", range(6))
def test_beside_a_writer_each_session_is_whole_or_in_the_receipt(site, remove, monkeypatch, seed):
    """The writer saves a message, as Drupal does, before randomly chosen statements of ours."""
    chance = random.Random(seed)
    small_limits(monkeypatch, short=12, whole=30)
    empty(site)
    rows = {}
    for number in range(1, 25):
        site.add_session(number, changed=ago(90))
        messages = [message(number, n) for n in range(chance.choice([0, 1, 3, 5, 20, 30]))]
        rows[number] = set(site.add_messages(messages))
    run_statement, resumed = YieldingTransaction._run, set()

    def write(drupal, number):
        uuid = session_uuid(chance.getrandbits(36))
        touch = chance.choice(["", "", f"changed = {ago(0)}", "status = 'running'"])
        drupal.exec_driver_sql("BEGIN")
        try:
            lock = f"SELECT id FROM flowdrop_session WHERE id = {number} FOR UPDATE NOWAIT"
            exists = drupal.exec_driver_sql(lock).all()
        except OperationalError:  # A real writer would wait, and then find it gone.
            exists = False
        if exists:
            drupal.exec_driver_sql(
                "INSERT INTO flowdrop_session_message (uuid, session_id, timestamp)"
                f" VALUES ('{uuid}', {number}, {ago(0)})"
            )
            if touch:
                drupal.exec_driver_sql(f"UPDATE flowdrop_session SET {touch} WHERE id = {number}")
            rows[number].add(uuid)
            resumed.add(number)
        drupal.exec_driver_sql("COMMIT")

    with site.engine.connect() as drupal:

        def write_then_run(*arguments):
            if chance.random() < 0.07:  # To one of the sessions that are next in line.
                idle = site.sql("SELECT id FROM flowdrop_session ORDER BY id")
                write(drupal, chance.choice([n for (n,) in idle if n not in resumed][:2] or [1]))
            return run_statement(*arguments)

        monkeypatch.setattr(YieldingTransaction, "_run", write_then_run)
        receipt = remove("prune", "--older-than=30", "--yes")

    gone = sorted(rows.keys() - resumed)
    assert 0 < len(gone) < len(rows)
    assert (receipt["removed"], receipt["messages"]) == (
        ids(*gone),
        sum(len(rows[n]) for n in gone),
    )
    assert stored(site) == set().union(*(rows[number] for number in resumed))
    assert stored(site, "flowdrop_session") == set(map(session_uuid, resumed))
