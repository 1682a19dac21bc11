import json
import shlex
import shutil
import subprocess
import sys

import pytest

from tests.support import contract
from tests.support.drupal import headers, messages_path
from tests.support.processes import BIN, COMMAND, ROOT, Sidecar, environment, eventually, free_port

GUNICORN = (str(BIN / "gunicorn"), "--no-control-socket", "wsgi:app")


def refused_start(command, **settings):
    command = [*command, f"--bind=127.0.0.1:{free_port()}"]
    done = subprocess.run(
        command, env=environment(**settings), capture_output=True, text=True, timeout=60
    )
    assert done.returncode != 0
    assert "Traceback" not in done.stderr
    return done.stderr


@pytest.mark.parametrize("command", [(COMMAND, "serve"), GUNICORN], ids=["serve", "gunicorn"])
def test_bad_settings_stop_the_start_with_one_message(command):
    said = refused_start(command, proxy_hops="two", super_user="perhaps")
    for name in ("FLOWDROP_DATABASE_URL", "FLOWDROP_PROXY_HOPS", "FLOWDROP_SUPER_USER"):
        assert said.count(name) == 1


def test_a_wrong_layout_stops_the_start(site):
    said = refused_start((COMMAND, "serve"), database_url=site.url, columns="session.uid=owner")
    assert "session.uid=COLUMN" in said


@pytest.mark.server
@pytest.mark.sql
def test_a_wrong_password_stops_the_start_and_is_not_shown(site):
    url = site.account("SELECT ON *", password="right").replace(":right@", ":hunter2@")
    said = refused_start((COMMAND, "serve"), database_url=url)
    assert "Access denied" in said
    assert "hunter2" not in said


def test_plain_gunicorn_serves_too(serve):
    assert serve(command=GUNICORN).fetch(messages_path(1), headers("alice")).status == 200


def test_the_demos_curl_line_works_and_nothing_is_left_behind(tmp_path, program):
    program("curl")
    with Sidecar(tmp_path, (COMMAND, "demo"), table_prefix="of_another_site_") as demo:
        line = next(line for line in demo.log.splitlines() if "latest" in line)

        def poll():
            return json.loads(subprocess.check_output([*shlex.split(line), "-sS"]))

        page = poll()
        contract.check(page)
        assert any({"hierarchy", "tags"} <= set(row) for row in page["data"])
        eventually(lambda: len(poll()["data"]) > len(page["data"]))
        watch = next(line for line in demo.log.splitlines() if "curl -N" in line)
        with subprocess.Popen([*shlex.split(watch), "-sS"], stdout=subprocess.PIPE) as curl:
            ids = (line for line in curl.stdout if line.startswith(b"id:"))
            assert next(ids) != next(ids)
            assert demo.stop() == 0
    assert list(tmp_path.iterdir()) == [demo.log_path]


def test_the_wheel_serves_from_outside_the_checkout(tmp_path, serve):
    source, target = tmp_path / "source", tmp_path / "installed"
    shutil.copytree(ROOT, source, ignore=shutil.ignore_patterns(".*", "build", "*.egg-info"))
    install = [sys.executable, "-m", "pip", "install", "--no-deps", "--target", target, source]
    subprocess.run(install, check=True, capture_output=True)
    (tmp_path / "app").mkdir()
    (tmp_path / "app" / "__init__.py").write_text("raise SystemExit('not the sidecar')")

    for path in (path for top in ("app", "db", "schemas") for path in (ROOT / top).rglob("*.*")):
        if path.suffix != ".pyc":
            assert (target / path.relative_to(ROOT)).exists()
    assert (target / "wsgi.py").exists()
    assert not (target / "tests").exists()
    command = ("env", f"PYTHONPATH={target}", str(target / "bin" / "flowdrop-sidecar"), "serve")
    assert serve(command=command).fetch(messages_path(1), headers("alice")).status == 200
