"""`init` and `refresh`, killed between any two of their changes to the folder."""

import shutil
from pathlib import Path

import pytest

from tests.support.installation import commands, contents, described, password, variables_in


@pytest.fixture
def moments(out, tmp_path, monkeypatch):
    """Runs a command, and then leaves `out` as a kill would have, at each moment in turn."""

    def moments(command):
        copies = []

        def watched(real):
            def step(path, *arguments):
                result = real(path, *arguments)
                copies.append(shutil.copytree(out, tmp_path / f"moments/{len(copies)}/out"))
                return result

            return step

        with monkeypatch.context() as patch:
            for name in ("write_bytes", "write_text", "replace"):
                patch.setattr(Path, name, watched(getattr(Path, name)))
            assert command()[0] == 0
        for copy in copies:
            shutil.rmtree(out)
            yield copy.rename(out)

    return moments


def test_a_killed_refresh_is_undone_or_finished(init, refresh, out, moments):
    init(described())
    before, old = contents(out), password(out)
    outcomes = set()
    for _ in moments(lambda: refresh(described(), "--new-password", "--history-pages")):
        left = contents(out)
        status = refresh(described(), "--check")[0]
        assert contents(out) == left
        said = refresh(described())[1]
        outcomes.add(status)
        if status == 0:
            assert contents(out) == before
            continue
        assert {"mysql", "systemctl", "nginx"} <= {line.split()[0] for line in commands(said)}
        after = contents(out)
        assert password(out).encode() in after["account.sql"]
        assert b"flowdrop-history" in after["nginx/flowdrop-http.conf"]
        assert [name for name in after if old.encode() in after[name] or "/." in f"/{name}"] == []
    assert outcomes == {0, 1}


def test_a_killed_init_can_be_finished(init, refresh, out, moments):
    outcomes = set()
    for _ in moments(lambda: init(described())):
        status, said = init(described())
        outcomes.add(status)
        if status:
            assert f"refresh {out}`" in said
            assert "follow README.txt" in refresh(described())[1]
        assert variables_in(out).keys() == {"database_url", "site_file"}
        assert refresh(described(), "--check")[0] == 0
    assert outcomes == {0, 1}
