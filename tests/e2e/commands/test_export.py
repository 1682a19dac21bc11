"""`export` in a shell, and under signals."""

import json
import resource
import signal
import subprocess
from pathlib import Path

import pytest

from tests.support.drupal import BOB, message
from tests.support.processes import COMMAND, environment, eventually, start_command


@pytest.fixture
def shell(site_settings, tmp_path):
    """Runs a line in which `sidecar` is the command."""

    def shell(line, **options):
        script = f'sidecar() {{ {COMMAND} "$@"; }}; {line}'
        options |= {"cwd": tmp_path, "capture_output": True, "env": environment(**site_settings)}
        return subprocess.run(["bash", "-c", script], check=False, **options)

    return shell


@pytest.mark.parametrize("output", ["/dev/stdout >>", "/dev/fd/3 3>>", "archive >>"])
def test_a_redirection_appends(shell, tmp_path, output):
    (tmp_path / "archive").write_text('{"content": "Earlier"}\n')
    assert shell(f"sidecar export --user bob --output {output} archive").returncode == 0
    rows = map(json.loads, (tmp_path / "archive").read_text().splitlines())
    assert [row["content"] for row in rows] == [
        "Earlier",
        *(f"Private to bob {n}" for n in range(1, 5)),
    ]


@pytest.mark.parametrize("output", [">", "--output", "--output /dev/stdout >"])
def test_a_disk_that_fills_during_the_last_row_is_a_failure(shell, invoke, tmp_path, output):
    room = len(invoke("export").stdout_bytes) - 5
    done = shell(
        f"PYTHONUNBUFFERED=1 PYTHONDONTWRITEBYTECODE=1 sidecar export {output} out",
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room)),
    )
    assert (done.returncode, b'"complete":false' in done.stderr) == (1, True)
    assert done.stderr.endswith(b"File too large.\n")
    assert len(list(tmp_path.iterdir())) == (output != "--output")


def test_a_name_that_the_terminal_cannot_show(site, shell):
    site.sql(f"UPDATE users_field_data SET name = '李雷' WHERE uid = {BOB}")
    done = shell("PYTHONIOENCODING=latin-1 sidecar erase --user 李雷")
    assert (done.returncode, rb'user 3 ("\u674e\u96f7")' in done.stdout) == (3, True)
    done = shell("LC_ALL=C PYTHONCOERCECLOCALE=0 PYTHONUTF8=0 sidecar export --user 李雷")
    assert json.loads(done.stdout.splitlines()[0])["owner"]["name"] == "李雷"


@pytest.mark.parametrize("stop", [signal.SIGHUP, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_leaves_no_text_behind(site, site_settings, tmp_path, stop):
    site.add_messages([message(6, number, content="x" * 500) for number in range(8000)])
    with start_command(["export", f"--output={tmp_path}/out"], site_settings) as process:
        descriptors = Path(f"/proc/{process.pid}/fd")
        eventually(
            lambda: any(
                tmp_path in each.readlink().parents and each.stat().st_size
                for each in descriptors.iterdir()
            )
        )
        process.send_signal(stop)
        assert ('"complete":false' in process.stderr.read()) == (stop != signal.SIGKILL)
    assert (process.returncode != 0, list(tmp_path.iterdir())) == (True, [])
