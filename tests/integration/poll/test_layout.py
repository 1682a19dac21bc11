import pytest

from db.connection.errors import LayoutError
from db.flowdrop import changes
from db.layout.resolve import parse_overrides, read_layout
from tests.support.drupal import ANSWERS, messages_path

pytestmark = pytest.mark.sql

MESSAGES = "flowdrop_session_message"
RECORDED = next(answer["body"] for answer in ANSWERS if answer["path"] == messages_path(1))


@pytest.fixture
def layout(client):
    database = client.app.extensions["databases"][0]
    return lambda overrides="", prefix="": read_layout(database, prefix, parse_overrides(overrides))


def rename(site, table, **columns):
    for old, new in columns.items():
        site.sql(f"ALTER TABLE {table} RENAME COLUMN {old} TO {new}")


def test_a_table_prefix(site, make_client):
    site.add_prefix("site1_")
    client = make_client(table_prefix="site1_")
    assert client.page(1) == client.page(1, caller="token alice chat:own") == RECORDED


def test_older_table_names_and_other_known_columns(site, client):
    rename(site, MESSAGES, timestamp="created", metadata="message_metadata")
    rename(site, MESSAGES, content="content__value")
    site.sql("ALTER TABLE flowdrop_session RENAME TO flowdrop_playground_session")
    site.sql(f"ALTER TABLE {MESSAGES} RENAME TO flowdrop_playground_message")
    assert client.page(1) == RECORDED


def test_the_newer_tables_win(site, client):
    site.sql("CREATE TABLE flowdrop_playground_session (id INT)")
    site.sql("CREATE TABLE flowdrop_playground_message (id INT)")
    assert client.page(1) == RECORDED


def test_overrides_as_people_type_them(site, make_client):
    rename(site, MESSAGES, timestamp="sent_at", sequence_number="`order`")
    rename(site, "flowdrop_session", uid="Owner")
    columns = " message.timestamp = sent_at, Session.uid=Owner,\nmessage.sequence_number=order,"
    assert make_client(columns=columns).page(1) == RECORDED


def test_optional_parts_may_be_missing(site, client):
    site.sql("DROP TABLE flowdrop_pipeline")
    rename(site, MESSAGES, node_id="a", parent_message_id="b")
    reply = client.page(1)["data"][3]
    assert (reply["nodeId"], reply["executionId"]) == (None, "1")
    assert not {"parentMessageId", "rootPipelineId"} & set(reply)


def test_an_optional_column_can_be_switched_off(make_client):
    assert make_client(columns="message.node_id=none").page(1)["data"][1]["nodeId"] is None


def test_pipelines_from_before_lineage(site, client):
    rename(site, "flowdrop_pipeline", root_pipeline_id="a", parent_pipeline_id="b")
    assert not any("rootPipelineId" in row for row in client.page(1)["data"])


def test_every_missing_field_is_named_with_its_remedy(site, layout, client):
    rename(site, MESSAGES, timestamp="sent_at")
    rename(site, "flowdrop_session", uid="owner")
    with pytest.raises(LayoutError) as raised:
        layout("message.tags=nowhere")
    owner, time, tags = str(raised.value).splitlines()
    for part in (f"Table {MESSAGES}", "sent_at", "FLOWDROP_COLUMNS", "message.timestamp=COLUMN"):
        assert part in time
    assert "session.uid=COLUMN" in owner
    assert "tried nowhere" in tags
    assert client.status(1) == 503


def test_text_is_never_taken_for_a_row_id(layout):
    with pytest.raises(LayoutError, match="no integer column for the field session_id"):
        layout("message.session_id=uuid")


def test_a_wrong_prefix_is_named(layout):
    with pytest.raises(LayoutError, match=r"d_flowdrop_session.*FLOWDROP_TABLE_PREFIX"):
        layout(prefix="d_")


def test_the_index_is_known_by_its_columns(site, layout):
    site.sql(f"CREATE INDEX backwards ON {MESSAGES} (sequence_number, session_id)")
    assert layout().sequence_index is None
    site.add_index()
    assert layout().sequence_index == "advised"


@pytest.mark.server
def test_a_switched_off_index_is_not_used(site, client, layout):
    site.add_index()
    off = "IGNORED" if "MariaDB" in site.value("SELECT VERSION()") else "INVISIBLE"
    site.sql(f"ALTER TABLE {MESSAGES} ALTER INDEX advised {off}")
    assert layout().sequence_index is None
    assert client.page(1) == RECORDED


def test_a_module_update_heals_by_itself(site, client, capsys, clock):
    site.add_index()
    assert client.page(1) == RECORDED
    rename(site, MESSAGES, timestamp="created")
    assert client.page(1) == RECORDED
    site.sql("DROP INDEX advised" + ("" if site.is_sqlite else f" ON {MESSAGES}"))
    assert "flowdrop_sequence_index 1.0" in client.request("/metrics").text
    assert "index_missing" not in capsys.readouterr().err
    assert client.page(1) == RECORDED
    clock(5)
    client.page(1)
    assert "flowdrop_sequence_index 0.0" in client.request("/metrics").text
    assert capsys.readouterr().err.count('"event":"index_missing"') == 1


@pytest.mark.parametrize("column", ["state", "packed", "number", "size", "group_concat_1"])
def test_an_extra_column_changes_nothing(site, client, column):
    for table in ("flowdrop_session", MESSAGES):
        site.sql(f"ALTER TABLE {table} ADD {column} INT")
    assert client.page(1) == RECORDED
    assert changes.statuses(client.store, [1, 2, 6]) == {
        1: "awaiting_input",
        2: "idle",
        6: "running",
    }
