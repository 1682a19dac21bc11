from urllib.parse import urlencode

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.client import numbers
from tests.support.drupal import message, messages_path
from tests.support.model import page_of

EMPTY = 2
distinct = st.lists(st.integers(1, 80), unique=True, max_size=25)
cursors = st.none() | st.integers(0, 6)


@pytest.fixture(params=["with the index", "without the index"])
def fill(request, site):
    if request.param == "with the index":
        site.add_index()

    def fill(sequence):
        site.sql("DELETE FROM flowdrop_session_message WHERE session_id = :id", id=EMPTY)
        return site.add_messages([message(EMPTY, number) for number in sequence])

    return fill


@given(sequence=distinct, limit=st.integers(1, 30))
def test_paging_forward_yields_each_row_once_and_in_order(client, fill, sequence, limit):
    fill(sequence)
    seen = []
    while True:
        page = client.page(EMPTY, f"limit={limit}" + (f"&since={seen[-1]}" if seen else ""))
        assert page["hasOlder"] == bool(seen)
        assert page["hasMore"] == (len(page["data"]) == limit)
        seen += numbers(page)
        if not page["hasMore"]:
            break
    assert seen == sorted(sequence)


@given(sequence=distinct, limit=st.integers(1, 30))
def test_paging_back_yields_each_row_once_and_in_order(client, fill, sequence, limit):
    fill(sequence)
    seen = []
    while True:
        page = client.page(EMPTY, f"limit={limit}&" + (f"before={seen[0]}" if seen else "latest=1"))
        seen = numbers(page) + seen
        assert page["hasOlder"] == (len(seen) < len(sequence))
        if not page["hasOlder"]:
            break
    assert seen == sorted(sequence)


@given(
    sequence=st.lists(st.none() | st.integers(-1, 5), max_size=10),
    queries=st.lists(
        st.fixed_dictionaries(
            {"limit": st.integers(1, 5), "since": cursors, "before": cursors},
            optional={"latest": st.just(True)},
        ),
        min_size=6,
        max_size=6,
    ),
)
@pytest.mark.sql
def test_ties_and_nulls_page_as_if_null_were_zero(client, fill, sequence, queries):
    stored = zip(fill(sequence), sequence, strict=True)
    rows = [{"id": uuid, "sequenceNumber": number or 0} for uuid, number in stored]
    rows.sort(key=lambda row: row["sequenceNumber"])
    for query in queries:
        page = client.page(EMPTY, urlencode({k: v for k, v in query.items() if v is not None}))
        expected, has_older = page_of(rows, **query)
        assert [row["id"] for row in page["data"]] == [row["id"] for row in expected]
        assert page["hasOlder"] == has_older


def test_each_family_clamps_to_its_own_limit(site, client):
    site.add_messages([message(EMPTY, number) for number in range(1, 511)])
    for group, most in (("", 100), ("/playground", 500)):
        page = client.request(f"{messages_path(EMPTY, group)}?limit={'9' * 50}").json
        assert (len(page["data"]), page["hasMore"]) == (most, True)


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("latest=YES&limit=1", [120]),
        ("latest=On&limit=1", [120]),
        ("latest=maybe&limit=1", [1]),
        ("since=1&since=118", [119, 120]),
        (f"since={'0' * 5000}119", [120]),
        (f"before={'9' * 5000}&limit=1", [120]),
        ("since=119&limit=1.5&colour=%ff", [120]),
    ],
    ids=lambda value: str(value)[:30],
)
def test_no_query_is_refused(client, query, expected):
    assert numbers(client.page(3, query)) == expected


@pytest.mark.sql
def test_a_page_past_the_byte_limit_is_refused_whole(site, make_client):
    site.add_messages([message(EMPTY, n, content="x" * 400_000) for n in (1, 2, 3)])
    site.add_message(EMPTY, 4, content="y" * 3_000_000)
    client = make_client(max_page_mb=1)

    refused = client.request(messages_path(EMPTY))
    assert (refused.status_code, refused.json["code"]) == (500, "PAGE_TOO_LARGE")
    assert "limit=2" in refused.json["error"]

    def lengths(query):
        page = client.page(EMPTY, query)
        return [len(row["content"]) for row in page["data"]], page["hasOlder"]

    assert lengths("limit=2") == ([400_000, 400_000], False)
    assert lengths("before=4&limit=2") == ([400_000, 400_000], True)
    assert lengths("before=3") == ([400_000, 400_000], False)
    assert lengths("since=3") == lengths("latest=1&limit=1") == ([3_000_000], True)
