import gc
import json
import os
import tempfile
import time
from contextlib import ExitStack, closing, suppress
from functools import lru_cache
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import engine
from playwright.sync_api import sync_playwright
from werkzeug.routing import Rule

from app.auth.confirm.client import Reply
from app.cli import main
from app.install import neighbours, status, web_server
from db.connection import database
from tests.support import proxies
from tests.support.client import Client
from tests.support.drupal import OAUTH_KEY, Drupal
from tests.support.installation import URL
from tests.support.mysqld import find_server, private_server
from tests.support.processes import ForkedSidecar, Sidecar, environment, find_program

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")
# Each try reloads tables, so the default of five minutes would be spent in full.
engine.MAX_SHRINKING_SECONDS = 10

GIVEN_URL = os.environ.get("FLOWDROP_TEST_DATABASE_URL")
NO_SERVER = "no MariaDB or MySQL: install one, or set FLOWDROP_TEST_DATABASE_URL"


def pytest_report_header():
    if GIVEN_URL:
        return "database: a scratch one at FLOWDROP_TEST_DATABASE_URL"
    return f"database: {find_server() or f'SQLite, so some tests are skipped ({NO_SERVER})'}"


def pytest_runtest_setup(item):
    if item.path.parent.name == "unit" and {"loaded_site", "own_server"} & {*item.fixturenames}:
        pytest.fail("a unit test must need no database")
    if item.get_closest_marker("server") and not (GIVEN_URL or find_server()):
        pytest.skip(NO_SERVER)


def pytest_collection_modifyitems(items):
    """A test that needs a server depends on its dialect. End-to-end tests need the mark itself."""
    for item in items:
        needs_server = item.get_closest_marker("server") or "own_site" in item.fixturenames
        if needs_server and item.path.parent.parent.name != "e2e":
            item.add_marker("sql")


@pytest.fixture(scope="session", autouse=True)
def compile_once():
    """Spares each app and command in this process the compiling that a server does only once."""
    compile_builder = Rule._compile_builder

    def compile_on_use(rule, *options):
        return lambda *values, **named: compile_builder(rule, *options)(*values, **named)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(database, "_engine", lru_cache(database._engine))
        patch.setattr(Rule, "_compile_builder", compile_on_use)
        yield


def pytest_collection_finish():
    """Spares the garbage collector the modules and the collected tests, as a worker does."""
    gc.freeze()
    gc.set_threshold(10_000, 20, 100)


def pytest_xdist_auto_num_workers(config):
    """More than the cores, since tests wait for other processes, and end-to-end tests the most."""
    spare = 1 if "tests/e2e" in (config.option.ignore or ()) else 3
    return min(os.cpu_count() + spare, 8)


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="fail a test that would be skipped")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.config.getoption("--no-skips"):
        report.outcome, report.longrepr = "failed", report.longrepr[2]
    return report


@pytest.fixture(scope="session")
def program():
    """Finds an installed program, or skips."""
    return lambda *names: find_program(*names) or pytest.skip(f"{names[0]} is not installed")


@pytest.fixture(scope="session")
def own_server():
    """A server that tests may stop and freeze."""
    if not find_server():
        pytest.skip("this test stops the server, so it needs mariadbd or mysqld installed")
    with private_server(find_server()) as server:
        yield server


@pytest.fixture(scope="session")
def loaded_site(request, tmp_path_factory):
    url = GIVEN_URL or f"sqlite:///{tmp_path_factory.mktemp('site')}/site.db"
    if not GIVEN_URL and find_server():
        url = request.getfixturevalue("own_server").url
    with closing(Drupal(url)) as site:
        site.reader_url = site.url
        if not site.is_sqlite:
            with suppress(pytest.skip.Exception):
                site.reader_url = site.account("SELECT ON *")
        yield site


@pytest.fixture
def site(loaded_site):
    loaded_site.reconnect()
    loaded_site.reset()
    return loaded_site


@pytest.fixture
def own_site(own_server):
    with closing(Drupal(own_server.url)) as site:
        yield site
        if own_server.popen.poll() is not None:
            own_server.start()


@pytest.fixture
def site_settings(site):
    return {"database_url": site.reader_url, "oauth_public_key": OAUTH_KEY}


@pytest.fixture
def site_file(tmp_path):
    """Writes a site file with these keys, and returns its path."""

    def site_file(**keys):
        path = tmp_path / f"site-{len(list(tmp_path.glob('site-*')))}.json"
        path.write_text(json.dumps({"format": 1} | keys))
        return path

    return site_file


@pytest.fixture
def cleanup():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def make_client(site_settings, cleanup):
    return lambda **changes: cleanup.enter_context(closing(Client(**site_settings | changes)))


@pytest.fixture(scope="session")
def shared_clients(loaded_site):
    """The last client of `shared_client`, under its settings."""
    clients = {}
    yield clients
    for client in clients.values():
        client.close()


@pytest.fixture
def shared_client(shared_clients, site_settings):
    """A client that later tests get too, since a new app must compile its routes and statements.

    A test of what an app remembers, other than the site's config, needs `make_client`.
    """
    key = frozenset(site_settings.items())
    if key not in shared_clients:
        while shared_clients:
            shared_clients.popitem()[1].close()
        shared_clients[key] = Client(**site_settings)
    shared_clients[key].forget_config()
    return shared_clients[key]


