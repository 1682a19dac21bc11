"""`erase`, `prune` and `export --by record` on a site with runs, jobs and the older pair."""

import json
import random
import re
from collections import Counter

import pytest
from sqlalchemy.exc import OperationalError

from db.connection.locking import YieldingTransaction
from db.flowdrop.delete import Deleter
from tests.support.drupal import ALICE, BLOCKED, BOB, session_uuid
from tests.support.installation import described_on, run_sql, settings_in, variables_in
from tests.support.removal import (
    JOB_LIST,
    RUN_TABLES,
    TEXT_COLUMNS,
    Chats,
    add_older_pair,
    add_run_tables,
    ago,
    dump,
    empty,
    ids,
    logged,
    markers,
    row_ids,
    small_limits,
)

ERASE = "erase", "--user=bob", "--yes"
PRUNE = "prune", "--older-than=30", "--yes"
# What release 0.3 granted its account for retention.
EARLIER_GRANTS = (
    *(f"SELECT ON {name}" for name in ("key_value", "flowdrop_pipeline")),
    *(f"SELECT, DELETE ON {name}" for name in ("flowdrop_session", "flowdrop_session_message")),
    "SELECT, DELETE ON cache_entity",
    "SELECT, INSERT, UPDATE ON cachetags",
)


@pytest.fixture
def site_settings(site_settings, site):
    return site_settings | {"write_database_url": site.url}


@pytest.fixture
def chats(site):
    empty(site)
    site.sql("DELETE FROM cache_entity")
    add_run_tables(site)
    return Chats(site)


@pytest.fixture
def two_people(chats):
    chats.conversation("bob", BOB)
    chats.conversation("alice", ALICE, age=1)
    chats.save()


def records(invoke, *filters):
    done = invoke("export", "--by=record", *filters)
    assert done.exit_code == 0, done.output
    lines = map(json.loads, done.stdout.splitlines())
    return [(line["table"], json.dumps(line["row"])) for line in lines]


def fill_at_random(chats, chance):
    """Bob's rows get the marker `bob`. The others are as like them as they can be."""
    bobs_runs = []
    for _ in range(chance.randint(3, 7)):
        marker, owner = chance.choice([("bob", BOB), ("bob", BOB), ("alice", ALICE), ("anon", 0)])
        sizes = {name: chance.randint(0, 3) for name in ("runs", "jobs", "messages")}
        session = chats.conversation(marker, owner, **sizes)
        chats.session(*chance.choice([("bob", BOB), ("alice", ALICE)]), older=True)
        run = chats.run(marker, session, root_pipeline_id=chance.choice([None, "", "0"]))
        if marker == "bob":
            bobs_runs.append(run)
            junk = chance.choice(["{}abc", "0{}", "{} ", " {}", "{}.0", "+{}"]).format
            chats.run("junk", junk(session))
            chats.run("junk", parent_pipeline_id=junk(run))
            chats.add("state_checkpoint", "junk", thread_id=f"Pipeline_{run}")
            chats.add("flowdrop_memory_record", "other scope", scope="user", scope_id=session)
            chats.add("flowdrop_job", "unlisted", pipeline_id=run)
            chats.run("own session", chats.session("own session", ALICE), parent_pipeline_id=run)
    stranger = chats.run("no session")
    chats.run("gone session", 999)
    for delta, run in enumerate(bobs_runs, 10):
        for other, marker in ((stranger, "shared"), (chance.choice(bobs_runs), "bob")):
            job = chats.add("flowdrop_job", marker)
            chats.list_job(run, job, 100 + job)
            chats.list_job(other, job, 1000 * delta + job)
        chats.list_job(run, 99_999, 99)  # A job that is gone.
    chats.save()
    return bool(bobs_runs)


