import json
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from io import BytesIO
from urllib.parse import urlencode

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sqlalchemy import func, select

from app.deletion import messages as deletion
from app.fairness import FairQueue
from db.connection.locking import YieldingTransaction
from db.drupal.entities import EntityStorage
from db.flowdrop.delete import Deleter
from tests.support.drupal import ALICE, BOB, RITA, Drupal, message, session_uuid
from tests.support.flowise import PATH, Api, stored
from tests.support.mysqld import find_server, private_server
from tests.support.processes import eventually
from tests.support.removal import ago, empty

ENTITY = "flowdrop_session_message"
FIRST = f"sessionId={session_uuid(1)}"
QUESTION = "db8b594e-3613-4a7a-bb1d-fccbec20c840"  # In the first session.
RATINGS = ("THUMBS_UP", "THUMBS_DOWN")


def cached(site, table="cache_entity"):
    return {int(row[0].split(":")[-1]) for row in site.sql(f"SELECT cid FROM {table}")}


def tags(site, table="cachetags"):
    return dict(site.sql(f"SELECT tag, invalidations FROM {table} WHERE tag LIKE '{ENTITY}%'"))


@pytest.fixture
def nothing_deleted(site):
    """Fails the test if it changes a row, a cached copy or a tag."""
    before = stored(site), cached(site), tags(site)
    yield
    assert (stored(site), cached(site), tags(site)) == before


def varied_rows():
    chance = random.Random(4)
    return [
        message(
            chance.randint(7, 12),
            number,
            {"feedback": {"rating": chance.choice([*RATINGS, None])}},
            uuid=session_uuid(1000 + number),
            role=chance.choice(["user", "assistant", "assistant", "log", "User", None]),
            timestamp=86400 * chance.randint(0, 5),
        )
        for number in range(90)
    ]


days = st.integers(1, 6).map("1970-01-0{}".format)
sessions = st.integers(7, 13).map(session_uuid) | st.just("junk")
filters = st.lists(
    st.tuples(st.just("chatType"), st.sampled_from(["INTERNAL", "EXTERNAL", '["MCP","INTERNAL"]']))
    | st.tuples(st.sampled_from(["chatId", "sessionId"]), sessions)
    | st.tuples(st.just("memoryType"), st.just("Buffer"))
    | st.tuples(st.just("messageId"), st.integers(1000, 1090).map(session_uuid))
    | st.tuples(st.sampled_from(["startDate", "endDate"]), days)
    | st.tuples(st.just("feedbackType"), st.sampled_from(RATINGS)),
    max_size=3,
).map(dict)


def expected_deletes(rows, query, caller):
    """The rules of a delete over plain lists, written apart from the sidecar's selection."""
    wanted = {name: query[name] for name in ("chatId", "sessionId") if name in query}
    types = query.get("chatType", "INTERNAL EXTERNAL")
    first, last = (
        86400 * (int(query.get(name, default)[-1]) - 1)
        for name, default in (("startDate", "1"), ("endDate", "9"))
    )
    selected = set()
    for session in range(7, 12):
        if (
            caller not in ("boss", ("alice", "bob")[session % 2])
            or set(wanted.values()) - {session_uuid(session)}
            or ("EXTERNAL" if session % 3 == 1 else "INTERNAL") not in types
            or ("memoryType" in query and session % 3 != 2)
        ):
            continue
        listed = [
            row
            for row in sorted(rows, key=lambda row: row["timestamp"])
            if row["session_id"] == session
            and row["role"] in ("user", "assistant")
            and first <= row["timestamp"] <= last
            and query.get("messageId", row["uuid"]) == row["uuid"]
        ]
        for index, row in enumerate(listed):
            if "feedbackType" not in query:
                selected.add(row["uuid"])
            elif row["role"] == "assistant" and query["feedbackType"] in row["metadata"]:
                questions = [each for each in listed[:index] if each["role"] == "user"]
                selected |= {each["uuid"] for each in (row, *questions[-1:])}
    return selected


