"""Runs the shell lines of an installation's README.txt, with /etc moved into a scratch folder."""

import re
import shlex
import subprocess

import pytest

from app.install import web_server
from app.install.web_server import ask_site
from tests.support.installation import commands, contents, described, described_on
from tests.support.replay import Replay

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
            elif not line.startswith(("read ", "Include")) and " --config " not in line:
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
    init(described(), "--retention=30", "--keep-runs")
    units = [path for path in out.glob("flowdrop-*") if path.suffix != ".env"]
    done = subprocess.run(
        [program("systemd-analyze"), "verify", *units], capture_output=True, text=True
    )
    # It only warns about an unknown key.
    assert (len(units), done.returncode, "flowdrop-" in done.stderr) == (3, 0, False), done.stderr


def proxies_in(text):
    return {proxy for proxy in ("nginx", "apache2") if f"systemctl reload {proxy}" in text}


@pytest.mark.parametrize(
    ("folders", "options", "expected"),
    [
        ([], [], {"nginx", "apache2"}),
        (["nginx/conf.d", "apache2/conf-enabled"], [], {"nginx", "apache2"}),
        (["nginx/conf.d"], [], {"nginx"}),
        (["apache2/conf-enabled"], [], {"apache2"}),
        (["nginx/conf.d"], ["--proxy=Apache"], {"apache2"}),
    ],
)
def test_a_site_gets_its_own_proxys_steps(init, refresh, out, machine, folders, options, expected):
    for folder in folders:
        (machine / "etc" / folder).mkdir(parents=True)
    texts = [init(described(), *options)[1], refresh(described(), "--history-pages")[1]]
    assert list(map(proxies_in, [*texts, (out / "README.txt").read_text()])) == [expected] * 3


def test_the_proxy_is_known_by_its_link(init, refresh, out, machine):
    link = re.search(r"ln -sf (\S+) /(etc/apache2\S+)", init(described())[1])
    for folder in ("nginx/conf.d", "apache2/conf-enabled"):
        (machine / "etc" / folder).mkdir(parents=True)
    (machine / link[2]).symlink_to(link[1])
    assert proxies_in(refresh(described(), "--history-pages")[1]) == {"apache2"}


def test_the_proxy_is_known_by_its_answer(init, monkeypatch):
    monkeypatch.setattr(web_server, "ask_site", ask_site)
    with Replay(lambda *_: 302, {"Server": "nginx/1.22.1"}) as proxy:
        assert proxies_in(init(described(), url=proxy.url)[1]) == {"nginx"}


@pytest.mark.server
def test_the_uninstall_drops_the_advised_index(site, init, out, run):
    init(described_on(site))
    site.sql(re.search("ALTER TABLE .*", run("doctor")[1])[0])
    (step,) = (line for line in commands((out / "README.txt").read_text()) if "INDEX" in line)
    site.sql(shlex.split(step)[2])
    assert "No index" in run("doctor")[1]