@pytest.mark.sql
def test_an_erasure_takes_exactly_the_persons_rows(site, chats, invoke, remove, monkeypatch):
    add_older_pair(site)
    for seed in range(3):
        chance = random.Random(seed)
        for table in (*TEXT_COLUMNS, JOB_LIST, "cache_entity", "cachetags"):
            site.sql(f"DELETE FROM {table}")
        small_limits(monkeypatch, *chance.choice([(2500, 50_000), (60, 200), (30, 40)]))
        monkeypatch.setattr("db.flowdrop.link_index.RECENT_ROWS", chance.choice([0, 5, 1000]))
        monkeypatch.setattr("db.flowdrop.link_index._SCANNED_AT_ONCE", 16)
        status = 3 * fill_at_random(Chats(site), chance)
        before, marked = dump(site), markers(site)

        exported = records(invoke, "--user=bob")
        dry = remove(*ERASE[:2], status=status, write_database_url="")
        assert dump(site) == before
        assert remove(*ERASE, status=status) == dry | {"dryRun": False}

        assert markers(site) == marked - Counter(bob=marked["bob"])
        gone = [(table, row) for table, row in before - dump(site) if table != "cache_entity"]
        assert sorted(exported) == sorted(gone)
        entities = [(table, json.loads(row)["id"]) for table, row in gone if table != JOB_LIST]
        assert dry["tables"] == Counter(table for table, _ in entities)
        tags = {f"{t}:{n}" for t, n in entities} | {f"{t}_list" for t, _ in entities}
        assert {tag for (tag,) in site.sql("SELECT tag FROM cachetags")} == tags
        remains = ["flowdrop_job", "flowdrop_pipeline", "state_checkpoint"]
        assert dry["mayRemainIn"] == (remains if status else [])


@pytest.mark.usefixtures("two_people")
def test_a_complete_erasure_exits_0_and_is_logged(site, invoke):
    done = invoke(*ERASE, "--json")
    receipt = json.loads(done.stdout)
    assert (done.exit_code, set(markers(site))) == (0, {"alice"})
    assert (receipt["mayRemainIn"], receipt["runs"], receipt["tables"]["flowdrop_job"]) == (
        [],
        3,
        6,
    )
    (line,) = logged(done.stderr, "removed")
    assert (line["sessions"], line["rows"], line["tables"]) == (ids(1), 2, receipt["tables"])
    assert invoke(*ERASE).exit_code == 0


@pytest.mark.usefixtures("two_people")
def test_keep_runs_takes_only_the_session_and_its_messages(site, remove):
    site.set_status(1, "awaiting_input")
    receipt = remove(*ERASE, "--keep-runs", status=3)
    assert receipt["tables"] == {"flowdrop_session": 1, "flowdrop_session_message": 2}
    assert (receipt["awaitingInput"], len(row_ids(site, "flowdrop_job"))) == (ids(1), 12)
    assert set(RUN_TABLES) <= set(receipt["mayRemainIn"])


def test_one_session_goes_whoever_owns_it(site, chats, invoke, remove):
    add_older_pair(site)
    chats.conversation("first", 0)
    chats.conversation("second", 0)
    chats.session("first", 0, older=True)
    chats.session("only older", 0, older=True, id=7)
    chats.save()
    assert len(records(invoke, f"--session={session_uuid(7)}")) == 3
    assert remove("erase", f"--session={session_uuid(1).upper()}", "--yes")["removed"] == ids(1)
    assert set(markers(site)) == {"second", "only older"}
    remove("erase", f"--session={session_uuid(7)}", "--yes")
    assert set(markers(site)) == {"second"}


@pytest.mark.sql
def test_the_sessions_of_deleted_accounts(site, chats, remove, run):
    add_older_pair(site)
    for marker, owner in (("blocked", BLOCKED), ("anonymous", 0), ("nobody", None)):
        chats.conversation(marker, owner)
    old, new = chats.conversation("old", 50), chats.conversation("new", 51, age=0)
    chats.conversation("running", 50, age=0, status="running")
    chats.session("older", 50, older=True)
    chats.run("orphan", 999)
    chats.save()
    assert "Sessions of deleted accounts: 3." in run("doctor")[1]
    assert remove(*PRUNE[:2], "--deleted-users")["removed"] == ids(old)
    receipt = remove("prune", "--deleted-users", "--yes")
    assert (receipt["removed"], receipt["skipped"][0]["reason"]) == (ids(old, new), "running")
    assert set(markers(site)) == {"blocked", "anonymous", "nobody", "running", "orphan"}


