import json
import resource

from tests.support.drupal import headers, message, session_uuid
from tests.support.processes import memory_mb

COSTLY = [
    ("|a" * 256 + "|\n" + "|-" * 256 + "|\n" + "a\n" * 256 + "\n") * 5,
    f"[a]: https://example.com/{'x' * 3000}\n\n" + "[a] " * 1000,
    *(piece * (8000 // len(piece)) for piece in ("[", "![", "*a", "- ", "> ", "\\[\n", "$a ", "&")),
]


def test_costly_messages_fit_under_a_cap_on_memory(site, serve):
    deep = json.loads("[" * 200 + json.dumps([0] * 5000) + "]" * 200)
    metadata = {"outputs": deep, "toolArtifacts": ["<" * 9000]}
    site.add_messages(
        [message(2, n, content=COSTLY[n % len(COSTLY)], metadata=metadata) for n in range(100)]
    )
    sidecar = serve(history_pages=True)
    assert sidecar.fetch("/flowdrop-history/?q=a", headers("alice")).status == 200
    (worker,) = sidecar.workers
    cap = int(memory_mb(worker, "VmSize") + 100) * 2**20
    resource.prlimit(worker, resource.RLIMIT_AS, (cap, cap))
    reply = sidecar.fetch(f"/flowdrop-history/sessions/{session_uuid(2)}?q=a", headers("alice"))
    assert (reply.status, len(reply.body) < 4_000_000) == (200, True)
    assert b"Shown as typed, since there is too much to format" in reply.body
