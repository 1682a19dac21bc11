import codecs
import csv
import io
import json
import os

import pytest

from db.connection.errors import DatabaseError
from db.flowdrop.messages import load_messages
from schemas.common.metadata import MAX_KEYS
from schemas.common.stored import MAX_VALUES
from schemas.flowdrop.labels import MAX_LABELS
from tests.support.drupal import BOB, RITA, message, session_uuid


@pytest.fixture
def export(invoke):
    def export(*arguments, **settings):
        done = invoke("export", *arguments, **settings)
        assert done.exit_code == 0, done.output
        return [json.loads(line) for line in done.stdout_bytes.splitlines()]

    return export


def contents(rows):
    return [row["content"] for row in rows]


def test_a_row_is_the_polls_with_its_owner(site, export, client):
    site.add_message(4, 5, metadata={"_held": 1, "kept": 2}, role="log")
    added = {"workflow": "support_bot", "sessionName": "Another owner"}
    added["owner"] = {"uid": BOB, "name": "bob"}
    assert export("--user=bob") == [row | added for row in client.page(4, caller="bob")["data"]]


@pytest.mark.parametrize(
    "stored",
    [
        lambda: {"embeddings": [0] * MAX_VALUES},
        lambda: {str(n): n for n in range(MAX_KEYS + 1)},
        lambda: {"tags": [{"id": str(n), "label": "a"} for n in range(MAX_LABELS + 1)]},
    ],
    ids=["values", "keys", "tags"],
)
def test_a_row_past_the_services_size_limits_is_whole(site, export, make_client, stored):
    def published(row):
        return row["metadata"] or {"tags": row.get("tags")}

    site.add_message(2, 1, metadata=stored())
    (exported,) = export("--session", session_uuid(2))
    client = make_client(history_pages=True)
    (polled,) = client.page(2)["data"]
    downloaded = json.loads(
        client.request(f"/flowdrop-history/download?session={session_uuid(2)}").text
    )
    are_whole = [published(row) == stored() for row in (exported, polled, downloaded)]
    assert are_whole == [True, False, False]


def test_a_line_by_turn_and_by_conversation(site, export):
    site.add_session(7, BOB, name="Hello", status="running", changed=2_000_000_000)
    site.add_session(8, BOB)
    said = [("user", "Why?"), ("log", "Step"), ("assistant", "Well,\u2028"), ("assistant", "so.")]
    said.append(("user", None))
    site.add_messages(
        [
            message(7, n, role=r, content=c, timestamp=1772452800 + n)
            for n, (r, c) in enumerate(said)
        ]
    )
    session = {"sessionId": session_uuid(7), "workflow": "support_bot"}
    session["owner"] = {"uid": BOB, "name": "bob"}
    first, second = export("--by=turn", f"--session={session_uuid(7)}")
    assert first == session | {
        "timestamp": "2026-03-02T07:00:00-05:00",
        "question": "Why?",
        "answer": "Well,\u2028\n\nso.",
        "outcome": "answered",
        "seconds": 2,
        "rating": None,
        "reason": None,
        "prompts": [],
        "steps": [dict.fromkeys(("node", "label", "status", "ms", "error")) | {"count": 1}],
    }
    assert (second["question"], second["answer"], second["outcome"]) == ("", None, "waiting")
    *_, whole, empty = export("--by=Conversation", "--user=bob")
    messages = [{"role": role, "content": text or ""} for role, text in said if role != "log"]
    assert whole == session | {"sessionName": "Hello", "status": "running", "messages": messages}
    assert (empty["sessionId"], empty["messages"]) == (session_uuid(8), [])


def test_turns_as_csv_with_their_receipt(site, invoke, tmp_path):
    site.add_message(2, 1, role="user", content="=1+1", status="failed")
    site.add_message(2, 2, content="Two")
    path = tmp_path / "turns.csv"
    options = "--by=turn", "--outcome=failed", f"--session={session_uuid(2)}", f"--output={path}"
    receipt = json.loads(invoke("export", *options, "--json").stdout)
    assert receipt == {"command": "export", "sessions": 1, "messages": 2, "turns": 1}
    (row,) = csv.DictReader(path.read_text("utf-8-sig").splitlines())
    assert [row[name] for name in ("ownerName", "question", "answer", "seconds", "rating")] == [
        *("alice", "'=1+1", "Two", "0", "")
    ]