@pytest.mark.sql
def test_prune_takes_old_rows_whose_session_is_gone(site, chats, remove):
    add_older_pair(site)
    chats.conversation("crashed", BOB, status="running")
    chats.conversation("kept", BOB, age=1)
    chats.session("older", BOB, older=True, status="running")
    chats.session("kept", BOB, older=True, age=1)
    chats.run("orphan", parent_pipeline_id=chats.run("orphan", 77))
    chats.add("flowdrop_memory_record", "orphan", scope="session", scope_id=78, changed=ago(31))
    chats.add("flowdrop_interrupt", "orphan", session_id=79, changed=ago(31))
    for session_id, age in ((77, 29), (77, None), (None, 90), ("", 90), ("0", 90), ("77abc", 90)):
        chats.run("kept", session_id, age=age)
    chats.save()
    kept = markers(site)["kept"]
    assert remove(*PRUNE[:2], "--workflow=support_bot")["orphanedRuns"] == 0
    dry = remove(*PRUNE[:2])
    assert remove(*PRUNE) == dry | {"dryRun": False}
    assert (dry["runs"], dry["orphanedRuns"], markers(site)) == (3, 2, {"kept": kept})


@pytest.mark.usefixtures("two_people")
@pytest.mark.sql
def test_a_link_of_another_name_or_type_can_be_named(site, remove, run):
    site.sql("ALTER TABLE flowdrop_pipeline ADD chat INT")
    site.sql("UPDATE flowdrop_pipeline SET chat = session_id")
    site.sql("ALTER TABLE flowdrop_pipeline DROP COLUMN session_id")
    site.sql("ALTER TABLE flowdrop_memory_record RENAME COLUMN scope TO kind")
    advice = remove(*ERASE[:2], status=3)["advice"]
    assert "pipeline.session_id=COLUMN" in advice["flowdrop_pipeline"]
    assert "memory.scope=COLUMN" in advice["flowdrop_memory_record"]
    assert "memory.scope=COLUMN" in run("doctor")[1]
    for command in (ERASE, ["doctor"]):
        status, said = run(*command, columns="memory.scope=knid")
        assert (status, "tried knid" in said) == (1, True)
    remove(*ERASE, columns="pipeline.session_id=chat,memory.scope=kind")
    assert set(markers(site)) == {"alice"}


@pytest.mark.usefixtures("two_people")
@pytest.mark.sql
def test_the_receipt_names_only_tables_that_may_hold_text(site, remove):
    site.sql("DROP TABLE state_checkpoint")
    for table in ("flowdrop_workflow_snapshot", "memory_game"):
        site.sql(f"CREATE TABLE {table} (id INT)")
    site.insert("memory_game", {"id": 1})
    assert remove(*ERASE[:2])["mayRemainIn"] == []
    site.insert("flowdrop_workflow_snapshot", {"id": 1})
    site.sql("CREATE TABLE old_1a2b3cflowdrop_job (id INT)")
    named = ["flowdrop_workflow_snapshot", "old_1a2b3cflowdrop_job"]
    assert remove(*ERASE, status=3)["mayRemainIn"] == named


@pytest.mark.usefixtures("two_people")
@pytest.mark.sql
def test_prefixed_tables_and_their_field_rows(site, invoke, remove):
    site.add_field_table("flowdrop_job", "flowdrop_job__depends_on")
    site.insert("flowdrop_job__depends_on", {"entity_id": 1}, {"entity_id": 12})
    site.add_prefix("p_")
    exported = invoke("export", "--by=record", "--user=bob", table_prefix="p_").stdout
    assert '{"table":"p_flowdrop_job__depends_on","row":{"entity_id":1}}\n' in exported
    assert remove(*ERASE, table_prefix="p_")["tables"]["p_flowdrop_job"] == 6
    assert site.sql("SELECT entity_id FROM p_flowdrop_job__depends_on") == [(12,)]
    assert site.value("SELECT COUNT(*) FROM p_cache_entity WHERE cid LIKE '%job:%'") == 6