@pytest.mark.sql
def test_delete_and_get_agree_with_a_model(site, api):
    for number in range(7, 13):
        facts = [{}, {"chatType": "EXTERNAL"}, {"memoryType": "Buffer"}][number % 3]
        workflow = "summariser" if number == 12 else "support_bot"
        owner = (ALICE, BOB)[number % 2]
        site.add_session(number, owner, metadata=json.dumps(facts), workflow_id=workflow)
    sizes = set()

    @settings(max_examples=35)
    @given(chosen=filters, caller=st.sampled_from(["alice", "bob", "boss"]))
    def holds(chosen, caller):
        query = urlencode(chosen)
        site.sql(f"DELETE FROM {ENTITY}")
        everything = set(site.add_messages(varied_rows()))
        listed = {row["id"] for row in api.list(f"{query}&feedback=true", caller)}
        assert listed == expected_deletes(varied_rows(), chosen, caller)
        touched = {row["session_id"] for row in varied_rows() if row["uuid"] in listed}
        leaves_some = any(
            row["session_id"] in touched and row["role"] in ("user", "assistant")
            for row in varied_rows()
            if row["uuid"] not in listed
        )
        if leaves_some and caller != "boss":
            assert api.request("DELETE", query, caller).status_code == 403
            listed = set()
        else:
            assert api.delete(query, caller) == len(listed)
        assert stored(site) == everything - listed
        sizes.add(len(listed))

    holds()
    assert len(sizes) > 8


def test_no_one_deletes_anothers_rows_without_the_permission(site, api):
    assert api.delete(FIRST, "bob") == api.delete("", "rita") == 0
    assert api.delete("hardDelete=true", "token alice chat:own chat:erase") == 128
    assert len(api.list(caller="bob")) == 4
    assert len(stored(site, "flowdrop_session")) == 6


def test_no_one_deletes_what_they_may_not_view(site, api):
    site.set_role("cleaner", "delete any flowdrop_session")
    site.give_role(BOB, "cleaner")
    assert api.delete("", "bob") == 4


@pytest.mark.usefixtures("nothing_deleted")
@pytest.mark.parametrize("caller", ["read-only", "token boss content", "token alice chat:own"])
def test_a_credential_for_reading_deletes_nothing(api, caller):
    assert api.list(caller=caller)
    assert api.request("DELETE", caller=caller).status_code == 403


@pytest.mark.usefixtures("nothing_deleted")
def test_deleting_is_off_by_default(make_client):
    response = Api(make_client(write_database_url="")).request("DELETE")
    assert response.status_code == 405
    assert "FLOWDROP_WRITE_DATABASE_URL" in response.json["message"]


@pytest.mark.usefixtures("nothing_deleted")
@pytest.mark.parametrize(
    "query",
    [
        "chatId=",
        "chatId",
        "sessionId=%20",
        "chatid=x",
        "chatType=[]",
        "chatType=[1]",
        "chatType=[INTERNAL",
        "chatType=INTERNAL&chatType=",
        "chatType=OTHER",
        "startDate=01/02/2026",
        "endDate=2026-02-30",
        "endDate=2026-01-21%2B02:00",
        "endDate=1768986212",
        "sessionId=a&sessionId=b",
        "feedbackType=MEH",
        "hardDelete=perhaps",
        "feedback=true",
        "page=1",
        "limit=1",
        "chatflowid=summariser",
    ],
)
def test_bad_input_is_named_and_deletes_nothing(api, query):
    response = api.request("DELETE", query)
    assert response.status_code == 400
    assert response.json["message"].startswith(query.split("=")[0] + ":")


@pytest.mark.usefixtures("nothing_deleted")
def test_filters_in_a_body_are_refused(api):
    for body in ('{"chatId": "x"}', " " * 100 + '{"chatId": "x"}'):
        assert api.request("DELETE", data=body).status_code == 400


@pytest.mark.usefixtures("nothing_deleted")
def test_filters_past_the_limit_of_a_chunked_body_are_refused(api):
    chunked = {
        "wsgi.input": BytesIO(b" " * 20_000 + b'{"chatId": "x"}'),
        "wsgi.input_terminated": True,
        "CONTENT_LENGTH": "",
    }
    assert api.request("DELETE", environ_overrides=chunked).status_code == 400