def test_conversations_are_not_written_as_csv(run, tmp_path):
    status, said = run("export", "--by=conversation", f"--output={tmp_path}/all.csv")
    assert (status, "only as JSON Lines" in said, list(tmp_path.glob("all*"))) == (2, True, [])


def test_an_empty_export_says_why(run):
    assert "0 sessions. No user has the ID 999" in run("export", "--user=999")[1]


def test_sessions_come_whole_and_in_order(export):
    rows = [(row["sessionId"], row["sequenceNumber"]) for row in export()]
    assert (len(rows), rows) == (137, sorted(rows))


@pytest.mark.parametrize(
    "typed", ["3", " BOB ", "uid:3", "name:bob", "003", "Bob@Example.invalid", "Deleted user 3"]
)
@pytest.mark.sql
def test_a_user_as_people_type_it(export, typed):
    assert len(export("--user", typed)) == 4


def test_a_deleted_users_uid_and_an_ambiguous_one(site, export, run):
    site.sql(f"DELETE FROM users_field_data WHERE uid = {BOB}")
    assert export("--user=3")[0]["owner"] == {"uid": BOB, "name": None}
    site.sql(f"UPDATE users_field_data SET name = '3' WHERE uid = {RITA}")
    status, said = run("export", "--user=3")
    assert (status, "uid:3 or name:3" in said) == (2, True)
    assert (len(export("--user=uid:3")), export("--user=name:3")) == (4, [])


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--user=nobody"], "Nobody is named"),
        (["--user=bób"], "Nobody is named"),
        (["--user="], "is empty"),
        (["--user=bob@example.com"], "Nobody has the name or address"),
        (["--user=bób@example.invalid"], "Nobody has the name or address"),
        (["--user=b\udcf6b"], "Type it in UTF-8"),
        (["--role=asistant"], "not one of user, assistant"),
        (["--session=4"], "not a UUID"),
        ([f"--session={session_uuid(9)}"], "no session's UUID"),
        (["--from=2026-01-21 13:30 pm"], "Write 2026-03-04"),
        (["--from=2026-01-21 9"], "Write 2026-03-04"),
        (["--user=2", "--user=3"], "twice"),
        (["--workflow=suport_bot"], "No workflow is named suport_bot"),
        (["--from=03/04/2026"], "ambiguous"),
        (["--to=4.3.26"], "ambiguous"),
        (["--to=2026-02-30"], "not a date"),
        (["--from=2026-02-02", "--to=2026-02-01"], "Swap the two dates"),
        (['--search=""'], "needs 1 to 16 words"),
    ],
)
def test_a_bad_filter_is_named(invoke, arguments, cause):
    done = invoke("export", *arguments)
    assert (done.exit_code, done.stdout, cause in done.stderr) == (2, "", True)


@pytest.mark.parametrize("day", ["2026-03-08", "2026/3/8", " 20260308 "])
def test_a_date_is_a_whole_day_in_the_sites_zone(site, export, day):
    start, end = 1772946000, 1773028800  # New York's clocks go forward, so the day has 23 hours.
    for number, second in enumerate((start - 1, start, end - 1, end, None)):
        site.add_message(2, number, timestamp=second)
    assert contents(export("--from", day, "--to", day)) == ["Row 1", "Row 2"]