@pytest.mark.usefixtures("two_people")
@pytest.mark.server
def test_without_grants_erase_waits_and_prints_them(site, remove):
    url, before = site.account(*EARLIER_GRANTS), dump(site)
    receipt = remove(*ERASE, status=3, write_database_url=url)
    assert (receipt["skipped"][0]["reason"], dump(site)) == ("missing grants", before)
    assert receipt["mayRemainIn"] == sorted([*RUN_TABLES, JOB_LIST])
    assert remove(*ERASE[:2], status=3, write_database_url=url) == receipt | {"dryRun": True}
    for grant in receipt["grants"]:
        site.sql(grant)
    remove(*ERASE, write_database_url=url)
    assert set(markers(site)) == {"alice"}


@pytest.mark.usefixtures("two_people")
@pytest.mark.server
def test_the_printed_grants_are_enough_for_an_account_that_deletes_only_messages(site, remove):
    others = (grant for grant in EARLIER_GRANTS if not grant.endswith(" flowdrop_session"))
    url = site.account("SELECT ON flowdrop_session", *others)
    for grant in remove(*ERASE[:2], status=3, write_database_url=url)["grants"]:
        site.sql(grant)
    assert remove(*ERASE, write_database_url=url)["grants"] == []
    assert set(markers(site)) == {"alice"}


@pytest.mark.server
def test_without_grants_prune_goes_on_and_catches_up_later(site, chats, remove, run):
    chats.run("bob", chats.session("bob", BOB))
    chats.save()
    url = site.account(*EARLIER_GRANTS)
    assert remove(*PRUNE, write_database_url=url)["removed"] == ids(1)
    assert row_ids(site, "flowdrop_job") == {1, 2}
    for grant in re.findall(r"GRANT .*", run("doctor", write_database_url=url)[1]):
        site.sql(grant)
    assert (remove(*PRUNE, write_database_url=url)["orphanedRuns"], dump(site)) == (1, set())


@pytest.mark.usefixtures("two_people")
@pytest.mark.server
@pytest.mark.usefixtures("machine")
def test_init_finds_the_links_and_grants_enough(site, run, tmp_path):
    """The interrupts' link has another name here, and only Drupal knows what it refers to."""
    site.sql("ALTER TABLE flowdrop_interrupt RENAME COLUMN pipeline_id TO run")
    description = described_on(site, "runs")
    fields = description["storage"]["flowdrop_interrupt"]["fields"]
    fields["run"] = fields.pop("pipeline_id") | {"column": "run"}
    saved, out = tmp_path / "saved.json", tmp_path / "out"
    saved.write_text(json.dumps(description))
    options = "--url=http://127.0.0.1", "--retention=30", "--out", out
    assert run("init", "--from", saved, *options)[0] == 0
    run_sql(site, out / "account.sql")
    settings = settings_in(out) | variables_in(out, "prune.env") | {"oauth_public_key": ""}
    assert settings["columns"] == "interrupt.pipeline_id=run"
    assert run("export", "--by=record", "--user=bob", **settings)[0] == 0
    assert run(*ERASE, **settings)[0] == 0
    assert set(markers(site)) == {"alice"}


def test_rows_that_stay_are_named(site, chats, remove):
    session = chats.session("bob", BOB)
    own, junk = chats.run("bob", session, jobs=1), chats.run("junk", f"{session}abc", jobs=0)
    chats.list_job(junk, 1, 0)
    chats.save()
    advice = remove(*ERASE, status=3)["advice"]
    assert own not in row_ids(site, "flowdrop_pipeline")
    assert advice["flowdrop_pipeline"].endswith(f"their link is no row id: {junk}.")
    assert advice["flowdrop_job"].endswith("shares them: 1.")