@pytest.fixture
def client(shared_client):
    return shared_client


@pytest.fixture
def serve(site_settings, cleanup, tmp_path):
    """Starts the server, or a `command` that serves, on the site."""

    def serve(**changes):
        make = Sidecar if "command" in changes else ForkedSidecar
        return cleanup.enter_context(make(tmp_path, **site_settings | changes))

    return serve


@pytest.fixture
def clock(monkeypatch):
    """`clock(seconds)` moves this process's clocks forward."""
    offset = [0.0]
    real_time, real_monotonic = time.time, time.monotonic
    monkeypatch.setattr(time, "time", lambda: real_time() + offset[0])
    monkeypatch.setattr(time, "monotonic", lambda: real_monotonic() + offset[0])

    def advance(seconds):
        offset[0] += seconds

    return advance


@pytest.fixture(scope="session")
def browser(program):
    options = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
    options += "--disable-gpu", "--enable-bfcache"
    path = program("chromium-headless-shell", "chromium", "chromium-browser", "google-chrome")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=path,
            args=options,
            ignore_default_args=["--disable-back-forward-cache"],
        )
        yield browser
        browser.close()


@pytest.fixture
def browser_page(browser):
    """A page with cookies and a cache of its own."""
    with browser.new_context() as context:
        yield context.new_page()


@pytest.fixture(params=["nginx", "apache2"])
def kind(request):
    return request.param


@pytest.fixture
def start_proxy(kind, program, cleanup):
    """Starts the proxy in front of some sidecars. `server` has the site's own settings."""

    def start_proxy(*sidecars, second_site=None, server=None, **options):
        # Not tmp_path, which Apache's unprivileged children could not enter.
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
        folder.chmod(0o755)
        # As Drupal writes into the system's temporary folder.
        (folder / ".htaccess").write_text("Require all denied\n")
        php = cleanup.enter_context(proxies.php(program(*proxies.PHP_FPM), folder))
        make = proxies.nginx if kind == "nginx" else proxies.apache
        proxies.install(kind, folder, php.port, [sidecar.port for sidecar in sidecars], **options)
        if second_site:
            proxies.install(kind, folder, php.port, **second_site)
        proxy = make(program(kind), folder, php.port, **server or {}).start()
        proxy.php = php
        cleanup.callback(proxy.close)
        return proxy

    return start_proxy


@pytest.fixture
def start_confirming(start_proxy, site_settings, cleanup, tmp_path):
    """Starts a proxy, and behind it a sidecar that asks it for confirmations."""

    def start_confirming(**options):
        sidecar = ForkedSidecar(tmp_path, **site_settings)
        proxy = start_proxy(sidecar, **options)
        sidecar.options["env"]["FLOWDROP_DRUPAL_URL"] = f"http://127.0.0.1:{proxy.port}"
        proxy.sidecar = cleanup.enter_context(sidecar)
        return proxy

    return start_confirming


@pytest.fixture
def run(invoke):
    """Runs the command on the site. Returns its exit status and all that it printed."""

    def run(*arguments, **options):
        done = invoke(*arguments, **options)
        return done.exit_code, done.output

    return run


@pytest.fixture
def invoke(site_settings):
    """Runs the command on the site, and returns click's result."""

    def invoke(*arguments, typed="", **changes):
        unset = dict.fromkeys(name for name in os.environ if name.startswith("FLOWDROP_"))
        env = unset | environment(**site_settings | changes)
        return CliRunner().invoke(
            main, list(map(str, arguments)), typed, env, catch_exceptions=False
        )

    return invoke


@pytest.fixture
def remove(invoke):
    """Runs `prune` or `erase`, and returns its receipt."""

    def remove(*arguments, status=0, **changes):
        done = invoke(*arguments, "--json", **changes)
        assert done.exit_code == status, done.output
        return json.loads(done.stdout)

    return remove


@pytest.fixture
def machine(tmp_path_factory, monkeypatch):
    """Stands for the root of the file system, so that `init` sees nothing of this machine."""
    root = tmp_path_factory.mktemp("root")
    (root / "etc/systemd/system").mkdir(parents=True)
    monkeypatch.setattr(neighbours, "ETC", root / "etc")
    monkeypatch.setattr(web_server, "ask_site", lambda *_: Reply(0))
    monkeypatch.setattr(status, "ask_health", lambda _: Reply(0))
    return root


@pytest.fixture
def systemd(machine):
    """The folder of installed units."""
    return machine / "etc/systemd/system"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def init(run, out, machine):
    def init(description, *more, url=URL, out=out):
        typed = "A notice from the site\n" + json.dumps(description)
        return run("init", "--from=-", f"--url={url}", f"--out={out}", *more, typed=typed)

    return init


@pytest.fixture
def refresh(run, out, machine):
    def refresh(description, *more, out=out):
        return run("refresh", out, "--from=-", *more, typed=json.dumps(description))

    return refresh
