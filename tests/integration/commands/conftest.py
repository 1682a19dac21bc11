import json

import pytest

from app.cli.init import drupal_url, neighbours
from tests.support.installation import URL


@pytest.fixture(autouse=True)
def machine(tmp_path_factory, monkeypatch):
    """Stands for the root of the file system, so that `init` sees no unit or proxy of this one."""
    root = tmp_path_factory.mktemp("root")
    (root / "etc/systemd/system").mkdir(parents=True)
    monkeypatch.setattr(neighbours, "UNIT_FOLDER", root / "etc/systemd/system")
    monkeypatch.setattr(drupal_url, "serves_site", lambda *_: False)
    return root


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def init(run, out):
    def init(description, *more, url=URL, out=out):
        typed = "A notice from the site\n" + json.dumps(description)
        return run("init", "--from=-", f"--url={url}", f"--out={out}", *more, typed=typed)

    return init


@pytest.fixture
def refresh(run, out):
    def refresh(description, *more, out=out):
        return run("refresh", out, "--from=-", *more, typed=json.dumps(description))

    return refresh
