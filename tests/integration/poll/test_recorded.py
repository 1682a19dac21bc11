import json

import pytest

from tests.support import contract
from tests.support.drupal import ANSWERS

pytestmark = pytest.mark.sql


def test_every_recorded_request_gets_drupals_answer(client, subtests):
    assert len(ANSWERS) == 126
    for answer in ANSWERS:
        with subtests.test(caller=answer["caller"], path=answer["path"]):
            response = client.request(answer["path"], answer["caller"])
            assert response.status_code == answer["status"]
            contract.check(response.json, "page" if "body" in answer else "error")
            if "body" in answer:
                # As text, so that key order counts.
                assert json.dumps(json.loads(response.data)) == json.dumps(answer["body"])
