import gc
import json
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from schemas.common.limits import OMITTED
from schemas.common.metadata import MAX_KEYS
from schemas.common.stored import MAX_DEPTH
from schemas.flowdrop.labels import MAX_LABELS
from tests.support import contract
from tests.support.client import PROXIED
from tests.support.drupal import message, messages_path, session_uuid


@pytest.fixture
def row(site, client):
    """Stores a row and returns it as published."""

    def row(metadata="[]", **columns):
        site.sql("DELETE FROM flowdrop_session_message WHERE session_id = 2")
        site.add_message(2, columns.pop("number", 1), metadata=metadata, **columns)
        page = client.page(2)
        contract.check(page)
        return page["data"][0]

    return row


def test_nulls_are_published_without_invented_defaults(row):
    published = row(None, number=None, role=None, content=None, timestamp=None, status=None)
    assert list(published.items())[2:] == [
        ("role", None),
        ("content", ""),
        ("timestamp", "1970-01-01T01:00:00+01:00"),
        ("status", None),
        ("sequenceNumber", 0),
        ("nodeId", None),
        ("metadata", {}),
    ]


@pytest.mark.parametrize(
    "stored",
    ["", "[]", "[1]", "null", "7", "{", 'a:1:{s:1:"a";i:1;}', '{"a":NaN}', '{"a":"\\ud800"}'],
)
def test_metadata_that_is_no_json_object_is_empty(row, stored):
    assert row(stored)["metadata"] == {}


def test_long_integers_stay_exact(row):
    metadata = {"above": 2**64, "below": -(2**63) - 1, "edge": 2**64 - 1, "real": 0.1}
    assert json.dumps(row(metadata)["metadata"]) == json.dumps(metadata)


@pytest.mark.parametrize("depth", [MAX_DEPTH, MAX_DEPTH + 1, 300, 100_000])
def test_metadata_nested_past_the_limit_is_said_to_be_left_out(row, depth):
    published = row('{"a":' * depth + "1" + "}" * depth)["metadata"]
    assert list(published) == ["a" if depth <= MAX_DEPTH else OMITTED]


@pytest.mark.parametrize(
    ("value", "is_kept"),
    [
        ([0] * 990, True),
        ('a,[{\\"' * 2000, True),
        ([0] * 1000, False),
        ([[]] * 1000, False),
        ([{"id": "a", "label": "b"}] * 300, False),
    ],
    ids=["below", "inside a string", "numbers", "lists", "tags"],
)
def test_metadata_with_too_many_values_is_left_out(row, monkeypatch, value, is_kept):
    monkeypatch.setattr("schemas.common.stored.MAX_VALUES", 1000)
    assert row({"a": value})["metadata"] == ({"a": value} if is_kept else {OMITTED: ["metadata"]})


@pytest.mark.parametrize("keys", [MAX_KEYS, MAX_KEYS + 1])
def test_metadata_with_too_many_keys_is_left_out(row, keys):
    assert (OMITTED in row(dict.fromkeys(range(keys), 1))["metadata"]) == (keys > MAX_KEYS)


def test_labels_past_the_limit_are_left_out(row):
    tags = [{"id": str(n), "label": "a"} for n in range(MAX_LABELS + 1)]
    published = row({"tags": tags, "a": 1})
    assert published["tags"] == tags[:MAX_LABELS]
    assert published["metadata"] == {"a": 1, OMITTED: ["tags"]}


@pytest.mark.parametrize("column", ["metadata", "tags", "hierarchy", "tool_artifacts"])
def test_a_row_past_a_limit_is_never_cut_in_silence(site, make_client, invoke, tmp_path, column):
    if column != "metadata":
        site.sql(f"ALTER TABLE flowdrop_session_message ADD {column} TEXT")
    uuid = site.add_message(2, 1, **{column: '{"shallow": 1, "a":' + "[" * 300 + "]" * 300 + "}"})
    client = make_client(history_pages=True)
    for path in (messages_path(2), f"{messages_path(2)}/{uuid}"):
        assert client.request(path, extra=PROXIED).status_code == 424
    download = client.request(f"/flowdrop-history/download?session={session_uuid(2)}")
    assert json.loads(download.text)["metadata"] == {OMITTED: [column.replace("_a", "A")]}
    for name in ("all.jsonl", "all.csv"):
        done = invoke("export", "--output", tmp_path / name)
        assert (done.exit_code, uuid in done.output, (tmp_path / name).exists()) == (1, True, False)


