import shutil
import sys

from tests.support.drupal import headers, session_uuid
from tests.support.processes import ROOT


def test_the_pages_outlast_the_replacement_of_their_files(serve, tmp_path, monkeypatch):
    code = tmp_path / "code"
    shutil.copytree(ROOT / "app", code / "app")
    monkeypatch.setenv("PYTHONPATH", str(code))
    command = [sys.executable, "-P", "-c", "from app.cli import main; main()", "serve"]
    sidecar = serve(command=command, history_pages="true")
    for path in (code / "app/pages/templates").iterdir():
        path.write_text("{{ a_value_of_the_next_release }}")
    (code / "app/pages/style.css").unlink()
    for path in ("/", "/turns", "/usage", f"/sessions/{session_uuid(1)}", "/style.css"):
        assert sidecar.fetch(f"/flowdrop-history{path}", headers("rita")).status == 200
