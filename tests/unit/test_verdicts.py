"""What Drupal's answer means, and how it differs from the sidecar's."""

import copy

import pytest

from app.auth.confirm.client import Reply
from app.auth.confirm.differences import Severity, differences
from app.auth.confirm.verdicts import read_verdict

ROW = {"id": "a", "content": "Hi", "nodeId": "n", "metadata": {"a": 1}, "toolArtifacts": [1]}
PAGE = {"success": True, "data": [ROW, ROW | {"id": "b"}], "hasMore": False}


@pytest.mark.parametrize(
    ("reply", "kind"),
    [
        (Reply(200, body=b'{"success":true,"data":[]}'), "confirmed"),
        *((Reply(n), "refused") for n in (204, 301, 302, 400, 401, 403, 404, 409, 410, 418)),
        (Reply(200, body=b"<form>Log in</form>"), "refused"),
        (Reply(200, body=b'{"success":false,"data":[]}'), "refused"),
        (Reply(200, body=b'{"success":true,"data":{}}'), "refused"),
        *((Reply(n), "failed") for n in (408, 429, 500, 503)),
    ],
)
def test_what_an_answer_means(reply, kind):
    assert read_verdict(reply)[0].kind == kind


def real_differences(alter):
    theirs = copy.deepcopy(PAGE)
    alter(theirs)
    found = differences(theirs, PAGE, frozenset())
    return {(d.key, d.note, d.is_hidden_by_drupal) for d in found if d.severity is Severity.REAL}


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"content": "[removed]"}, ("data.content", "another value", True)),
        ({"metadata": {}}, ("data.metadata.a", "only from the sidecar", True)),
        ({"toolArtifacts": []}, ("data.toolArtifacts", "another value", True)),
        ({"nodeId": "other"}, ("data.nodeId", "another value", False)),
        ({"tags": [{"id": "a", "label": "b"}]}, ("data.tags", "only from Drupal", False)),
        (
            {"metadata": {"a": 1, "A user's words": 1}},
            ("data.metadata.(other key)", "only from Drupal", False),
        ),
    ],
)
def test_a_difference_in_a_row(change, expected):
    assert real_differences(lambda page: page["data"][0].update(change)) == {expected}


@pytest.mark.parametrize(
    ("alter", "expected"),
    [
        (lambda page: page.update(hasMore=0), ("hasMore", "another value", False)),
        (lambda page: page.update(cursor=1), ("cursor", "only from Drupal", False)),
        (lambda page: page["data"].pop(), ("data", "only from the sidecar", True)),
        (lambda page: page["data"].append({"id": "c"}), ("data", "only from Drupal", False)),
        (lambda page: page["data"].append(7), ("data", "another order, or repeated rows", False)),
        (lambda page: page["data"].reverse(), ("data", "another order, or repeated rows", False)),
    ],
)
def test_a_difference_in_the_envelope(alter, expected):
    assert real_differences(alter) == {expected}


def test_a_key_that_only_the_sidecar_publishes_counts_as_hidden():
    assert real_differences(lambda page: page["data"][0].pop("toolArtifacts")) == {
        ("data.toolArtifacts", "only from the sidecar", True)
    }