def test_flowises_rows_say_what_was_left_out_and_keep_large_integers(site, client):
    site.add_session(9, workflow_id="odd", metadata='{"a":' + "[" * 300 + "]" * 300 + "}")
    site.add_message(9, 1, metadata={"followUpPrompts": ["für", 2**70]})
    site.add_message(9, 2, metadata=dict.fromkeys(range(MAX_KEYS + 1), 1))
    first, second = client.request("/api/v1/chatmessage/odd", "token alice chat:own").json
    assert json.loads(first["followUpPrompts"]) == ["für", 2**70]
    assert (first[OMITTED], second[OMITTED]) == (
        ["session metadata"],
        ["metadata", "session metadata"],
    )


@pytest.mark.parametrize(("body", "status"), [("{}\n", 200), (" { }\r\n", 200), ('{"a":1}', 400)])
def test_a_deletes_body_may_be_empty_in_any_spelling(site, make_client, body, status):
    client, path = make_client(write_database_url=site.url), "/api/v1/chatmessage/support_bot"
    response = client.request(path, "token alice chat:own chat:erase", "DELETE", data=body)
    assert response.status_code == status


def test_held_artifacts_are_never_published(row):
    metadata = {"_held": 1, "pendingARTIFACTS": 2, "tool_artifacts": [3], "kept": {"_inner": 4}}
    reply, log = row(metadata), row(metadata, role="log")
    assert reply["metadata"] == log["metadata"] == {"kept": {"_inner": 4}}
    assert reply["toolArtifacts"] == [3]
    assert "toolArtifacts" not in log


def test_a_setting_hides_more_keys(site, make_client):
    site.add_message(2, 1, metadata={"apiKey": "x", "level": "info"})
    page = make_client(hidden_metadata_keys="other, APIKEY,").page(2)
    assert page["data"][0]["metadata"] == {"level": "info"}


def test_tags_are_sanitized(row):
    tags = [
        {"id": 1, "label": 2.5, "color": "plaid", "icon": None, "surplus": "x"},
        {"id": "1", "label": "repeat"},
        {"id": "no label"},
        {"id": True, "label": "not a number"},
        "text",
    ]
    published = row({"tags": tags, "hierarchy": [{"label": "no id"}], "display": 5})
    assert published["tags"] == [{"id": "1", "label": "2.5", "color": "plaid"}]
    assert not {"hierarchy", "display"} & set(published)


def test_a_set_column_outranks_the_metadata_key(site, row):
    for column in ("tags", "hierarchy", "display", "origin", "tool_artifacts"):
        site.sql(f"ALTER TABLE flowdrop_session_message ADD {column} TEXT")
    inner, outer = [{"id": "m", "label": "M"}], [{"id": "c", "label": "C"}]
    metadata = {"tags": inner, "hierarchy": inner, "display": "log", "origin": "user"}
    published = row(metadata, tags=json.dumps(outer), display="card", tool_artifacts="[1]")
    assert (published["tags"], published["hierarchy"]) == (outer, inner)
    assert (published["display"], published["origin"]) == ("card", "user")
    assert (published["toolArtifacts"], published["metadata"]) == ([1], {})


@pytest.mark.parametrize("execution", ["12abc", "012", "1.2e1", " 12"])
def test_lineage_needs_the_exact_pipeline_id(row, execution):
    assert row(execution_id="12")["rootPipelineId"] == "12"
    assert "rootPipelineId" not in row(execution_id=execution)


@pytest.mark.server
def test_damaged_bytes_and_times_do_not_fail_the_page(site, row):
    site.sql("ALTER TABLE flowdrop_session_message MODIFY content BLOB, MODIFY timestamp BIGINT")
    published = row(content=b"caf\xe9\xff", timestamp=2**62)
    assert (published["content"], published["timestamp"][:4]) == ("caf\ufffd\ufffd", "9999")


