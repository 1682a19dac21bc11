"""`prune` and `erase` under signals."""

import json
import random
import signal
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.drupal import ALICE, BOB, message, session_uuid
from tests.support.flowise import stored
from tests.support.processes import COMMAND, environment, eventually, start_command
from tests.support.removal import Chats, add_run_tables, ago, dump, empty, ids, logged, markers


@pytest.mark.parametrize("stop", [signal.SIGHUP, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_leaves_a_record_of_what_went(site, site_settings, remove, stop):
    empty(site)
    for number in range(1, 13):
        site.add_session(number, BOB)
    site.add_messages([message(n, row) for n in range(1, 13) for row in range(501)])
    with site.engine.connect() as drupal:
        drupal.exec_driver_sql("BEGIN")
        if not site.is_sqlite:  # So that it cannot finish before the signal.
            drupal.exec_driver_sql("SELECT id FROM flowdrop_session WHERE id = 12 FOR UPDATE")
        with start_command(["erase", "--user=bob", "--yes", "--json"], site_settings) as process:
            log = process.stderr.readline()
            process.send_signal(stop)
            log += process.stderr.read()
            printed = process.stdout.read()
        drupal.exec_driver_sql("ROLLBACK")
    recorded = [each for line in logged(log, "removed") for each in line["sessions"]]
    left = stored(site, "flowdrop_session")
    gone = ids(*(number for number in range(1, 13) if session_uuid(number) not in left))
    assert 0 < len(gone) < 12
    assert len(stored(site)) == 501 * len(left)
    if stop == signal.SIGKILL:
        assert recorded in (gone, gone[:-1])
    else:
        receipt = json.loads(printed)
        assert recorded == receipt["removed"] == gone
        assert (process.returncode, receipt["complete"]) == (1, False)
        assert logged(log, "deleted")[0]["rows"] == 501 * len(gone)
    assert remove("erase", "--user=bob", "--yes")["sessions"] == len(left)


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
            while not done.wait(0.03):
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


@pytest.mark.server
def test_killed_at_random_each_conversation_is_whole_or_gone(site, site_settings, invoke, remove):
    chance = random.Random(1)
    empty(site)
    site.sql("DELETE FROM cache_entity")
    add_run_tables(site)
    chats = Chats(site)
    live = chats.conversation("alice", ALICE, age=0)
    for number in range(12):
        chats.conversation(f"bob{number}", BOB, runs=chance.randint(3, 9), jobs=40)
    chats.save()
    before, planted = dump(site), markers(site)
    lines = map(json.loads, invoke("export", "--by=record", "--user=bob").stdout.splitlines())
    exported = {(line["table"], json.dumps(line["row"])) for line in lines}
    done, written, locked = threading.Event(), [], [live] * 13

    def write():
        with site.engine.connect() as drupal:
            while not done.wait(0.03):
                session = chance.choice(locked)
                for statement in (
                    "BEGIN",
                    "INSERT INTO flowdrop_job (uuid, input_data) VALUES (UUID(), '<live>')",
                    f"INSERT INTO flowdrop_pipeline (uuid, session_id) VALUES (UUID(), {live})",
                    "INSERT INTO cachetags VALUES ('flowdrop_job_list', 1)"
                    " ON DUPLICATE KEY UPDATE invalidations = invalidations + 1",
                    f"SELECT id FROM flowdrop_session WHERE id = {session} FOR UPDATE",
                    "COMMIT",
                ):
                    drupal.exec_driver_sql(statement)
                written.append(True)

    def each_is_whole_or_gone():
        left = markers(site)
        return all(left[marker] in (0, count) for marker, count in planted.items())

    with ThreadPoolExecutor() as pool:
        writer = pool.submit(write)
        try:
            for delay in (chance.random() / 5, chance.random() / 5):
                with start_command(["erase", "--user=bob", "--yes"], site_settings) as process:
                    process.stderr.readline()  # Its first commit.
                    # Only until the kill: an erasure gives way to each write to its sessions.
                    locked[:] = range(1, 14)
                    time.sleep(delay)
                    process.kill()
                locked[:] = [live] * 13
                eventually(each_is_whole_or_gone)  # Its last commit may still be under way.
            remove("erase", "--user=bob", "--yes")
        finally:
            done.set()
        writer.result()
    assert markers(site) == {"alice": planted["alice"], "live": len(written)}
    assert {row for row in before - dump(site) if row[0] != "cache_entity"} == exported
