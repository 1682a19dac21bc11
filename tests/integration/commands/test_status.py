"""`refresh --check` and `doctor --config` cover the units and the running service."""

import re
import shutil

import pytest

from app.auth.confirm.client import Reply
from app.install import status
from tests.support.drupal import OAUTH_KEY
from tests.support.installation import append, as_systemd_runs, commands, described


@pytest.fixture
def description(tmp_path):
    (tmp_path / "jwt.key").write_text("k" * 64)
    jwt = {"algorithm": "HS256", "file": str(tmp_path / "jwt.key")}
    cors = {"origins": [], "origin_patterns": ["#^https://a#i"], "credentials": True}
    description = described(
        oauth_public_key=str(OAUTH_KEY),
        jwt=jwt | {"base64_encoded": False, "strip_line_breaks": True},
        auth_providers=dict.fromkeys(("cookie", "oauth2", "jwt_auth"), True),
        cors=cors,
    )
    for route in description["routes"]:
        route["auth"] = None
    return description


@pytest.fixture
def follow(systemd, make_client, monkeypatch, tmp_path):
    """Runs the printed steps that install units and restart the service, which runs in process."""
    services = {}

    def ask_health(address):
        if address not in services:
            return Reply(0)
        response = services[address].request("/healthz")
        return Reply(response.status_code, list(response.headers))

    def follow(said):
        for words in map(str.split, commands(said)):
            if words[0] == "cp":
                for source in words[1:-1]:
                    shutil.copy(source, systemd / words[-1].removeprefix("/etc/systemd/system/"))
            elif words[:2] == ["systemctl", "restart"]:
                arguments, variables = as_systemd_runs(
                    systemd / f"{words[2]}.service", tmp_path / "credentials"
                )
                settings = {k.removeprefix("FLOWDROP_").lower(): v for k, v in variables.items()}
                services.clear()
                services[arguments[-1]] = make_client(**{"drupal_url": ""} | settings)

    monkeypatch.setattr(status, "ask_health", ask_health)
    return follow


def verbs(said):
    return " ".join(re.findall(r"^ {5}(?:systemctl )?(cp|restart|enable|disable)", said, re.M))


@pytest.mark.parametrize(
    ("option", "problem", "steps"),
    [
        ("--sidecar=127.0.0.1:9", "No sidecar answers at 127.0.0.1:9", "cp restart"),
        ("--new-password", "runs with other settings", "restart"),
        ("--history-pages", "runs with other settings", "restart"),
        ("--columns=message.node_id=none", "runs with other settings", "restart"),
        ("--retention=365", "prune.service differs from", "cp enable"),
        ("--keep-runs", "prune.service differs from", "cp enable"),
    ],
)
def test_a_step_is_printed_until_it_has_been_run(
    init, refresh, follow, description, option, problem, steps
):
    follow(init(description, "--retention=30")[1])
    code, said = refresh(description, "--check")
    assert (code, "not installed" in said) == (0, False), said
    assert verbs(refresh(description, option)[1]) == steps
    code, said = refresh(description, "--check")
    assert (code, problem in said) == (1, True), said
    said = refresh(description)[1]
    assert verbs(said) == steps
    if "restart" in steps:  # A restart alone would fail on a new password, or miss a new port.
        assert commands(said)[0].startswith("mysql")
        assert "reload nginx" in said
    follow(said)
    assert refresh(description, "--check")[0] == 0


@pytest.mark.parametrize(
    ("name", "text", "problem"),
    [
        ("out/flowdrop-sidecar.env", "FLOWDROP_POOL_SIZE=4\n", "runs with other settings"),
        ("out/flowdrop-sidecar.env", "FLOWDROP_POOL_SIZE=many\n", "must be a whole number"),
        ("out/flowdrop-sidecar.env", "export FLOWDROP_POOL_SIZE=4\n", "line 5: systemd skips"),
        ("jwt.key", "rotated", "runs with other settings"),
    ],
)
def test_a_change_outside_refresh_is_seen(
    init, refresh, run, follow, description, out, tmp_path, name, text, problem
):
    follow(init(description)[1])
    append(out / "flowdrop-sidecar.env", "# A comment needs no restart.\n" * (name == "jwt.key"))
    assert "The running sidecar has these settings" in run("doctor", "--config", out)[1]
    append(tmp_path / name, text)
    for code, said in (refresh(description, "--check"), run("doctor", "--config", out)):
        assert (code, problem in said) == (1, True), said


def test_prune_units_must_be_installed_only_while_retention_is_on(
    init, refresh, follow, description, out
):
    follow(init(description)[1])
    said = refresh(description, "--retention=30")[1]
    assert "so nothing is pruned" in refresh(description, "--check")[1]
    assert commands(refresh(description)[1]) == commands(said)
    follow(said)
    for _ in range(2):
        assert verbs(refresh(description, "--retention=off")[1]) == "disable"
    assert refresh(description, "--check")[0] == 1
    assert "-prune.timer" in (out / "README.txt").read_text().partition("UNINSTALL")[2]


def test_a_sidecar_of_an_earlier_release_is_behind(init, refresh, description, monkeypatch):
    init(description)
    assert "only the folder was checked" in refresh(description, "--check")[1]
    monkeypatch.setattr(status, "ask_health", lambda _: Reply(200, [("X-FlowDrop-Sidecar", "0.3")]))
    code, said = refresh(description, "--check")
    assert (code, "another release" in said) == (1, True)


def test_the_steps_say_which_nightly_command_they_replace(
    init, refresh, follow, description, systemd
):
    follow(init(description, "--retention=30")[1])
    (unit,) = systemd.glob("*-prune.service")
    unit.write_text(unit.read_text().replace("than 30", "than 365 --workflow faq"))
    assert "runs `prune --older-than 365 --workflow faq --yes`" in refresh(description)[1]