@pytest.mark.parametrize("limits", [(2500, 50_000), (2, 4)], ids=["whole", "in parts"])
def test_a_run_belongs_to_the_nearest_session_above_it(site, chats, remove, monkeypatch, limits):
    """Bob's run starts one in Alice's session, so all that follows has his run as its root."""
    small_limits(monkeypatch, *limits)
    his, hers = chats.session("bob", BOB), chats.session("alice", ALICE)
    parent = root = chats.run("bob", his)
    for marker, session in (("bob", None), ("alice", hers), ("alice", None), ("alice", None)):
        parent = chats.run(marker, session, parent_pipeline_id=parent, root_pipeline_id=root)
    for session in (his, None):
        parent = chats.run("bob", session, parent_pipeline_id=parent, root_pipeline_id=root)
    chats.run("bob", parent_pipeline_id=999, root_pipeline_id=root)
    chats.run("bob", id=50, parent_pipeline_id=50, root_pipeline_id=root)
    chats.save()
    marked, dry = markers(site), remove(*ERASE[:2], status=3)
    assert remove(*ERASE, status=3) == dry | {"dryRun": False}
    assert markers(site) == {"alice": marked["alice"]}
    assert dry["advice"]["flowdrop_pipeline"].endswith(": 3, 4, 5.")
    remove("erase", "--user=alice", "--yes")
    assert dump(site) == set()


LINK_COLUMNS = {
    "pipeline.session_id": "flowdrop_pipeline",
    "pipeline.parent_pipeline_id": "flowdrop_pipeline",
    "pipeline.root_pipeline_id": "flowdrop_pipeline",
    "pipeline_job.job_id_target_id": JOB_LIST,
    "interrupt.session_id": "flowdrop_interrupt",
    "interrupt.pipeline_id": "flowdrop_interrupt",
    "memory.scope_id": "flowdrop_memory_record",
    "checkpoint.thread_id": "state_checkpoint",
}


@pytest.mark.usefixtures("two_people")
@pytest.mark.parametrize("field", LINK_COLUMNS)
def test_a_missing_link_names_every_table_that_keeps_text(site, run, remove, field):
    site.sql(f"ALTER TABLE {LINK_COLUMNS[field]} RENAME COLUMN {field.split('.')[1]} TO other")
    remove(*ERASE[:2], columns=f"{field}=other")
    advice = remove(*ERASE, status=3)["advice"]
    keep_text = {table for table, row in dump(site) if "<bob>" in row} - {"cache_entity"}
    assert keep_text
    for table in keep_text:
        assert f"as {field}=COLUMN." in advice[table]
    assert f"as {field}=COLUMN." in run("doctor")[1]
    assert "=COLUMN" not in run("doctor", columns=f"{field}=other")[1]


@pytest.mark.usefixtures("two_people")
def test_a_second_link_that_the_site_lacks_can_be_switched_off(remove):
    remove(*ERASE[:2], columns="interrupt.session_id=none,pipeline.root_pipeline_id=none")
    receipt = remove(*ERASE[:2], status=3, columns="pipeline.session_id=none")
    assert set(RUN_TABLES) <= set(receipt["mayRemainIn"])
    assert "write none" not in receipt["advice"]["flowdrop_pipeline"]


@pytest.mark.parametrize("limits", [(2500, 50_000), (2, 4)], ids=["whole", "in parts"])
def test_a_run_that_only_a_message_names_stays_and_is_named(
    site, chats, invoke, remove, monkeypatch, limits
):
    small_limits(monkeypatch, *limits)
    session = chats.session("bob", BOB, messages=6)
    own, unlinked, other = chats.run("bob", session), chats.run("kept"), chats.run("kept")
    chats.save()
    for row_id, run_id in enumerate((own, unlinked, f"{other}abc", 999), 1):
        site.sql(
            f"UPDATE flowdrop_session_message SET execution_id = '{run_id}' WHERE id = {row_id}"
        )
    assert "flowdrop_pipeline may hold more" in invoke("export", "--by=record", "--user=bob").stderr
    dry = remove(*ERASE[:2], status=3)
    assert remove(*ERASE, status=3) == dry | {"dryRun": False}
    assert dry["advice"]["flowdrop_pipeline"].endswith(f"names them: {unlinked}.")
    assert row_ids(site, "flowdrop_pipeline") == {unlinked, other}