def test_what_flowises_own_ui_sends_is_accepted_and_logged(api, capsys):
    query = f"{FIRST}&{FIRST}&chatflowid=support_bot&isClearFromViewMessageDialog=true"
    assert [api.delete(f"{query}&chatType[]=INTERNAL", "alice") for _ in range(2)] == [3, 0]
    events = map(json.loads, capsys.readouterr().err.splitlines())
    record = next(event for event in events if event["event"] == "deleted")
    assert (record["uid"], record["rows"], record["workflow"]) == (ALICE, 3, "support_bot")
    assert record["filters"]["sessionId"] == session_uuid(1)


def test_a_hard_delete_takes_the_unlisted_roles_too(site, api):
    log = "f0e8be0a-3169-49ae-9c21-c765baac5ae8"
    assert api.delete(f"hardDelete=true&messageId={log}") == 0
    assert api.delete("hardDelete=true&feedbackType=THUMBS_UP") == 0
    assert api.delete(f"hardDelete=true&{FIRST}&endDate=2026-02-01") == 7
    assert api.contents(FIRST) == ["Refund the postage?"]


@pytest.mark.sql
def test_a_running_session_with_selected_rows_stops_all(site, api):
    site.sql(f"UPDATE flowdrop_session SET status = 'running', changed = {ago(0)} WHERE id = 4")
    before = stored(site)
    response = api.request("DELETE")
    assert (response.status_code, stored(site)) == (409, before)
    assert session_uuid(4) in response.json["message"]
    assert api.delete("endDate=2026-01-20") == 82


@pytest.mark.usefixtures("nothing_deleted")
def test_too_many_rows_are_refused(api, monkeypatch):
    monkeypatch.setattr("app.deletion.messages.MAX_ROWS", 86)
    response = api.request("DELETE")
    assert (response.status_code, "startDate" in response.json["message"]) == (400, True)


def test_the_cap_also_holds_with_a_rating(site, api, monkeypatch):
    monkeypatch.setattr("app.deletion.messages.MAX_ROWS", 4)
    site.add_messages([message(2, n, {"feedback": {"rating": "THUMBS_UP"}}) for n in range(5)])
    before = stored(site)
    assert api.request("DELETE", "feedbackType=THUMBS_UP").status_code == 400
    assert stored(site) == before


@pytest.mark.sql
def test_a_large_delete_misses_no_row(site, api):
    before = stored(site)
    site.add_messages([message(2, n, id=1000 + n) for n in range(3100)])
    site.insert(
        "cache_entity",
        *({"cid": f"values:{ENTITY}:{1000 + n}", "checksum": "0"} for n in range(3100)),
    )
    assert api.delete(f"sessionId={session_uuid(2)}") == 3100
    assert stored(site) == before
    assert max(cached(site)) < 1000
    assert {f"{ENTITY}:{1000 + n}" for n in range(3100)} <= tags(site).keys()


@pytest.mark.parametrize("prefix", ["", "site1_"])
@pytest.mark.sql
def test_field_rows_caches_and_tags_follow(site, make_client, prefix):
    field_tables = (f"{ENTITY}__mood", "flowdrop_session_mes__5b1c2d3e4f")
    for table in (*field_tables, "since_dropped"):
        site.add_field_table(ENTITY, table)
        site.insert(table, {"entity_id": 1}, {"entity_id": 2})
    site.sql("DROP TABLE since_dropped")
    site.sql(f"CREATE TABLE {ENTITY}__bak AS SELECT * FROM {field_tables[0]}")
    site.sql(f"CREATE TABLE {ENTITY}__old (other INT)")
    site.insert("cachetags", {"tag": f"{ENTITY}:4", "invalidations": 6})
    before = cached(site)
    if prefix:
        site.add_prefix(prefix)

    assert Api(make_client(table_prefix=prefix)).delete(FIRST) == 3
    assert cached(site, f"{prefix}cache_entity") == before - {1, 4, 8} != before
    expected = {f"{ENTITY}:1": 1, f"{ENTITY}:4": 7, f"{ENTITY}:8": 1, f"{ENTITY}_list": 2}
    assert tags(site, f"{prefix}cachetags") == expected
    for table in field_tables:
        assert site.sql(f"SELECT entity_id FROM {prefix}{table}") == [(2,)]
    assert site.value(f"SELECT COUNT(*) FROM {prefix}{ENTITY}__bak") == 2


