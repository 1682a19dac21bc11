"""Runs the shell lines of an installation's README.txt, with /etc moved into a scratch folder."""

import re
import subprocess

import pytest

from tests.support.installation import contents, described

# systemctl and the rest need a whole machine. These record their arguments.
PRELUDE = """
for name in systemctl mysql a2enmod apachectl journalctl; do
    eval "$name() { echo $name \\"\\$@\\" >>calls; }"
done
"""


@pytest.fixture
def shell(init, out, machine, program):
    for folder in ("nginx/conf.d", "apache2/conf-enabled"):
        (machine / "etc" / folder).mkdir(parents=True)
    nginx = machine / "etc/nginx"
    (nginx / "fastcgi_params").touch()
    (nginx / "site").touch()
    paths = "".join(
        f"{name}_temp_path {machine}/{name};"
        for name in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    (nginx / "nginx.conf").write_text(
        f"pid {machine}/pid; events {{}} http {{ {paths} access_log off; include conf.d/*.conf;"
        f" server {{ listen unix:{machine}/socket; include site; }} }}"
    )
    init(described(), "--retention=30")
    readme = (out / "README.txt").read_text().replace(" /etc/", f" {machine}/etc/")
    test = f"{program('nginx')} -t -e stderr -c {nginx}/nginx.conf"

    def shell(section):
        """Runs a section. Returns whether nginx's configuration loaded after every line."""
        text = re.search(rf"^{section}\n(.*?)(?=^[A-Z ]{{7,}}$|\Z)", readme, re.M | re.S)[1]
        loaded = []
        for line in re.findall(r"^ {5}(\S.*\n(?: {7}.*\n)*(?: {5}\)\n)?)", text, re.M):
            if line.startswith("include"):
                (nginx / "site").write_text(line)
            elif not line.startswith(("read ", "(set -a", "Include")):
                script = f"{PRELUDE}nginx() {{ {test} $1; }}\n{line}"
                subprocess.run(["bash", "-c", script], cwd=machine, capture_output=True)
            loaded.append(subprocess.run(test.split(), capture_output=True).returncode == 0)
        return loaded

    return shell


def test_install_roll_back_and_uninstall(shell, out, machine):
    before = contents(machine / "etc")
    assert all(shell("INSTALL"))
    assert len(contents(machine / "etc")) == len(before) + 5

    assert all(shell("UNINSTALL"))  # Too early: the include line is still there.
    assert (out / "nginx/flowdrop-server.conf").exists()

    (machine / "etc/nginx/site").rename(machine / "elsewhere")
    (machine / "etc/nginx/site").write_text(f"include {machine}/elsewhere;")
    assert all(shell("UNINSTALL"))
    assert (out / "nginx/flowdrop-server.conf").exists()

    (machine / "etc/nginx/site").write_text("")
    assert all(shell("ROLL BACK") + shell("UNINSTALL"))
    assert (out.exists(), contents(machine / "etc")) == (False, before)
    calls = (machine / "calls").read_text()
    enabled = set(re.findall(r"systemctl enable (?:--now )?(\S+)", calls))
    assert len(enabled) == 2
    assert enabled == set(re.findall(r"systemctl disable --now (\S+)", calls))


def test_a_link_that_nginx_refuses_is_taken_out_again(shell, out, machine):
    (machine / "etc/nginx/conf.d/zone.conf").write_text("map_hash_bucket_size 128;")
    readme = (out / "README.txt").read_text()
    assert shell("INSTALL")[:8].count(False) == 1
    assert [path.name for path in (machine / "etc/nginx/conf.d").iterdir()] == ["zone.conf"]
    assert "map_hash_* line a duplicate" in readme


def test_systemd_accepts_the_units(init, out, program):
    init(described(), "--retention=30", out=out.with_name("first"), url="https://example.org")
    init(described(), "--retention=30")
    units = [path for path in out.glob("flowdrop-*") if path.suffix != ".env"]
    done = subprocess.run(
        [program("systemd-analyze"), "verify", *units], capture_output=True, text=True
    )
    # It only warns about an unknown key.
    assert (len(units), done.returncode, "flowdrop-" in done.stderr) == (5, 0, False), done.stderr