@pytest.mark.usefixtures("two_people")
def test_a_session_that_drupal_deletes_meanwhile_loses_its_runs(site, remove, monkeypatch):
    delete = Deleter.delete

    def delete_after_drupal(*arguments):
        site.sql("DELETE FROM flowdrop_session_message WHERE session_id = 1")
        site.sql("DELETE FROM flowdrop_session WHERE id = 1")
        site.sql("DELETE FROM cache_entity WHERE cid LIKE 'values:flowdrop_session%'")
        return delete(*arguments)

    monkeypatch.setattr(Deleter, "delete", delete_after_drupal)
    receipt = remove(*ERASE)
    assert (receipt["skipped"], receipt["removed"], receipt["runs"]) == ([], [], 3)
    assert set(markers(site)) == {"alice"}


def test_a_value_above_the_packet_limit_is_not_exported_as_null(own_site, run, cleanup, tmp_path):
    add_run_tables(own_site)
    own_site.insert("flowdrop_pipeline", {"uuid": "n", "session_id": 4, "input_data": "x" * 2**21})
    limit = own_site.value("SELECT @@global.max_allowed_packet")
    cleanup.callback(own_site.sql, f"SET GLOBAL max_allowed_packet = {limit}")
    own_site.sql(f"SET GLOBAL max_allowed_packet = {2**20}")
    export = "export", "--by=record", "--user=bob", "--output", tmp_path / "bob.jsonl"
    status, said = run(*export, database_url=own_site.url)
    if status == 0:  # MySQL sends it all the same.
        assert "x" * 2**21 in (tmp_path / "bob.jsonl").read_text()
    else:
        assert (status, list(tmp_path.iterdir())) == (1, [])
        assert "Row 1 of flowdrop_pipeline has a value above" in said


@pytest.mark.usefixtures("two_people")
@pytest.mark.server
def test_a_lock_that_lasts_stops_it_and_the_error_says_so(site, run, monkeypatch):
    monkeypatch.setattr("db.connection.locking.GIVE_UP_SECONDS", 0)
    before = dump(site)
    with site.engine.connect() as drupal:
        drupal.exec_driver_sql("BEGIN")
        drupal.exec_driver_sql("SELECT id FROM flowdrop_job WHERE id = 1 FOR UPDATE")
        status, said = run(*ERASE)
        drupal.exec_driver_sql("ROLLBACK")
    assert (status, "Another transaction kept rows locked" in said) == (1, True)
    assert ("doctor" in said, dump(site)) == (False, before)
    assert run(*ERASE)[0] == 0


def test_a_record_withholds_nothing(site, chats, invoke):
    secret = json.dumps({"leadEmail": "bob@example.invalid", "_internal": 1})
    chats.session("empty", BOB, messages=0, metadata=secret, status="running")
    chats.save()
    site.sql("ALTER TABLE flowdrop_session ADD scan BLOB")
    site.sql("UPDATE flowdrop_session SET scan = :raw", raw=b"\xff\x00")
    done = invoke("export", "--by=record", "--user=bob", "--json", hidden_metadata_keys="leadEmail")
    row = json.loads(done.stdout)["row"]
    assert (row["metadata"], row["scan"], row["uid"]) == (secret, {"base64": "/wA="}, BOB)
    assert json.loads(done.stderr.splitlines()[-1])["records"] == 1
    assert logged(done.stderr, "exported")[0]["complete"]


@pytest.mark.parametrize("option", ["--format=csv", "--role=user", "--from=2026-01-01"])
def test_records_are_whole_sessions_in_json_lines(run, option):
    status, said = run("export", "--by=record", "--user=bob", option, table_prefix="absent_")
    assert (status, "--by record" in said) == (2, True)