@pytest.mark.parametrize(
    ("typed", "hour"),
    [
        *((f"2026-01-21{time}", 14.5) for time in (" 9:30", "T9:30", ",  9:30:00", " 9:30 AM")),
        *((f"2026/1/21 {time}", 26.5) for time in ("21:30", "9:30pm", "9:30\u202fp.m.")),
        ("2026-01-21 12am", 5),
        ("2026-01-21 12 pm", 17),
        ("2026-01-21 9:30 UTC", 9.5),
        ("2026-01-21 9:30+01:00", 8.5),
    ],
)
def test_a_time_as_people_type_it(invoke, typed, hour):
    midnight_utc = 1768953600
    logged = json.loads(invoke("export", "--from", typed).stderr.splitlines()[0])
    assert logged["filters"] == {"first_second": midnight_utc + hour * 3600}


@pytest.mark.sql
def test_an_address_that_is_another_users_name(site, export, run):
    site.sql(f"UPDATE users_field_data SET name = 'bob@example.invalid' WHERE uid = {RITA}")
    status, said = run("export", "--user=bob@example.invalid")
    assert (status, "Write uid:3 or name:bob@example.invalid" in said) == (2, True)
    assert len(export("--user=mail:bob@example.invalid")) == 4
    assert {row["owner"]["uid"] for row in export("--user=Anonymous")} == {0}


@pytest.mark.server
def test_an_account_that_may_not_read_addresses(site, export, run):
    whole = ("config", "key_value", "flowdrop_session", "flowdrop_session_message")
    names = "SELECT (uid, name, default_langcode) ON users_field_data"
    url = site.account(names, *(f"SELECT ON {table}" for table in whole))
    status, said = run("export", "--user=bob@example.invalid", database_url=url)
    assert (status, "may not read email addresses. Give the name" in said) == (2, True)
    site.sql(f"UPDATE users_field_data SET name = 'b@example.com' WHERE uid = {BOB}")
    assert len(export("--user=b@example.com", database_url=url)) == 4


TEXTS = ["Köln 東京に AI", "100% a_b C:\\tmp!", "📦 box", "🚚 van", "red big car", "big red car"]


@pytest.mark.parametrize(
    ("query", "found"),
    [
        *((word, [0]) for word in ("KOLN", "ko\u0308ln", "東京", "ai köln")),
        *((word, [1]) for word in ("%", "_", "\\", "c:\\T", "!", "0% A_")),
        ("📦", [2]),
        ("car red", [4, 5]),
        *((phrase, [5]) for phrase in ('"red car"', "“red car” big", '"RED car')),
        ("red van", []),
        ("' OR 1=1 --", []),
    ],
)
@pytest.mark.sql
def test_search(site, export, query, found):
    site.sql("DELETE FROM flowdrop_session_message")
    site.add_messages([message(2, n, content=text) for n, text in enumerate(TEXTS)])
    assert contents(export("--search", query)) == [TEXTS[n] for n in found]


def test_csv_is_safe_in_a_spreadsheet(site, invoke, tmp_path):
    cells = ["=1+1", "+1", "-1", "@a", "\tb", "\rc", "\nd"]
    site.add_session(7, RITA, name="=name")
    site.add_messages(
        [message(7, n, content=text) for n, text in enumerate([*cells, 'é,"x"\r\ny'])]
    )
    done = invoke("export", "--user=rita", "--output", tmp_path / "out.csv", "--json")
    assert json.loads(done.stdout) == {"command": "export", "sessions": 1, "messages": 8}
    data = (tmp_path / "out.csv").read_bytes()
    rows = list(csv.DictReader(io.StringIO(data.decode("utf-8-sig"), newline="")))
    assert data.startswith(codecs.BOM_UTF8)
    assert contents(rows) == [*(f"'{cell}" for cell in cells), 'é,"x"\r\ny']
    assert (rows[0]["sessionName"], rows[0]["sessionId"]) == ("'=name", session_uuid(7))
    assert (tmp_path / "out.csv").stat().st_mode & 0o777 == 0o600


def test_a_failure_leaves_the_old_file_and_an_audit_line(invoke, tmp_path, monkeypatch):
    def fail_later(store, ids):
        yield from load_messages(store, ids[:2])
        raise DatabaseError("gone")

    monkeypatch.setattr("app.history.selection.load_messages", fail_later)
    (tmp_path / "out").write_text("before")
    done = invoke("export", "--output", tmp_path / "out")
    assert (done.exit_code, '"rows":2,"complete":false' in done.stderr) == (1, True)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"out": "before"}
    assert "Cannot write" in invoke("export", "--output", tmp_path / "no" / "out").stderr


