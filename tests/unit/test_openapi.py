import re
from contextlib import closing

import pytest

from app.api.openapi import document
from tests.support.client import Client


@pytest.fixture
def app():
    with closing(Client(database_url="mysql://u@h/d")) as client:
        yield client.app


def test_every_api_route_is_in_the_document(app):
    routes = {
        (re.sub(r"<(\w+)>", r"{\1}", rule.rule), method.lower())
        for rule in app.url_map.iter_rules()
        for method in rule.methods - {"HEAD"}
        # A run's routes answer only the proxy, and Drupal gives their content.
        if rule.rule.startswith("/api/") and not rule.endpoint.startswith("pipeline.")
    }
    paths = document(app)["paths"]
    assert routes == {
        (path, verb) for path in paths for verb in paths[path].keys() - {"parameters"}
    }


def test_the_document_suits_a_generator_of_clients(app):
    described = document(app)
    operations = [each for path in described["paths"].values() for each in path.values()]
    ids = [each["operationId"] for each in operations if isinstance(each, dict)]
    assert len(set(ids)) == len(ids)
    stream = described["paths"]["/api/flowdrop/sessions/{session_id}/messages/stream"]["get"]
    events = stream["responses"]["200"]["content"]["text/event-stream"]["schema"]["oneOf"]
    assert [each["$ref"].split("/")[-1] for each in events] == ["PageEvent", "UpdateEvent"]
    role = described["components"]["schemas"]["Message"]["properties"]["role"]
    assert ("`assistant`" in role["description"], "enum" in role) == (True, False)


def test_an_errors_example_is_no_success(app):
    schemas = document(app)["components"]["schemas"]
    for name in ("Error", "FlowiseError"):
        assert schemas[name]["properties"]["success"]["enum"] == [False]