def test_records_are_no_download(make_client):
    response = make_client(history_pages=True).request(
        "/flowdrop-history/download?by=record", "boss"
    )
    assert response.status_code == 400


@pytest.mark.usefixtures("two_people")
@pytest.mark.server
def test_records_are_not_exported_in_part(site, run, tmp_path):
    url = site.account(*EARLIER_GRANTS, "SELECT ON config", "SELECT ON users_field_data")
    export = "export", "--by=record", "--user=bob", "--output", tmp_path / "bob.jsonl"
    status, said = run(*export, database_url=url)
    assert (status, list(tmp_path.iterdir())) == (1, [])
    for grant in re.findall(r"GRANT .*", said):
        site.sql(grant)
    assert run(*export, database_url=url)[0] == 0


CHANGES = {
    "a run moves away": "UPDATE flowdrop_pipeline SET session_id = '2' WHERE id = 1",
    "another run lists a job": f"UPDATE {JOB_LIST} SET job_id_target_id = 1 WHERE entity_id = 4",
    "a child is added": "INSERT INTO flowdrop_pipeline (uuid, root_pipeline_id) VALUES ('n', '1')",
}


@pytest.mark.usefixtures("two_people")
@pytest.mark.parametrize("change", CHANGES)
def test_a_link_that_changes_meanwhile_keeps_the_session_whole(site, remove, monkeypatch, change):
    delete, marked = Deleter.delete, markers(site)
    monkeypatch.setattr(
        Deleter, "delete", lambda *given: site.sql(CHANGES[change]) or delete(*given)
    )
    assert remove(*ERASE, status=3)["skipped"][0]["reason"] == "active"
    assert markers(site) == marked


@pytest.mark.server
@pytest.mark.parametrize("seed", range(2))
def test_beside_a_writer_each_conversation_goes_or_stays_whole(
    site, chats, remove, monkeypatch, seed
):
    """Before randomly chosen statements of ours, Drupal saves a run with a job."""
    chance = random.Random(seed)
    small_limits(monkeypatch, short=chance.choice([20, 60]), whole=1000)
    for number in range(1, 7):
        chats.conversation(f"s{number}", BOB)
    chats.save()
    site.sql("DELETE FROM cache_entity")  # A session that stays may lose its cached copies.
    expected, run_statement, written = markers(site), YieldingTransaction._run, []

    def write(drupal, number):
        row_id, text = 1000 + len(written), f"<s{number}>"
        drupal.exec_driver_sql("BEGIN")
        try:
            lock = f"SELECT id FROM flowdrop_session WHERE id = {number} FOR UPDATE NOWAIT"
            exists = drupal.exec_driver_sql(lock).all()
        except OperationalError:  # A real writer would wait, and then find it gone.
            exists = False
        if exists:
            for table, columns, values in (
                ("flowdrop_job", "id, uuid, input_data", (row_id, row_id, text)),
                ("flowdrop_pipeline", "id, uuid, session_id", (row_id, row_id, number)),
                (
                    JOB_LIST,
                    "entity_id, revision_id, delta, job_id_target_id",
                    (row_id, 0, 0, row_id),
                ),
            ):
                drupal.exec_driver_sql(f"INSERT INTO {table} ({columns}) VALUES {values}")
            expected[f"s{number}"] += 1
            written.append(number)
        drupal.exec_driver_sql("COMMIT")

    with site.engine.connect() as drupal:

        def write_then_run(*arguments):
            if chance.random() < 0.01:
                write(drupal, min(row_ids(site, "flowdrop_session") - {*written}, default=1))
            return run_statement(*arguments)

        monkeypatch.setattr(YieldingTransaction, "_run", write_then_run)
        receipt = remove(*PRUNE)

    left = row_ids(site, "flowdrop_session")
    assert written
    assert receipt["removed"] == ids(*sorted({*range(1, 7)} - left)) != []
    assert markers(site) == {f"s{number}": expected[f"s{number}"] for number in left}