@pytest.mark.sql
def test_cache_tables_that_do_not_exist_yet(site, api):
    site.sql("DROP TABLE cache_entity")
    site.sql("DROP TABLE cachetags")
    assert api.delete(FIRST) == 3


def test_a_copy_cached_during_the_delete_is_dropped_too(site, api, monkeypatch):
    delete_messages = Deleter.delete

    def delete_while_drupal_caches(*arguments):
        deleted = delete_messages(*arguments)
        site.insert("cache_entity", {"cid": f"values:{ENTITY}:1", "checksum": "0"})
        return deleted

    monkeypatch.setattr(Deleter, "delete", delete_while_drupal_caches)
    api.delete(FIRST)
    assert 1 not in cached(site)


@pytest.mark.server
@pytest.mark.usefixtures("nothing_deleted")
def test_a_cache_table_out_of_reach_stops_the_delete(site, make_client):
    readable = ("key_value", "flowdrop_session", "flowdrop_pipeline")
    url = site.account(f"SELECT, DELETE ON {ENTITY}", *(f"SELECT ON {name}" for name in readable))
    assert Api(make_client(write_database_url=url)).request("DELETE").status_code == 503


@pytest.fixture
def refused_lock(monkeypatch):
    """An event that is set when a delete meets another transaction's lock."""
    event, is_alive = threading.Event(), YieldingTransaction._is_alive
    monkeypatch.setattr(
        YieldingTransaction, "_is_alive", lambda self: event.set() or is_alive(self)
    )
    return event


@pytest.mark.server
@pytest.mark.usefixtures("nothing_deleted")
def test_a_connection_killed_mid_delete_leaves_every_row(site, api, monkeypatch):
    invalidate_list_tag = EntityStorage.invalidate_list_tag

    def kill_then_raise(storage, transaction):
        site.sql(f"KILL {transaction.lock(select(func.connection_id()))[0][0]}")
        invalidate_list_tag(storage, transaction)

    monkeypatch.setattr(EntityStorage, "invalidate_list_tag", kill_then_raise)
    assert api.request("DELETE").status_code == 503


@pytest.mark.server
@pytest.mark.usefixtures("nothing_deleted")
def test_a_turn_that_starts_meanwhile_is_seen(site, api, refused_lock):
    with site.engine.connect() as drupal, ThreadPoolExecutor() as pool:
        drupal.exec_driver_sql("BEGIN")
        drupal.exec_driver_sql("UPDATE flowdrop_session SET status = 'running' WHERE id = 1")
        response = pool.submit(api.request, "DELETE", path=PATH)
        assert refused_lock.wait(30)
        drupal.exec_driver_sql("COMMIT")
        assert response.result().status_code == 409


@pytest.mark.server
@pytest.mark.parametrize(
    ("roles", "status"),
    [(["user", "assistant"], 200), (["assistant"], 409), (["log", "assistant", "user"], 409)],
    ids=["a new turn", "the reply", "the reply and a new question"],
)
def test_a_queued_delete_never_splits_a_turn(site, api, monkeypatch, roles, status):
    """This also holds behind Apache, which hides that a client has gone."""
    queued, wait_for = threading.Event(), FairQueue._wait_for
    monkeypatch.setattr(FairQueue, "_wait_for", lambda *given: queued.set() or wait_for(*given))
    site.sql(f"UPDATE flowdrop_session SET status = 'running', changed = {ago(0)} WHERE id = 1")
    with site.engine.connect() as drupal, ThreadPoolExecutor() as pool:
        drupal.exec_driver_sql("LOCK TABLES cachetags WRITE")
        first = pool.submit(api.delete, f"sessionId={session_uuid(3)}", "alice")
        eventually(site.waits_for_a_table)
        second = pool.submit(api.request, "DELETE", FIRST, "alice")
        assert queued.wait(30)
        late = site.add_messages([message(1, 99, role=role) for role in roles])
        site.set_status(1, "completed")
        drupal.exec_driver_sql("UNLOCK TABLES")
        assert (first.result(), second.result().status_code) == (80, status)
    assert set(late) <= stored(site)
    assert (QUESTION in stored(site)) == (status == 409)


