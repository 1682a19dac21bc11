"""flowise-mcp, a client from PyPI, driven over its own protocol as an agent would."""

import json
import os
import subprocess

from tests.support.drupal import session_uuid
from tests.support.flowise import stored


def test_flowise_mcp_lists_and_deletes(site, serve, program, tmp_path):
    settings = {"FLOWISE_BASE_URL": f"http://127.0.0.1:{serve().port}", "FLOWISE_API_KEY": "bob"}
    settings |= {"FASTMCP_CHECK_FOR_UPDATES": "off", "FASTMCP_SHOW_CLI_BANNER": "false"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "cwd": tmp_path}
    with subprocess.Popen([program("flowise-mcp")], env=os.environ | settings, **pipes) as client:

        def send(method, **fields):
            print(json.dumps({"jsonrpc": "2.0", "method": method, **fields}), file=client.stdin)
            client.stdin.flush()

        def call(tool, **arguments):
            arguments = {"params": {"flow_id": "support_bot", **arguments}}
            send("tools/call", id=tool, params={"name": tool, "arguments": arguments})
            return json.loads(client.stdout.readline())["result"]["content"][0]["text"]

        hello = {"protocolVersion": "2025-06-18", "capabilities": {}}
        send("initialize", id=0, params=hello | {"clientInfo": {"name": "test", "version": "1"}})
        client.stdout.readline()
        send("notifications/initialized")

        rows = json.loads(call("flowise_get_chat_history", response_format="json"))
        assert [row["content"] for row in rows] == [f"Private to bob {n}" for n in range(1, 5)]
        before = stored(site)
        assert "deleted" in call("flowise_delete_chat_history", session_id=session_uuid(4))
        assert stored(site) == before - {row["id"] for row in rows}
        assert "No chat history" in call("flowise_get_chat_history")