@pytest.mark.server
@pytest.mark.parametrize("column", ["node_id", "role", "status", "execution_id", "metadata"])
@pytest.mark.parametrize("stored", [b"a\xffb", b"\xfe"])
def test_any_column_may_hold_any_bytes(site, row, column, stored):
    site.sql(f"ALTER TABLE flowdrop_session_message MODIFY {column} BLOB")
    key = {"node_id": "nodeId", "execution_id": "executionId"}.get(column, column)
    expected = {} if column == "metadata" else stored.decode(errors="replace")
    assert row(**{column: stored})[key] == expected


@pytest.mark.server
def test_a_site_with_mixed_collations(site, client):
    expected = client.page(1)
    for table in ("flowdrop_session", "flowdrop_pipeline", "oauth2_token__scopes"):
        site.sql(f"ALTER TABLE {table} CONVERT TO CHARACTER SET utf8mb4 COLLATE utf8mb4_unicode_ci")
    assert client.page(1) == client.page(1, caller="token alice chat:own") == expected


json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(["id", "label", "x"]), inner),
    max_leaves=12,
)
lifted_keys = st.sampled_from(["tags", "hierarchy", "display", "origin", "toolArtifacts", "x"])


@pytest.mark.sql
@given(metadata=st.dictionaries(lifted_keys, json_values), content=st.text())
def test_any_stored_row_keeps_to_the_contract(row, metadata, content):
    assert row(metadata, content=content)["content"] == content


def test_a_cached_row_takes_little_more_memory_than_its_text(site, client):
    site.add_messages([message(2, number, content="x" * 300) for number in range(500)])
    client.page(2, "limit=1")
    tracemalloc.start()
    try:
        assert len(client.page(2, "limit=500")["data"]) == 500
        gc.collect()
        retained = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert retained / 500 < 2048


@pytest.mark.parametrize("group", ["", "/playground"])
def test_one_message_is_the_row_of_the_page(client, group):
    for published in client.page(1)["data"]:
        path = f"{messages_path(1, group)}/{published['id'].upper()}"
        one, status = client.request(path).json, client.request(f"{path}/status").json
        contract.check(one, "one")
        contract.check(status, "status")
        assert one["data"] == published
        keys = ("id", "status", "sequenceNumber", "timestamp")
        assert list(status["data"].items()) == [(key, published[key]) for key in keys]


@pytest.mark.parametrize("suffix", ["", "/status"])
def test_one_message_is_guarded_by_its_own_session(client, suffix):
    private = client.page(4, caller="bob")["data"][0]["id"]
    assert client.request(f"{messages_path(1)}/{private}{suffix}").status_code == 404
    assert client.request(f"{messages_path(4)}/{private}{suffix}").status_code == 403
    assert client.request(f"{messages_path(1)}/é{suffix}").status_code == 404


@pytest.mark.parametrize("number", ["1e999", "9" * 400])
def test_a_number_out_of_range_is_past_a_limit(row, number):
    assert row('{"a": 1, "n": ' + number + "}")["metadata"] == {OMITTED: ["metadata"]}


def test_a_tag_keeps_a_long_integer(row):
    published = row({"tags": [{"id": 2**70, "label": "a"}]})
    assert published["tags"] == [{"id": str(2**70), "label": "a"}]


@pytest.mark.parametrize(("depth", "status", "rated"), [(300, 0, True), (1100, 1, False)])
def test_a_rating_beside_deep_metadata_is_exported_or_the_export_fails(
    site, invoke, depth, status, rated
):
    deep = "[" * depth + "]" * depth
    site.add_message(2, 1, role="user")
    site.add_message(2, 2, metadata='{"feedback": {"rating": "THUMBS_DOWN"}, "a": ' + deep + "}")
    done = invoke("export", "--session", session_uuid(2), "--by", "turn")
    assert (done.exit_code, '"rating":"unhelpful"' in done.stdout) == (status, rated)
