import csv
import io
import re

import pytest

from tests.support.drupal import message

NOON = 1772452800  # 2 March 2026, in UTC.


def test_empty_days_are_listed_and_an_empty_period_is_explained(get):
    assert get("/usage?from=2026-01-10&to=2026-01-19").count('<th scope="row">Sun ') == 2
    assert "no message in this period" in get("/usage?from=2020-01-01&to=2020-01-01")


def test_the_tables_download_as_csv(site, get):
    site.add_session(7, workflow_id="=bot")
    for n, seconds in enumerate((1, 2, 5, 40)):
        site.add_message(7, 2 * n, role="user", timestamp=NOON + 100 * n)
        site.add_message(7, 2 * n + 1, timestamp=NOON + 100 * n + seconds)
    path = "/usage/download?from=2026-03-01&to=2026-03-02"
    assert get(path).splitlines() == [
        "\ufeffday,conversations,people,turns,answered,failed,unanswered,waiting,helpful,unhelpful,"
        "medianSeconds,p95Seconds",
        "2026-03-01,0,0,0,0,0,0,0,0,0,,",
        "2026-03-02,1,1,4,4,0,0,0,0,0,3.5,40",
    ]
    assert [row[:2] for row in csv.reader(io.StringIO(get(f"{path}&by=workflow")))][1:] == [
        ["'=bot", "1"]
    ]


def test_a_past_periods_trend_names_its_own_days(site, get):
    site.add_messages([message(2, n, timestamp=NOON - 86400 * n) for n in range(14)])
    assert "in the 7 days to 2 Mar, against" in get("/usage?from=2026-02-10&to=2026-03-02")


@pytest.mark.sql
def test_people_are_paged_with_the_busiest_first(get, monkeypatch):
    monkeypatch.setattr("app.history.usage.PEOPLE_PER_PAGE", 1)
    path = "/people?from=2026-01-01&to=2026-01-31"
    assert ">alice<" in get(path)
    assert ">bob<" in get(f"{path}&page=2")
    assert "ends on page 2" in get(f"{path}&page=3", status=404)


def test_days_of_two_years_are_told_apart(get):
    page = get("/usage?from=2025-12-29&to=2026-12-29")
    assert re.findall(r'"row">(\w+ 29 Dec[^<]*)', page) == ["Tue 29 Dec 2026", "Mon 29 Dec 2025"]
