"""The expected values are those of systemd 252's own parser."""

from pathlib import Path

import pytest

from app.settings import load_settings
from app.settings.environment_file import EnvironmentFile
from tests.support.processes import ROOT


@pytest.mark.parametrize(
    ("text", "variables", "fault"),
    [
        ("A=1\r\n\r\n  B = 'x y' \r\n# C=1\n; D=1", {"A": "1", "B": "x y"}, None),
        ("A=1\nA=2\nB=", {"A": "2", "B": ""}, None),
        ("A='1,\nB=2'\n", {"A": "1,\nB=2"}, None),
        ("A=1,\\\n2", {"A": "1,2"}, None),
        ('A="a\\"b\\n\\$c"', {"A": 'a"b\\n$c'}, None),
        ("A=mysql://u:it's@h/d#pre_", {"A": "mysql://u:it's@h/d#pre_"}, None),
        ("A='pa$word'\n# Caf\udce9", {"A": "pa$word"}, None),
        ("B=1\nexport A=hunter2", {"B": "1"}, "line 2: systemd skips a line that starts with `exp"),
        ("\ufeffA=hunter2\nB=2", {"B": "2"}, "line 1: systemd skips a line that starts with a by"),
        ("\ufeff# Mine\r\nB=2", {"B": "2"}, None),
        ("A: hunter2", {}, "systemd skips this line"),
        ("\xa0A=hunter2", {}, "systemd skips this line"),
        ("set A=hunter2", {}, "systemd skips this line"),
        ("A=hunter2 # why", {"A": "hunter2 # why"}, "keeps the comment as part of A"),
        ("A='hunter2' # why", {"A": "hunter2# why"}, "keeps the comment as part of A"),
        ("A= # why", {"A": "# why"}, "keeps the comment"),
        ("A='hunter2';", {"A": "hunter2;"}, "text after its closing quote"),
        ("A='hunter2\nB=2\n", {"A": "hunter2\nB=2\n"}, "never closed"),
        ("A=hunter2 FLOWDROP_B=2", {"A": "hunter2 FLOWDROP_B=2"}, "the next setting"),
        ('A="${hunter2}"', {"A": "${hunter2}"}, "does not expand"),
        ("# C:\\\nA=1", {}, "skips the line after this comment"),
        ("A=hunter2".encode("utf-16").decode(errors="surrogateescape"), {}, "as UTF-8"),
    ],
)
def test_a_file_is_read_as_systemd_reads_it(text, variables, fault):
    file = EnvironmentFile(Path("x.env"), text)
    assert file.variables == variables
    faults = list(file.faults())
    assert [fault in each and "hunter2" not in each for each in faults] == ([True] if fault else [])


def test_setting_a_variable_leaves_every_other_byte():
    file = EnvironmentFile(Path("x.env"), "# A=0\r\nA=1\r\nB='x\nA=2'\r\nC=3\n# Caf\udce9")
    file.set("A", "new")
    file.set("C", "")
    file.set("D", "a b")
    assert file.text == "# A=0\r\nA='new'\nB='x\nA=2'\r\n# Caf\udce9\nD='a b'\n"


def test_the_example_for_docker_is_complete():
    path = ROOT / "deploy/sidecar.env.example"
    file = EnvironmentFile(path, path.read_text())
    assert (load_settings(file.variables).drupal_url, list(file.faults())) == ("http://web", [])


@pytest.mark.parametrize("prefix", ["export ", "\ufeff"])
@pytest.mark.parametrize(("name", "warns"), [("flowdrop-sidecar.env", True), ("prune.env", False)])
def test_fixing_a_skipped_write_url_would_turn_on_http_delete(prefix, name, warns):
    file = EnvironmentFile(Path(name), f"{prefix}FLOWDROP_WRITE_DATABASE_URL=mysql://u:p@h/d\n")
    assert ["HTTP DELETE" in fault for fault in file.faults()] == [warns]