@pytest.mark.server
def test_a_delete_behind_another_users_spares_later_rows(site, api, monkeypatch):
    arrived, slot = threading.Event(), FairQueue.slot
    with site.engine.connect() as drupal, ThreadPoolExecutor() as pool:
        drupal.exec_driver_sql("LOCK TABLES cachetags WRITE")
        first = pool.submit(api.delete, f"sessionId={session_uuid(3)}", "alice")
        eventually(site.waits_for_a_table)
        monkeypatch.setattr(FairQueue, "slot", lambda *given: arrived.set() or slot(*given))
        second = pool.submit(api.delete, FIRST, "boss")
        assert arrived.wait(30)
        late = site.add_messages([message(1, 99, role=role) for role in ("user", "assistant")])
        drupal.exec_driver_sql("UNLOCK TABLES")
        assert (first.result(), second.result()) == (80, 3)
    assert set(late) <= stored(site)


@pytest.mark.sql
def test_a_reply_that_comes_after_the_selection_stops_the_delete(site, api, monkeypatch):
    delete = Deleter.delete
    monkeypatch.setattr(
        Deleter, "delete", lambda *given: site.add_message(1, 99) and delete(*given)
    )
    assert (api.request("DELETE", FIRST).status_code, QUESTION in stored(site)) == (409, True)


@pytest.mark.parametrize("caller", ["boss", "alice"])
def test_a_reply_with_a_low_id_that_commits_late_stops_the_delete(site, api, monkeypatch, caller):
    """Its id was taken before the request came, so it does not look new."""
    site.set_status(1, "running")
    site.sql("DELETE FROM flowdrop_session_message WHERE id = 50")
    select_messages = deletion.selected_messages

    def select_then_end_the_turn(selection):
        selected = select_messages(selection)
        site.add_message(1, 99, id=50, role="assistant")
        site.set_status(1, "completed")
        return selected

    monkeypatch.setattr(deletion, "selected_messages", select_then_end_the_turn)
    response = api.request("DELETE", FIRST, caller)
    assert (response.status_code, QUESTION in stored(site)) == (409, True)


@pytest.mark.parametrize(
    ("saved", "newest", "status"), [(61, 61, 200), (61, None, 200), (59, 61, 409), (61, 59, 409)]
)
def test_a_crashed_session_can_be_deleted(site, api, saved, newest, status):
    """The numbers are minutes of silence."""
    site.add_session(7, status="running", changed=ago(saved / 24 / 60))
    site.add_message(7, 1, timestamp=ago(newest and newest / 24 / 60))
    assert api.request("DELETE", f"sessionId={session_uuid(7)}").status_code == status


@pytest.mark.parametrize(
    ("types", "rated", "query", "outcome"),
    [
        ("INTERNAL EXTERNAL MCP", 0, "", "chatType"),
        ("INTERNAL EXTERNAL MCP", 0, "chatType=MCP", 1),
        ("INTERNAL EXTERNAL MCP", 1, f"chatId={session_uuid(7)}", 1),
        ("EXTERNAL EXTERNAL EXTERNAL", 0, "", 3),
        ("EXTERNAL EXTERNAL EXTERNAL", 2, "", "feedbackType"),
        ("EXTERNAL EXTERNAL EXTERNAL", 2, "chatType=EXTERNAL&hardDelete=true", "feedbackType"),
        ("EXTERNAL EXTERNAL EXTERNAL", 2, "feedbackType=THUMBS_UP", 2),
        ("EXTERNAL EXTERNAL EXTERNAL", 3, "hardDelete=true", 4),
        ("INTERNAL EXTERNAL MCP", 2, "feedbackType=THUMBS_UP", "chatType"),
    ],
)
def test_delete_all_takes_no_more_than_the_dialog_shows(site, api, types, rated, query, outcome):
    empty(site)
    for index, chat_type in enumerate(types.split()):
        site.add_session(7 + index, metadata=json.dumps({"chatType": chat_type}))
        rating = {"feedback": {"rating": "THUMBS_UP"}} if index < rated else {}
        site.add_message(7 + index, 1, metadata=rating)
    site.add_message(7, 2, role="log")
    response = api.request("DELETE", f"isClearFromViewMessageDialog=true&{query}")
    if isinstance(outcome, int):
        assert response.json["affected"] == outcome
    else:
        assert (response.status_code, len(stored(site))) == (400, 4)
        assert response.json["message"].startswith(f"{outcome}:")