def test_the_audit_line_has_no_search_words(invoke):
    said = invoke("export", "--search=order 4711", "--user=alice").stderr
    record = json.loads(said.splitlines()[0])
    assert (record["event"], record["rows"]) == ("exported", 1)
    assert record["filters"] == {"owner": 2, "search_words": 2}
    assert record["operator"]


@pytest.mark.parametrize("name", ["a.xlsx", "a.XLS", "a.pdf", "a.csv.gz", "a.parquet"])
def test_a_name_that_promises_another_format_is_refused(run, tmp_path, name):
    status, said = run("export", "--output", tmp_path / name)
    assert (status, "jsonl and csv" in said, list(tmp_path.iterdir())) == (2, True, [])


def test_no_reader_splits_a_line(site, invoke):
    content = "a\u2028b\u2029c\x85d\x0b\x0c\x1c\r\n\\\u2028é"
    site.add_session(7, RITA, name=content)
    site.add_message(7, 1, content=content, metadata={content: 1})
    (line,) = invoke("export", "--user=rita").stdout_bytes.decode().splitlines()
    assert json.loads(line)["content"] == json.loads(line)["sessionName"] == content


def test_what_excel_would_cut_gets_a_warning(site, invoke, monkeypatch):
    site.add_session(7, RITA)
    site.add_message(7, 1, content="é" * 32_767)
    assert "Warning" not in invoke("export", "--user=rita", "--format=csv").stderr
    site.add_messages([message(7, 2, content=text) for text in ("x" * 32_768, "📦" * 16_384)])
    monkeypatch.setattr("app.cli.export.EXCEL_ROWS", 2)
    done = invoke("export", "--user=rita", "--format=csv")
    assert "32,767 characters of a cell. Longer cells in this export: 2." in done.stderr
    assert "only the first 2 messages" in done.stderr
    assert (done.exit_code, "x" * 32_768 in done.stdout) == (0, True)
    assert "Warning" not in invoke("export", "--user=rita").stderr


@pytest.mark.parametrize("pad", ["x", "é"])
def test_search_finds_a_row_above_max_allowed_packet(own_site, export, cleanup, pad):
    own_site.add_message(2, 1, content=pad * 2**21 + " Needle Koln")
    before = own_site.value("SELECT @@global.max_allowed_packet")
    cleanup.callback(own_site.sql, f"SET GLOBAL max_allowed_packet = {before}")
    own_site.sql(f"SET GLOBAL max_allowed_packet = {2**20}")
    for word in ("needle", "NEEDLE köln"):
        assert len(export("--search", word, database_url=own_site.url)[0]["content"]) > 2**21


def test_a_file_system_without_unnamed_files(invoke, tmp_path, monkeypatch):
    monkeypatch.delattr(os, "O_TMPFILE", raising=False)
    assert invoke("export", "--output", tmp_path / "out").exit_code == 0
    assert [(p.name, p.stat().st_mode & 0o777) for p in tmp_path.iterdir()] == [("out", 0o600)]


def test_an_account_named_as_a_page_shows_a_visitor_wins(site, export):
    site.sql(f"UPDATE users_field_data SET name = 'anonymous' WHERE uid = {BOB}")
    assert {row["owner"]["uid"] for row in export("--user=anonymous")} == {BOB}


def test_a_misleading_name_with_a_format_is_warned_of_and_a_folder_refused(invoke, tmp_path):
    done = invoke("export", "--format=csv", "--output", tmp_path / "a.xlsx")
    assert (done.exit_code, "gets plain csv" in done.stderr) == (0, True)
    assert invoke("export", f"--output={tmp_path}/new/").exit_code == 2
    assert [path.name for path in tmp_path.iterdir()] == ["a.xlsx"]
