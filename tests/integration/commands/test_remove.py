"""`prune` and `erase`."""

import json
import random
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from db.flowdrop.delete import SessionDeleter
from tests.support.drupal import ALICE, BOB, message, session_uuid
from tests.support.flowise import stored
from tests.support.processes import COMMAND, environment, eventually

DAY = 86400


@pytest.fixture
def site_settings(site_settings, site):
    return site_settings | {"write_database_url": site.url}


@pytest.fixture
def remove(invoke):
    def remove(*arguments, status=0, **changes):
        done = invoke(*arguments, "--json", **changes)
        assert done.exit_code == status, done.output
        return json.loads(done.stdout)

    return remove


def ago(days):
    return None if days is None else int(time.time() - days * DAY)


def empty(site):
    for table in ("flowdrop_session", "flowdrop_session_message"):
        site.sql(f"DELETE FROM {table}")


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


@settings(max_examples=40)
@given(st.lists(sessions, max_size=7), st.sampled_from(["alice", "all", "support_bot"]))
def test_export_the_dry_run_and_the_delete_agree_with_a_model(
    site, invoke, remove, monkeypatch, given_sessions, scope
):
    monkeypatch.setattr("app.services.history.retention.BATCH_ROWS", 3)
    monkeypatch.setattr("db.flowdrop.history.SESSIONS_AT_ONCE", 3)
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
    going = [n for n in selected if n not in running]

    filters = {"alice": ["--user=alice"], "all": [], "support_bot": ["--workflow=support_bot"]}[
        scope
    ]
    exported = [json.loads(line)["id"] for line in invoke("export", *filters).stdout.splitlines()]
    assert exported == [uuid for number in in_scope for uuid in rows[number]]

    command = ["erase", *filters] if scope == "alice" else ["prune", "--older-than=30", *filters]
    status = 3 if running and scope == "alice" else 0
    dry = remove(*command, status=status, write_database_url="")
    assert len(stored(site)) == sum(map(len, rows.values()))
    assert remove(*command, "--yes", status=status) == dry | {"dryRun": False}
    assert (dry["sessions"], dry["messages"]) == (len(going), sum(len(rows[n]) for n in going))
    assert [each["sessionId"] for each in dry["skipped"]] == list(map(session_uuid, running))
    assert stored(site) == {uuid for n in rows if n not in going for uuid in rows[n]}
    assert stored(site, "flowdrop_session") == {session_uuid(n) for n in rows if n not in going}


def test_the_session_goes_as_drupal_would_remove_it(site, run, site_file):
    site.add_field_table("flowdrop_session", "flowdrop_session__topic")
    site.insert("flowdrop_session__topic", {"entity_id": 4}, {"entity_id": 1})
    site.sql("DELETE FROM cache_entity")
    site.insert(
        "cache_entity", *({"cid": f"values:flowdrop_session:{n}", "checksum": "0"} for n in (1, 4))
    )
    for table in ("old_1a2b3cflowdrop_session_message", "flowdrop_job"):
        site.sql(f"CREATE TABLE {table} (id INT)")
    status, said = run(
        "erase", "--user=bob", "--yes", site_file=site_file(external=["entity_cache"])
    )
    assert (status, 'Removed 1 sessions of user 3 ("bob"), with 4 messages.' in said) == (0, True)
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
        ("erase --yes", "--user"),
        ("erase --user=alice --user=bob --yes", "twice"),
        ("prune --older-than=0 --yes", "not in the range"),
        ("prune --older-than=1 --workflow= --yes", "is empty"),
    ],
)
def test_bad_input_removes_nothing(site, run, arguments, cause):
    status, said = run(*arguments.split())
    assert (status, cause in said, len(stored(site))) == (2, True, 137)


def test_removing_needs_the_writing_url(run):
    status, said = run("erase", "--user=bob", "--yes", write_database_url="")
    assert (status, "FLOWDROP_WRITE_DATABASE_URL" in said) == (1, True)


@pytest.mark.parametrize(
    ("command", "status"), [("erase --user=bob", 3), ("prune --older-than=1", 0)]
)
def test_a_session_that_becomes_active_keeps_its_new_rows(
    site, remove, monkeypatch, command, status
):
    site.sql("DELETE FROM flowdrop_session WHERE id <> 4")
    delete_parts, added = SessionDeleter.delete_parts, []

    def write_then_delete(*arguments):
        added.append(site.add_message(4, 5, timestamp=ago(0)))
        return delete_parts(*arguments)

    monkeypatch.setattr(SessionDeleter, "delete_parts", write_then_delete)
    receipt = remove(*command.split(), "--yes", status=status)
    assert receipt["skipped"] == [{"sessionId": session_uuid(4), "reason": "active"}]
    assert set(added) <= stored(site)
    assert stored(site, "flowdrop_session") == {session_uuid(4)}


@pytest.mark.server
@pytest.mark.parametrize("command", ["erase --user=bob", "prune --older-than=30"])
def test_killed_at_random_beside_a_writer_and_run_again(site, site_settings, remove, command):
    chance = random.Random(command)
    empty(site)
    site.add_session(1, ALICE, changed=ago(0))
    kept = set(site.add_messages([message(1, number) for number in range(50)]))
    for number in range(2, 12):
        site.add_session(number, BOB)
        # Only a message dates these sessions, and not always their last.
        times = [
            ago(100),
            *(chance.choice([None, ago(90)]) for _ in range(chance.choice([200, 1300]))),
        ]
        site.add_messages([message(number, 1, timestamp=second) for second in times])
    done = threading.Event()

    def write():
        with site.engine.connect() as drupal:
            while not done.wait(0.01):
                uuid, row_id = session_uuid(10**6 + len(kept)), chance.randint(1, 11)
                for statement in (
                    "BEGIN",
                    f"INSERT INTO flowdrop_session_message (uuid, session_id) VALUES ('{uuid}', 1)",
                    "UPDATE cachetags SET invalidations = invalidations + 1"
                    " WHERE tag = 'flowdrop_session_message_list'",
                    f"UPDATE flowdrop_session SET name = '{uuid}' WHERE id = {row_id}",
                    "COMMIT",
                ):
                    drupal.exec_driver_sql(statement)
                kept.add(uuid)

    def left():
        return site.value("SELECT COUNT(*) FROM flowdrop_session_message WHERE session_id > 1")

    with ThreadPoolExecutor() as pool:
        writer = pool.submit(write)
        try:
            for _ in range(2):
                before, arguments = left(), [COMMAND, *command.split(), "--yes"]
                with subprocess.Popen(arguments, env=environment(**site_settings)) as process:
                    eventually(lambda before=before: left() < before or not before)
                    time.sleep(chance.random() / 20)
                    process.kill()
            remove(*command.split(), "--yes")
        finally:
            done.set()
        writer.result()
    assert (stored(site), stored(site, "flowdrop_session")) == (kept, {session_uuid(1)})