WRITES = {
    "message": f"UPDATE {ENTITY} SET status = 'edited' WHERE id = 8",
    "session": "UPDATE flowdrop_session SET name = 'renamed' WHERE id = 1",
    "tag": f"UPDATE cachetags SET invalidations = invalidations + 1 WHERE tag = '{ENTITY}_list'",
    "cache": f"UPDATE cache_entity SET checksum = '1' WHERE cid = 'values:{ENTITY}:1'",
}


@pytest.mark.server
@pytest.mark.parametrize(
    ("first", "second"),
    [("message", "session"), ("session", "message"), ("tag", "session"), ("cache", "message")],
)
def test_drupals_transaction_is_never_rolled_back(site, api, refused_lock, first, second):
    with site.engine.connect() as drupal, ThreadPoolExecutor() as pool:
        drupal.exec_driver_sql("BEGIN")
        assert drupal.exec_driver_sql(WRITES[first]).rowcount == 1
        affected = pool.submit(api.delete, FIRST)
        assert refused_lock.wait(30)
        assert drupal.exec_driver_sql(WRITES[second]).rowcount == 1
        drupal.exec_driver_sql("COMMIT")
        assert affected.result() == 3


@pytest.mark.server
def test_a_binary_log_of_statements(make_client, cleanup):
    options = ("--log-bin=binlog", "--binlog-format=STATEMENT", "--server-id=1")
    server = cleanup.enter_context(private_server(find_server(), *options))
    site = cleanup.enter_context(closing(Drupal(server.url)))
    assert site.value("SELECT @@log_bin") == 1
    assert Api(make_client(database_url=site.url, write_database_url=site.url)).delete(FIRST) == 3


@pytest.mark.parametrize(
    ("metadata", "is_internal"),
    [
        *((empty, True) for empty in (None, "", "[]", "[ ]", "Array", "{}", '{"chatType": null}')),
        *((other, False) for other in ('{"chatType": "EXTERNAL"}', '{"chatType": "EXTER', "[1]")),
        ('{"chatType": ["EXTERNAL"]}', False),
        ('a:1:{s:8:"chatType";s:8:"EXTERNAL";}', False),
    ],
)
def test_a_session_is_never_internal_on_a_guess(site, api, metadata, is_internal):
    site.sql("UPDATE flowdrop_session SET metadata = :stored WHERE id = 1", stored=metadata)
    query = f"{FIRST}&chatType=INTERNAL"
    assert len(api.list(query)) == len(api.list(f"{query}&limit=9")) == 3 * is_internal
    assert api.delete(query) == 3 * is_internal


def test_a_hidden_chat_type_still_filters(site, make_client):
    site.sql("""UPDATE flowdrop_session SET metadata = '{"chatType": "EXTERNAL"}' WHERE id = 1""")
    api = Api(make_client(hidden_metadata_keys="chatType"))
    assert [api.delete(f"{FIRST}&chatType={each}") for each in ("INTERNAL", "EXTERNAL")] == [0, 3]


def test_only_an_administrator_removes_part_of_a_conversation(site, make_client):
    site.set_role("cleaner", "delete any flowdrop_session")
    site.give_role(RITA, "cleaner")
    api = Api(make_client())
    one = f"messageId={api.list(FIRST)[0]['id']}"
    for query in (
        one,
        f"{FIRST}&endDate=2026-02-01",
        f"{FIRST}&hardDelete=1&startDate=2026-01-19T09:03:38",
    ):
        assert {
            api.request("DELETE", query, caller).status_code for caller in ("alice", "rita")
        } == {403}
    assert (api.delete(one), api.delete(FIRST, "alice")) == (1, 2)


def test_the_log_says_what_to_run_for_a_cache_in_redis(make_client, site_file, capsys):
    assert Api(make_client(site_file=site_file(external=["entity_cache"]))).delete(FIRST) == 3
    assert '"run":"drush cache:rebuild"' in capsys.readouterr().err


@pytest.mark.sql
def test_by_owner(api):
    assert api.delete(f"userId={BOB}", "alice") == 0
    assert len(api.list(f"userId={BOB}")) == api.delete(f"userId={BOB}") == 4
