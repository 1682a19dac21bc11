"""What the released commands print for programs: exports, receipts and `init`'s folder."""

import json

from tests.compat.test_installed import RELEASED
from tests.support.drupal import SITE, session_uuid

ROW = "id sessionId role content timestamp status sequenceNumber nodeId metadata"
COLUMNS = (
    "workflow,sessionId,sessionName,ownerUid,ownerName,id,role,content,timestamp,status,"
    "sequenceNumber,nodeId,metadata,hierarchy,tags,display,toolArtifacts,origin,parentMessageId,"
    "executionId,rootPipelineId,parentPipelineId"
)
SKIPPED = {"sessionId": session_uuid(6), "reason": "running"}


def test_an_exports_keys_and_columns(invoke, tmp_path):
    row = json.loads(invoke("export", "--user=bob").stdout.splitlines()[0])
    assert list(row) == [*ROW.split(), "workflow", "sessionName", "owner"]
    assert row["owner"] == {"uid": 3, "name": "bob"}
    assert invoke("export", "--format=csv").stdout.startswith(f"\ufeff{COLUMNS}")
    receipt = json.loads(invoke("export", "--json", "--output", tmp_path / "all.jsonl").stdout)
    assert receipt.items() >= {"command": "export", "sessions": 5, "messages": 137}.items()


def test_the_receipts_of_prune_and_erase(site, invoke):
    user = {"uid": 2, "name": "alice"}
    for command, status, expected in (
        ("prune --older-than=1", 0, {"dryRun": True, "sessions": 6, "messages": 137}),
        ("erase --user=2 --yes", 3, {"dryRun": False, "user": user, "messages": 128, "run": []}),
    ):
        done = invoke(*command.split(), "--json", write_database_url=site.url)
        receipt = json.loads(done.stdout)
        assert (done.exit_code, receipt["command"]) == (status, command.split()[0])
        assert {key: receipt[key] for key in expected} == expected
        assert "flowdrop_pipeline" in receipt["mayRemainIn"]
    assert [each.items() >= SKIPPED.items() for each in receipt["skipped"]] == [True]


def test_saved_output_of_the_script_gives_the_released_paths(run, tmp_path, machine):
    def paths(folder):
        return {path.relative_to(folder) for path in folder.rglob("*")}

    saved = ("--from", SITE / "described/plain.json")
    options = ("--url=http://127.0.0.1", "--retention=90", "--out", tmp_path)
    assert run("init", *saved, *options)[0] == 0
    gone = {path.name for path in paths(RELEASED / "0.3") - paths(tmp_path)}
    assert gone == {"flowdrop-sidecar-prune@.service", "flowdrop-sidecar-prune@.timer"}
