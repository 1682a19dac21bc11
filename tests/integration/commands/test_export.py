import codecs
import csv
import io
import json

import pytest

from db.connection.errors import DatabaseError
from db.flowdrop.messages import load_messages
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


def test_sessions_come_whole_and_in_order(export):
    rows = [(row["sessionId"], row["sequenceNumber"]) for row in export()]
    assert (len(rows), rows) == (137, sorted(rows))


@pytest.mark.parametrize("typed", ["3", " BOB ", "uid:3", "name:bob", "003"])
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
        (["--user=nobody"], "no user's name"),
        (["--user=bób"], "no user's name"),
        (["--user="], "is empty"),
        (["--user=2", "--user=3"], "twice"),
        (["--workflow=suport_bot"], "no workflow's machine name"),
        (["--from=03/04/2026"], "ambiguous"),
        (["--to=4.3.26"], "ambiguous"),
        (["--to=2026-02-30"], "not a date"),
        (["--from=2026-02-02", "--to=2026-02-01"], "later than"),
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

    monkeypatch.setattr("app.services.history.export.load_messages", fail_later)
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
